//! What sidecars and operators ask of the keeper. These messages are internal to Sluice.

use serde::{Deserialize, Serialize};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::reports::{AuditPage, AuditQuery, Status, UsageQuery, UsageReport};
use crate::domain::{Amount, Change, Controls, ModelPreferences, Name, Price, Reason, Refusal, Row, Usd};

/// The keeper, in this process or behind NATS. Asking the same thing twice is always safe.
#[derive(Clone)]
pub struct Keeper(pub BoxCloneSyncService<KeeperRequest, KeeperResponse, KeeperFault>);

#[derive(Clone)]
pub enum KeeperRequest {
    /// From a sidecar, which is trusted for this agent only.
    Agent {
        namespace: Name,
        agent: Name,
        request: AgentRequest,
    },
    Admin(AdminRequest),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentRequest {
    Admit(Box<Admission>),
    Close(Vec<Closing>),
    Controls,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AdminRequest {
    Change(Change),
    Status,
    Audit(Box<AuditQuery>),
    Usage(UsageQuery),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeeperResponse {
    Admitted(Admitted),
    Stored,
    Controls(Controls),
    Status(Status),
    Audit(AuditPage),
    Usage(UsageReport),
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
    /// The request so far, which becomes its row if the sidecar is never heard from again.
    pub row: Row,
    /// Counts from 1. A dry run, which reserves nothing, is 0.
    pub attempt: u32,
    pub previous: Option<Charge>,
    pub models: Vec<Name>,
    pub preferences: Option<ModelPreferences>,
    /// Policy must permit each of them.
    pub tools: Vec<String>,
    pub prompt_bytes: u64,
    /// At worst.
    pub input_tokens: u64,
    pub max_tokens: u64,
    pub timeout_ms: u64,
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
    pub price: Option<Price>,
    pub max_cost: Option<Usd>,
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
    pub last: Option<Charge>,
    /// Whether it may be stored already: it was sent before, or is so late that it may count as lost.
    pub again: bool,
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
    admit(namespace: Name, agent: Name, admission: Admission) -> Admitted {
        KeeperRequest::Agent { namespace, agent, request: AgentRequest::Admit(admission.into()) }, KeeperResponse::Admitted(admitted) => admitted
    }
    close(namespace: Name, agent: Name, closings: Vec<Closing>) -> () {
        KeeperRequest::Agent { namespace, agent, request: AgentRequest::Close(closings) }, KeeperResponse::Stored => ()
    }
    controls(namespace: Name, agent: Name) -> Controls {
        KeeperRequest::Agent { namespace, agent, request: AgentRequest::Controls }, KeeperResponse::Controls(controls) => controls
    }
    change(change: Change) -> Controls { KeeperRequest::Admin(AdminRequest::Change(change)), KeeperResponse::Controls(controls) => controls }
    status() -> Status { KeeperRequest::Admin(AdminRequest::Status), KeeperResponse::Status(status) => status }
    audit(query: AuditQuery) -> AuditPage { KeeperRequest::Admin(AdminRequest::Audit(query.into())), KeeperResponse::Audit(page) => page }
    usage(query: UsageQuery) -> UsageReport { KeeperRequest::Admin(AdminRequest::Usage(query)), KeeperResponse::Usage(report) => report }
}
