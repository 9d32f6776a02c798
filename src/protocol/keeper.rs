//! What sidecars and operators ask of the keeper. These messages are internal to Sluice.

use serde::{Deserialize, Serialize};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::reports::{AuditPage, AuditQuery, Status, UsageQuery, UsageReport};
use crate::domain::{Amount, Change, Controls, ModelPreferences, Name, Price, Reason, Refusal, Row, Usd};

/// The keeper, in this process or behind NATS. Asking the same thing twice is always safe.
#[derive(Clone)]
pub struct Keeper(pub BoxCloneSyncService<Order, Told, KeeperFault>);

pub enum Order {
    /// From a sidecar, which is trusted for this agent only.
    Agent {
        namespace: Name,
        agent: Name,
        order: AgentOrder,
    },
    Admin(AdminOrder),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentOrder {
    Admit(Box<Admission>),
    Close(Vec<Closing>),
    Controls,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AdminOrder {
    Change(Change),
    Status,
    Audit(Box<AuditQuery>),
    Usage(UsageQuery),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Told {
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
    Granted(Grant),
    /// Only reservations that are still in flight stand in the way, in this budget.
    Wait(Name),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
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

/// A typed call for each order.
macro_rules! orders {
    ($($name:ident($($argument:ident: $type:ty),*) -> $reply:ty { $order:expr, $told:pat => $value:expr })*) => {
        impl Keeper {$(
            pub async fn $name(&self, $($argument: $type),*) -> Result<$reply, KeeperFault> {
                match self.0.clone().oneshot($order).await? {
                    $told => Ok($value),
                    _ => Err(KeeperFault::Invalid("the keeper answered another question".into())),
                }
            }
        )*}
    };
}

orders! {
    admit(namespace: Name, agent: Name, admission: Admission) -> Admitted {
        Order::Agent { namespace, agent, order: AgentOrder::Admit(admission.into()) }, Told::Admitted(admitted) => admitted
    }
    close(namespace: Name, agent: Name, closings: Vec<Closing>) -> () {
        Order::Agent { namespace, agent, order: AgentOrder::Close(closings) }, Told::Stored => ()
    }
    controls(namespace: Name, agent: Name) -> Controls {
        Order::Agent { namespace, agent, order: AgentOrder::Controls }, Told::Controls(controls) => controls
    }
    change(change: Change) -> Controls { Order::Admin(AdminOrder::Change(change)), Told::Controls(controls) => controls }
    status() -> Status { Order::Admin(AdminOrder::Status), Told::Status(status) => status }
    audit(query: AuditQuery) -> AuditPage { Order::Admin(AdminOrder::Audit(query.into())), Told::Audit(page) => page }
    usage(query: UsageQuery) -> UsageReport { Order::Admin(AdminOrder::Usage(query)), Told::Usage(report) => report }
}
