//! One server: its settings, and its state.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard, RwLock};
use subtle::ConstantTimeEq;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::era::KnownEra;
use super::handles::{Handles, SessionIo};
use super::listener::Listener;
use super::replies::Replies;
use super::setup::{Connector, Setup};
use crate::config::{Limits, Server, door_variables};
use crate::domain::Name;
use crate::gate::Gate;
use crate::limits::Accounts;
use crate::mcp::{Frame, ToolParams, build, code};
use crate::relay::output::{Outbox, Rejection};
use crate::relay::state::{Close, Front, Scope, SessionId, State, Stream};
use crate::telemetry::ServerTraffic;
use crate::transport::{Fault, Sharing, Upstream};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Route {
    pub(crate) name: Name,
    pub(crate) front: Front,
    /// Whether the server is a child process, for which Sluice does what an HTTP server would.
    pub(crate) is_child: bool,
    pub(crate) gate: Arc<Gate>,
    pub(crate) limits: Limits,
    pub(crate) traffic: ServerTraffic,
    pub(crate) tasks: TaskTracker,
    pub(crate) accounts: Accounts,
    pub(crate) replies: Replies,
    /// From the server's `tools/list`, wherever Sluice has to write or check `Mcp-Param-*` headers.
    pub(crate) tool_params: Mutex<ToolParams>,
    pub(crate) era: KnownEra,
    setup: RwLock<Setup>,
    state: Mutex<(State, Handles)>,
    closing: CancellationToken,
}

/// The state, locked. The actions of its events are carried out when this is dropped.
///
/// The lock is not reentrant, so drop no guard of a session, call or sampling request while holding it.
pub(crate) struct Locked<'a> {
    route: &'a Route,
    guard: MutexGuard<'a, (State, Handles)>,
}

impl Route {
    pub(crate) fn new(
        gate: Arc<Gate>,
        setup: Setup,
        accounts: Accounts,
        front: Front,
        tasks: TaskTracker,
        closing: CancellationToken,
    ) -> Self {
        let (name, limits) = (setup.server.name.clone(), gate.config.now().limits);
        Self {
            is_child: setup.is_child(),
            traffic: gate.metrics.traffic(&name),
            replies: Replies::new(limits.waiting, &accounts.memory),
            tool_params: Mutex::default(),
            era: KnownEra::default(),
            state: Mutex::new((
                State::new(setup.server.clone(), limits, front, accounts.memory.clone()),
                Handles::default(),
            )),
            setup: RwLock::new(setup),
            accounts,
            name,
            front,
            gate,
            limits,
            tasks,
            closing,
        }
    }

    pub(crate) fn state(&self) -> Locked<'_> {
        Locked { route: self, guard: self.state.lock() }
    }

    pub(crate) fn server(&self) -> Arc<Server> {
        self.setup.read().server.clone()
    }

    pub(crate) fn has_envelopes(&self) -> bool {
        self.setup.read().has_envelopes
    }

    pub(crate) fn update(&self, setup: Setup) {
        if self.server().endpoint != setup.server.endpoint {
            self.era.set(None);
        }
        self.state().set_server(setup.server.clone());
        *self.setup.write() = setup;
    }

    /// A message that Sluice has made for the server, which may be slow to take it.
    pub(crate) fn counted(&self, message: &Frame) -> Frame {
        message.with_guard(self.accounts.memory.take(message.bytes().len()))
    }

    /// Logs a fault of the server's, and returns the error that the agent gets for it.
    pub(crate) fn rejection(&self, fault: &Fault) -> Rejection {
        Rejection::of_fault(&self.name, fault)
    }

    /// `Some` if this is one of the server's tokens for the direct door, with its session if it is a child's.
    pub(crate) fn direct_token_holder(&self, token: &str) -> Option<Option<SessionId>> {
        let setup = self.setup.read();
        setup.server.direct.as_ref()?;
        if setup.direct_token.as_ref().is_some_and(|own| own.as_bytes().ct_eq(token.as_bytes()).into()) {
            return Some(None);
        }
        drop(setup);
        self.state().handles().direct_tokens.get(token).copied().map(Some)
    }

    pub(crate) fn stop_intake(&self) {
        self.closing.cancel();
    }

    /// An HTTP agent's sessions with a remote server stay open there, for the next Sluice to adopt.
    pub(crate) fn close(&self) {
        self.stop_intake();
        self.state().end_all_sessions(if self.front == Front::Stdio {
            Close::BothSides
        } else {
            Close::OwnSide
        });
    }

    pub(super) fn check_intake(&self) -> Result<(), Rejection> {
        let closing =
            || Rejection::new(code::INTERNAL, "Sluice is shutting down, and did not send this request.");
        (!self.closing.is_cancelled()).ok_or_else(closing)
    }

    /// A session with a remote server follows a reload at once.
    pub(super) fn upstream_of(&self, session: &SessionIo) -> Arc<dyn Upstream> {
        match &self.setup.read().connector {
            Connector::Remote(remote) => remote.clone(),
            Connector::Command(_) => session.upstream.clone(),
        }
    }

    /// Starts the session's child, if the server is one.
    pub(super) fn connect(&self, scope: Scope) -> Result<SessionIo, Fault> {
        let (setup, mut direct_token) = (self.setup.read(), None);
        let upstream: Arc<dyn Upstream> = match &setup.connector {
            Connector::Remote(remote) => remote.clone(),
            Connector::Command(children) => {
                let mut env = Vec::new();
                if let Some(address) = setup.door {
                    let token = direct_token.insert(format!("sluice-{}", build::token()));
                    env = door_variables(&format!("http://{address}"), token);
                }
                let is_shared = scope == Scope::Shared && self.front == Front::Http;
                let sharing = if is_shared { Sharing::ManyClients } else { Sharing::OneClient };
                Arc::new(children.start(sharing, &env, &self.tasks)?)
            }
        };
        Ok(SessionIo {
            upstream,
            listener: Listener::default(),
            ended: CancellationToken::new(),
            direct_token,
        })
    }
}

impl Locked<'_> {
    pub(crate) fn outbox(&self, stream: Stream) -> Option<Outbox> {
        self.guard.1.outbox(stream)
    }

    pub(super) fn handles(&mut self) -> &mut Handles {
        &mut self.guard.1
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.guard.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.guard.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        while let Some(action) = self.next_action() {
            if let Some((session, headers)) = self.handles().apply(action) {
                let upstream = self.route.upstream_of(&session);
                self.route
                    .tasks
                    .spawn(timeout(CLOSE_TIMEOUT, async move { drop(upstream.close(&headers).await) }));
            }
        }
    }
}
