//! What the gate and operators ask of the keeper. These messages are internal to Sluice.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::audit::{AuditPage, AuditQuery};
use super::reports::{Changed, Status, UsageQuery, UsageReport};
use super::store::{DocumentPart, LogPart, RestorePart, StoreMark};
use crate::domain::{
    Amount, Attempt, Change, Controls, Name, Origin, Pricing, Reason, Refusal, Row, Scope, Tokens, Usd,
};

/// The keeper, in this process or behind NATS. Asking the same thing twice is always safe.
#[derive(Clone)]
pub struct Keeper(pub BoxCloneSyncService<KeeperRequest, KeeperResponse, KeeperFault>);

#[derive(Clone)]
pub enum KeeperRequest {
    /// Only ever from a pipeline in the keeper's own process.
    Admit(Box<Admission>),
    Close(Vec<Closing>),
    Controls(ControlsQuery),
    Admin(AdminRequest),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AdminRequest {
    Change(Change),
    Status,
    Audit(Box<AuditQuery>),
    Usage(UsageQuery),
    ReadLog(Range<u64>),
    ReadDocument { name: Name, offset: usize },
    Restore(Box<RestorePart>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeeperResponse {
    /// With the time of the decision.
    Admitted(Admitted, Timestamp),
    Stored,
    /// The id of the keeper that takes submissions.
    Leader(Name),
    Controls(ControlsReport),
    Changed(Changed),
    Status(Status),
    Audit(AuditPage),
    Usage(UsageReport),
    /// It has an encoding of its own.
    #[serde(skip)]
    Log(LogPart),
    Document(Option<DocumentPart>),
    /// The offset of the next part, unless the restore is complete.
    Restored(Option<u64>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ControlsQuery {
    /// Those that overlap it are reported.
    pub scope: Scope,
    /// Those that a proxy relays for the agent in `scope`.
    pub servers: Vec<Name>,
    pub seen: Option<StoreMark>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ControlsReport {
    pub controls: Controls,
    /// The keeper's, by which they lapse.
    pub time: Timestamp,
    pub mark: Option<StoreMark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum KeeperFault {
    #[error("Sluice is not connected to its NATS broker")]
    BrokerDown,
    #[error("no keeper is running")]
    Absent,
    #[error("the keeper does not answer")]
    Silent,
    #[error("the keeper has too much to do")]
    Overloaded,
    /// The detail may hold a path, so it is for operators and not for servers.
    #[error("the keeper cannot use its store")]
    Store(String),
    #[error("the keeper's store is full")]
    StoreFull,
    #[error("the keeper's store has been lost or replaced, and an operator must restore or accept it")]
    StoreLost,
    #[error("{0}")]
    Invalid(String),
}

impl KeeperFault {
    /// Whether this keeper would answer the same request the same way again.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Invalid(_))
    }

    /// For operators.
    pub fn detail(&self) -> String {
        match self {
            Self::Store(cause) => format!("{self}: {cause}"),
            _ => self.to_string(),
        }
    }
}

impl From<KeeperFault> for Refusal {
    fn from(fault: KeeperFault) -> Self {
        Self::new(
            if fault == KeeperFault::Overloaded { Reason::Overloaded } else { Reason::Unavailable },
            fault.to_string(),
        )
    }
}

/// A request for a model, and for room in the budgets.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    /// The request so far, which becomes its row if its pipeline is never heard from again.
    pub row: Row,
    pub holder: Holder,
    pub seen: Option<StoreMark>,
    /// Counts from 1. A dry run, which reserves nothing, is 0.
    pub attempt: u32,
    pub previous: Option<Charge>,
    pub models: Vec<Name>,
    /// Policy must permit each of them. Those in the row may be cut short.
    pub origins: Vec<Origin>,
    /// The most that the call can use.
    pub worst: Tokens,
    pub timeout_ms: u64,
}

/// One run of the pipeline for a request. Only the run that holds a reservation can use or settle it, so
/// a request that is submitted twice pays twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// A run takes over from one with fewer.
    pub repeats: u32,
    /// Chosen by the run, where no sidecar can see it.
    pub nonce: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Admitted {
    Granted(Allocation),
    /// Only reservations that are still in flight stand in the way, in this budget.
    Wait(Name),
    Refused(Refusal),
}

/// The model that an admitted request may call, and the most that the call can cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    pub model: Name,
    pub price: Option<Pricing>,
    pub max_cost: Option<Usd>,
    /// The better models for which a budget had no room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Attempt>,
}

/// What an attempt really used.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Charge {
    pub attempt: u32,
    pub used: Amount,
}

/// The end of a request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Closing {
    pub row: Row,
    /// Neither of these crosses the broker, since no sidecar may settle anything.
    #[serde(skip)]
    pub holder: Option<Holder>,
    #[serde(skip)]
    pub last: Option<Charge>,
    /// Whether it may be stored already: it was sent before, or is so late that it may count as lost.
    pub again: bool,
}

impl From<Row> for Closing {
    /// For a request that holds no reservation.
    fn from(row: Row) -> Self {
        Self { row, holder: None, last: None, again: false }
    }
}

/// A typed call for each request.
macro_rules! requests {
    ($($name:ident($($argument:ident: $type:ty),*) -> $reply:ty { $request:expr, $response:pat => $value:expr })*) => {
        impl Keeper {$(
            pub async fn $name(&self, $($argument: $type),*) -> Result<$reply, KeeperFault> {
                match self.0.clone().oneshot($request).await? {
                    $response => Ok($value),
                    _ => Err(KeeperFault::Invalid("the keeper answered another question".into())),
                }
            }
        )*}
    };
}

requests! {
    admit(admission: Admission) -> (Admitted, Timestamp) {
        KeeperRequest::Admit(admission.into()), KeeperResponse::Admitted(admitted, time) => (admitted, time)
    }
    close(closings: Vec<Closing>) -> () { KeeperRequest::Close(closings), KeeperResponse::Stored => () }
    controls(query: ControlsQuery) -> ControlsReport { KeeperRequest::Controls(query), KeeperResponse::Controls(report) => report }
    change(change: Change) -> Changed { KeeperRequest::Admin(AdminRequest::Change(change)), KeeperResponse::Changed(changed) => changed }
    read_log(range: Range<u64>) -> LogPart { KeeperRequest::Admin(AdminRequest::ReadLog(range)), KeeperResponse::Log(part) => part }
    read_document(name: Name, offset: usize) -> Option<DocumentPart> {
        KeeperRequest::Admin(AdminRequest::ReadDocument { name, offset }), KeeperResponse::Document(part) => part
    }
    restore(part: RestorePart) -> Option<u64> { KeeperRequest::Admin(AdminRequest::Restore(part.into())), KeeperResponse::Restored(next) => next }
    status() -> Status { KeeperRequest::Admin(AdminRequest::Status), KeeperResponse::Status(status) => status }
    audit(query: AuditQuery) -> AuditPage { KeeperRequest::Admin(AdminRequest::Audit(query.into())), KeeperResponse::Audit(page) => page }
    usage(query: UsageQuery) -> UsageReport { KeeperRequest::Admin(AdminRequest::Usage(query)), KeeperResponse::Usage(report) => report }
}
