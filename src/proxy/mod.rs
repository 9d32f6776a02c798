//! The relay between an agent and its servers, and the doors that lead from it to the gate.
//!
//! A front (`http`, `stdio`) hands each message to a server's `route`, which finds its `session`.
//! A request is one `exchange`. What the server sends meanwhile passes `from_server`. The doors are
//! `legacy`, `rounds` and `tasks`.

mod batch;
mod call;
mod calls;
mod claim;
mod exchange;
mod from_agent;
mod from_server;
mod hosted;
pub mod http;
mod legacy;
mod listener;
mod origin;
mod output;
mod parked;
mod probe;
mod questions;
mod quota;
mod round_trip;
mod rounds;
mod route;
mod session;
pub mod stdio;
mod tasks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::TaskTracker;

use self::route::Route;
use crate::gate::Gate;
use crate::sampling::Name;

/// How the agent reaches Sluice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    Http,
    Stdio,
}

pub struct Proxy {
    gate: Arc<Gate>,
    routes: HashMap<Name, Arc<Route>>,
    tasks: TaskTracker,
}

impl Proxy {
    /// Starts no process and opens no connection until the agent asks for something.
    pub fn new(gate: Arc<Gate>, servers: &[Name], front: Front) -> anyhow::Result<Self> {
        let tasks = TaskTracker::new();
        let route = |name: &Name| {
            let route = Route::new(gate.clone(), name, front, tasks.clone())
                .with_context(|| format!("servers.{name}"))?;
            anyhow::Ok((name.clone(), Arc::new(route)))
        };
        Ok(Self { routes: servers.iter().map(route).collect::<Result<_, _>>()?, gate, tasks })
    }

    /// Sends keep-alives, and expires what the agent has left behind. It never returns. One timer
    /// serves everything, so that a relayed call needs none of its own.
    pub async fn keep_house(&self) {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            self.routes.values().for_each(|route| route.sweep());
        }
    }

    /// Refuses new requests, and returns when those that are open have ended.
    pub async fn drain(&self) {
        self.routes.values().for_each(|route| route.stop_intake());
        while self.routes.values().any(|route| route.is_busy()) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Ends every session, and waits until requests are recorded and children are gone.
    pub async fn close(&self) {
        self.routes.values().for_each(|route| route.close());
        self.tasks.close();
        self.tasks.wait().await;
    }
}
