//! One server, and the agent's sessions with it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Front;
use super::output::Rejection;
use super::parked::Parked;
use super::pool::Pool;
use super::session::{Scope, Session};
use super::setup::{Connector, Setup};
use crate::config::{Limits, Server};
use crate::domain::Name;
use crate::gate::Gate;
use crate::mcp::headers::{SESSION, ToolParams, detached};
use crate::mcp::{Method, build, code};
use crate::telemetry::ServerTraffic;
use crate::transport::{Sharing, Upstream};

/// Room for refusals on their way to a server whose `limits.waiting` is used up.
const SPARE_REPLIES: usize = 256;
/// Past this part of `limits.sessions`, idle ones give up their connection, which is most of their memory.
const CROWD_DIVISOR: usize = 16;

pub(super) struct Route {
    pub(super) name: Name,
    pub(super) front: Front,
    pub(super) gate: Arc<Gate>,
    pub(super) limits: Limits,
    pub(super) traffic: ServerTraffic,
    pub(super) tasks: TaskTracker,
    pub(super) parked: Parked,
    /// A place for each request of the server's that Sluice is answering.
    pub(super) replies: Arc<Semaphore>,
    /// From the server's `tools/list`, wherever Sluice has to write or check `Mcp-Param-*` headers.
    pub(super) tool_params: Mutex<ToolParams>,
    setup: RwLock<Setup>,
    is_hosted: bool,
    /// Of all sessions, if the server has the direct door.
    pub(super) pool: Arc<Mutex<Pool>>,
    /// The direct door's token of each child.
    keys: Mutex<HashMap<String, Weak<Session>>>,
    /// The shared session began under other settings, and is replaced once it is idle.
    shared_is_outdated: AtomicBool,
    open_calls: Arc<Semaphore>,
    session_places: Arc<Semaphore>,
    sessions: Mutex<HashMap<HeaderValue, Arc<Session>>>,
    shared: Mutex<Option<Arc<Session>>>,
    closing: CancellationToken,
}

impl Route {
    pub(super) fn new(
        gate: Arc<Gate>,
        setup: Setup,
        front: Front,
        tasks: TaskTracker,
        closing: CancellationToken,
    ) -> Self {
        let (name, limits, is_hosted) =
            (&setup.server.name.clone(), gate.config.now().limits, setup.is_hosted());
        let sessions = if is_hosted { limits.processes } else { limits.sessions };
        Self {
            name: name.clone(),
            traffic: gate.metrics.traffic(name),
            parked: Parked::new(limits),
            replies: Semaphore::new(limits.waiting as usize + SPARE_REPLIES).into(),
            open_calls: Semaphore::new(limits.open_calls as usize).into(),
            session_places: Semaphore::new(sessions as usize).into(),
            tool_params: Mutex::default(),
            sessions: Mutex::default(),
            shared: Mutex::default(),
            closing,
            front,
            gate,
            limits,
            tasks,
            is_hosted,
            pool: Arc::default(),
            keys: Mutex::default(),
            setup: RwLock::new(setup),
            shared_is_outdated: AtomicBool::new(false),
        }
    }

    /// A remote server's sessions follow at once. A child keeps its command until its session ends.
    pub(super) fn update(&self, new: Setup) {
        let old = std::mem::replace(&mut *self.setup.write(), new);
        let new = self.server();
        if (self.is_hosted && old.server.endpoint != new.endpoint)
            || old.server.direct.is_some() != new.direct.is_some()
        {
            self.shared_is_outdated.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn server(&self) -> Arc<Server> {
        self.setup.read().server.clone()
    }

    pub(super) fn remote(&self) -> Option<Arc<dyn Upstream>> {
        if let Connector::Remote(remote) = &self.setup.read().connector { Some(remote.clone()) } else { None }
    }

    /// Whether the server is a child process, for which Sluice does what an HTTP server would.
    pub(super) fn is_hosted(&self) -> bool {
        self.is_hosted
    }

    pub(super) fn place_for_call(&self) -> Result<OwnedSemaphorePermit, Rejection> {
        self.check_intake()?;
        let over_limit = |_| Rejection::over_limit("open requests", "openCalls", self.limits.open_calls);
        self.open_calls.clone().try_acquire_owned().map_err(over_limit)
    }

    /// The session that a message names, or the shared one if it names none.
    pub(super) fn session(self: &Arc<Self>, headers: &HeaderMap) -> Result<Arc<Session>, Rejection> {
        let Some(id) = headers.get(SESSION) else { return self.shared_session() };
        if let Some(session) = self.sessions.lock().get(id) {
            return Ok(session.clone());
        }
        if self.is_hosted() {
            return Err(Rejection::invalid(
                StatusCode::NOT_FOUND,
                "Sluice: this session has ended. Initialize again.",
            ));
        }
        // The server may know it, since Sluice may have restarted. If not, its 404 ends it.
        let session = self.new_session()?;
        self.register(&session, id);
        Ok(session)
    }

    pub(super) fn shared_session(self: &Arc<Self>) -> Result<Arc<Session>, Rejection> {
        let mut shared = self.shared.lock();
        if let Some(session) = &*shared {
            return Ok(session.clone());
        }
        let sharing = if self.front == Front::Http { Sharing::ManyClients } else { Sharing::OneClient };
        let session = self.connect(sharing, Scope::Shared, None)?;
        Ok(shared.insert(session).clone())
    }

    pub(super) fn new_session(self: &Arc<Self>) -> Result<Arc<Session>, Rejection> {
        let place = self.session_places.clone().try_acquire_owned().map_err(|_| match self.is_hosted() {
            true => Rejection::over_limit("sessions, each a process,", "processes", self.limits.processes),
            false => Rejection::over_limit("sessions", "sessions", self.limits.sessions),
        })?;
        self.connect(Sharing::OneClient, Scope::Own, Some(place))
    }

    pub(super) fn register(&self, session: &Arc<Session>, id: &HeaderValue) {
        let id = session.id.get_or_init(|| detached(id)).clone();
        let replaced = self.sessions.lock().insert(id, session.clone());
        if let Some(replaced) = replaced {
            replaced.end();
        }
    }

    pub(super) fn forget(&self, session: &Arc<Session>) {
        self.shared.lock().take_if(|shared| Arc::ptr_eq(shared, session));
        let mut sessions = self.sessions.lock();
        if let Some(id) =
            session.id.get().filter(|id| sessions.get(*id).is_some_and(|known| Arc::ptr_eq(known, session)))
        {
            sessions.remove(id);
        }
    }

    pub(super) fn sweep(&self) {
        let now = Instant::now();
        self.parked.sweep(now);
        self.keys.lock().retain(|_, session| session.strong_count() > 0);
        let shared = self.shared.lock().clone();
        if shared
            .as_ref()
            .is_none_or(|shared| shared.calls.lock().iter().all(|call| call.method == Method::Listen))
            && self.shared_is_outdated.swap(false, Ordering::Relaxed)
        {
            shared.iter().for_each(Session::end);
        }
        let sessions = self.all_sessions();
        let is_crowded = !self.is_hosted && sessions.len() > self.limits.sessions as usize / CROWD_DIVISOR;
        sessions.iter().for_each(|session| session.sweep(now, is_crowded));
    }

    pub(super) fn stop_intake(&self) {
        self.closing.cancel();
    }

    pub(super) fn is_busy(&self) -> bool {
        self.all_sessions().iter().any(|session| session.is_busy())
    }

    /// An HTTP agent's sessions with a remote server stay open there, for the next Sluice to adopt.
    pub(super) fn close(&self) {
        self.stop_intake();
        self.parked.clear();
        for session in self.all_sessions() {
            if self.front == Front::Stdio { session.end_on_both_sides() } else { session.end() }
        }
    }

    pub(super) fn all_sessions(&self) -> Vec<Arc<Session>> {
        let shared = self.shared.lock().clone();
        self.sessions.lock().values().cloned().chain(shared).collect()
    }

    fn check_intake(&self) -> Result<(), Rejection> {
        match self.closing.is_cancelled() {
            true => {
                Err(Rejection::new(code::INTERNAL, "Sluice is shutting down, and did not send this request."))
            }
            false => Ok(()),
        }
    }

    fn connect(
        self: &Arc<Self>,
        sharing: Sharing,
        scope: Scope,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<Arc<Session>, Rejection> {
        self.check_intake()?;
        let setup = self.setup.read();
        let key = setup
            .direct_url
            .clone()
            .filter(|_| self.is_hosted)
            .map(|url| (url, format!("sluice-{}", build::token())));
        let upstream: Arc<dyn Upstream> = match &setup.connector {
            Connector::Remote(remote) => remote.clone(),
            Connector::Command(launch) => {
                let env: Vec<_> = key
                    .iter()
                    .flat_map(|(url, key)| [("OPENAI_BASE_URL", &**url), ("OPENAI_API_KEY", key)])
                    .collect();
                Arc::new(
                    launch
                        .start(sharing, &env, &self.tasks)
                        .map_err(|fault| Rejection::of(&self.name, &fault))?,
                )
            }
        };
        let pool = if setup.direct_url.is_some() { self.pool.clone() } else { Arc::default() };
        drop(setup);
        let session = Session::new(self.clone(), upstream, pool, scope, place);
        self.keys.lock().extend(key.map(|(_, key)| (key, Arc::downgrade(&session))));
        Ok(session)
    }

    /// `Some` if this is one of the server's tokens for the direct door, with its session if it is a child's.
    pub(super) fn holder_of(&self, token: &str) -> Option<Option<Arc<Session>>> {
        let setup = self.setup.read();
        setup.server.direct.as_ref()?;
        if setup.direct_token.as_ref().is_some_and(|own| own.as_bytes().ct_eq(token.as_bytes()).into()) {
            return Some(None);
        }
        self.keys.lock().get(token)?.upgrade().filter(|session| !session.ended.is_cancelled()).map(Some)
    }

    /// Whether any call may have to be parked before its server has answered at all.
    pub(super) fn parks_early(&self, server: &Server) -> bool {
        server.direct.is_some() || self.has_envelopes()
    }

    pub(super) fn has_envelopes(&self) -> bool {
        self.setup.read().has_envelopes
    }
}
