//! Where each of the agent's messages enters, and is either bridged or handed on as it is.

use std::sync::Arc;

use futures::StreamExt;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::cancellations::Cancellations;
use super::detect::Detector;
use super::legacy_agent::{self, LegacyAgents};
use super::modern_agent::{ModernAgents, Served};
use crate::config::Protocol;
use crate::mcp::{Era, Frame, Kind, Method, capabilities, headers};
use crate::relay::dispatch;
use crate::relay::driver::Route;
use crate::relay::output::{Outbox, Output, Outputs, READ_AHEAD, Rejection};
use crate::relay::state::Front;
use crate::relay::upstream::request::Resumer;

pub(crate) struct Bridge {
    pub(crate) route: Arc<Route>,
    legacy_agents: LegacyAgents,
    modern_agents: ModernAgents,
    detector: Detector,
    /// Those of a modern agent on stdio. Over HTTP it closes the request's stream instead.
    cancellations: Cancellations,
}

impl Bridge {
    pub(crate) fn new(route: Arc<Route>) -> Self {
        Self {
            legacy_agents: LegacyAgents::new(route.clone()),
            modern_agents: ModernAgents::new(route.clone()),
            detector: Detector::default(),
            cancellations: Cancellations::default(),
            route,
        }
    }

    /// Relays one message of the agent's, for as long as the result is polled.
    pub(crate) fn post(
        self: &Arc<Self>,
        message: Frame,
        headers: Arc<HeaderMap>,
        resumer: Resumer,
    ) -> Outputs {
        let is_modern = || capabilities::era(&message.meta()) == Era::Modern;
        // A request that lacks its `_meta` is then refused as a modern server would refuse it.
        let has_modern_headers =
            || headers::names_modern_version(&headers) && !headers.contains_key(headers::SESSION);
        let may_need_bridge =
            self.route.era.get() != Some(Era::Modern) && (is_modern() || has_modern_headers());
        let is_handshake = message.method() == Method::Initialize && !is_modern();
        if may_need_bridge
            && !is_handshake
            && message.kind() == Kind::Request
            && self.may_bridge(message.method())
        {
            let bridge = self.clone();
            return Outputs::of(READ_AHEAD, async move |out| {
                let served = bridge.serve_modern(&message, headers, &out);
                match bridge.route.front {
                    Front::Stdio => drop(bridge.cancellations.run(&message, served).await),
                    Front::Http => served.await,
                }
            });
        }
        if message.method() == Method::Cancelled && self.cancellations.cancel(&message) {
            return Outputs::of(READ_AHEAD, async |out| {
                out.finish(Output::Whole(StatusCode::ACCEPTED.into(), None))
            });
        }
        if is_handshake && message.kind() == Kind::Request {
            let bridge = self.clone();
            return Outputs::of(READ_AHEAD, async move |out| {
                bridge.legacy_agents.initialize(&message, headers, resumer, &out).await;
            });
        }
        if legacy_agent::is_bridged(&headers) && !is_modern() {
            return self.legacy_agents.post(message, headers);
        }
        dispatch::post(&self.route, message, headers, resumer)
    }

    pub(crate) fn get(&self, headers: HeaderMap) -> Outputs {
        match legacy_agent::is_bridged(&headers) {
            true => self.legacy_agents.get(&headers),
            false => dispatch::get(&self.route, headers),
        }
    }

    pub(crate) async fn delete(&self, headers: &HeaderMap) -> Result<Output, Rejection> {
        match legacy_agent::is_bridged(headers) {
            true => self.legacy_agents.delete(headers),
            false => dispatch::delete(&self.route, headers).await,
        }
    }

    /// Ends the bridged sessions that agents have left behind.
    pub(crate) fn tick(&self, now: Instant) {
        self.legacy_agents.expire(now);
        self.modern_agents.expire(now);
    }

    /// Whether the agent is waiting for a response, though perhaps only for want of its own answer.
    pub(crate) fn is_busy(&self) -> bool {
        self.route.state().is_busy() || self.legacy_agents.is_waiting_for_answers()
    }

    /// A stdio agent will send nothing more.
    pub(crate) fn note_agent_left(&self) {
        self.modern_agents.note_agent_left();
    }

    pub(crate) fn end_bridged_sessions(&self) {
        self.legacy_agents.close();
        self.modern_agents.close();
    }

    pub(crate) fn close(&self) {
        self.end_bridged_sessions();
        self.route.close();
    }

    /// An agent that speaks both eras probes with `server/discover` just as one that speaks only the modern. So
    /// unless the setting says that it is the second kind, it gets the server's refusal, and falls back.
    fn may_bridge(&self, method: Method) -> bool {
        match self.route.server().rules.protocol {
            Protocol::Auto => method != Method::Discover,
            Protocol::Modern => true,
            Protocol::Legacy => false,
        }
    }

    async fn serve_modern(&self, request: &Frame, headers: Arc<HeaderMap>, out: &Outbox) {
        if self.detector.is_legacy_only(&self.route, &headers).await {
            match self.modern_agents.serve(request, &headers, out).await {
                Ok(Served::Yes) => return,
                Ok(Served::ServerIsModern) => self.route.era.set(Some(Era::Modern)),
                Err(rejection) => return out.finish(rejection.into_output(Some(request))),
            }
        }
        let mut outputs = dispatch::post(&self.route, request.clone(), headers, Resumer::Agent);
        while let Some(output) = outputs.next().await {
            out.send(output).await;
        }
    }
}
