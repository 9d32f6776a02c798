//! How much the relay holds at once, and how long the keeper's records last.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fault_list::FaultList;
use super::{Period, Size};

/// With less, hardly a request would fit.
pub(super) const LEAST_MEMORY: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Retention {
    /// How long rows and changes of the controls are kept. Default: 90d.
    pub audit: Period,
    /// How long daily totals are kept. Default: 400d.
    pub usage: Period,
}

impl Default for Retention {
    fn default() -> Self {
        Self { audit: Period(Duration::from_hours(24 * 90)), usage: Period(Duration::from_hours(24 * 400)) }
    }
}

/// Past a limit, the request concerned gets an error at once, and the rest carry on.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Limits {
    /// All that peers can make a process hold. Default: 512MiB, or half of SLUICE_CONTAINER_MEMORY.
    pub memory: Size,
    /// The largest MCP message, in either direction. Default: 32MiB.
    pub message_bytes: Size,
    /// Legacy sessions, for each server that has a URL. Default: 16384.
    #[schemars(range(min = 1))]
    pub sessions: u32,
    /// Legacy sessions, each a process, for each server that has a command. Default: 128.
    #[schemars(range(min = 1))]
    pub processes: u32,
    /// Requests, parked calls and tasks that are open, for each server. Default: 16384.
    #[schemars(range(min = 1))]
    pub open_calls: u32,
    /// Sampling requests that wait for an approver or a model, for each server. Default: 16384.
    #[schemars(range(min = 1))]
    pub waiting: u32,
    /// The size of those requests together. Default: 64MiB.
    pub waiting_bytes: Size,
    /// Rounds of `input_required` that Sluice answers in one call. Default: 64.
    #[schemars(range(min = 1))]
    pub rounds: u32,
    /// How long a session, a task or a parked call lasts with no sign of the agent. Default: 1h.
    pub idle: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: Size(512 << 20),
            message_bytes: Size(32 << 20),
            sessions: 16_384,
            processes: 128,
            open_calls: 16_384,
            waiting: 16_384,
            waiting_bytes: Size(64 << 20),
            rounds: 64,
            idle: Period(Duration::from_hours(1)),
        }
    }
}

impl Limits {
    pub(super) fn check(&self, faults: &mut FaultList) {
        if self.memory.0 < LEAST_MEMORY {
            faults.add("limits.memory", "must be at least 16MiB");
        }
        if self.message_bytes.0 > 1 << 30 {
            faults.add("limits.messageBytes", "must be 1GiB at most");
        }
    }
}
