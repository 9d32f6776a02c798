//! A handle on a session.

use std::ops::Deref;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::handles::SessionIo;
use super::listener::Listener;
use super::route::{Locked, Route};
use crate::relay::output::Rejection;
use crate::relay::state::{Close, Scope, SessionId};
use crate::transport::Upstream;

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) route: Arc<Route>,
    pub(crate) id: SessionId,
    pub(crate) scope: Scope,
    io: Arc<SessionIo>,
}

/// Held while one of the agent's messages is handled in the session.
pub(crate) struct SessionGuard(Session);

impl Session {
    pub(crate) fn state(&self) -> Locked<'_> {
        self.route.state()
    }

    pub(crate) fn upstream(&self) -> Arc<dyn Upstream> {
        self.route.upstream_of(&self.io)
    }

    pub(crate) fn listener(&self) -> &Listener {
        &self.io.listener
    }

    pub(crate) fn ended(&self) -> &CancellationToken {
        &self.io.ended
    }

    /// For a request that Sluice makes itself.
    pub(crate) fn headers(&self) -> HeaderMap {
        self.state().session_headers(self.id)
    }

    pub(crate) fn end(&self) {
        self.state().end_session(self.id, Close::OwnSide);
    }

    pub(super) fn find(route: &Arc<Route>, state: &mut Locked<'_>, id: SessionId) -> Option<Self> {
        let scope = if state.find_session(None) == Some(id) { Scope::Shared } else { Scope::Own };
        Some(Self { route: route.clone(), id, scope, io: state.handles().sessions.get(&id)?.clone() })
    }

    fn open(route: &Arc<Route>, state: &mut Locked<'_>, scope: Scope) -> Result<Self, Rejection> {
        route.check_intake()?;
        let id = state.open_session(scope, Instant::now())?;
        let io = Arc::new(route.connect(scope).map_err(|fault| {
            state.end_session(id, Close::OwnSide);
            route.rejection(&fault)
        })?);
        state.handles().direct_tokens.extend(io.direct_token.clone().map(|token| (token, id)));
        state.handles().sessions.insert(id, io.clone());
        Ok(Self { route: route.clone(), id, scope, io })
    }
}

impl SessionGuard {
    /// For a handshake.
    pub(crate) fn in_new_session(route: &Arc<Route>) -> Result<Self, Rejection> {
        let mut state = route.state();
        let session = Session::open(route, &mut state, Scope::Own)?;
        state.enter_session(session.id);
        Ok(Self(session))
    }

    /// In the session with this `Mcp-Session-Id`, or in the shared one if there is no id.
    pub(crate) fn enter(route: &Arc<Route>, name: Option<&HeaderValue>) -> Result<Self, Rejection> {
        let mut state = route.state();
        let known = state.find_session(name).and_then(|id| Session::find(route, &mut state, id));
        let session = match (known, name) {
            (Some(session), _) => session,
            (None, None) => Session::open(route, &mut state, Scope::Shared)?,
            (None, Some(_)) if route.is_child => return Err(Rejection::session_ended()),
            // The server may know it, since Sluice may have restarted. It lasts only if the server does.
            (None, Some(name)) => {
                let session = Session::open(route, &mut state, Scope::Own)?;
                state.name_session(session.id, name);
                session
            }
        };
        state.enter_session(session.id);
        Ok(Self(session))
    }
}

impl Deref for SessionGuard {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        self.state().leave_session(self.id);
    }
}
