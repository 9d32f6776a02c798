//! The keeper behind NATS. These subjects are internal, and only the keeper touches JetStream.

use std::time::Duration;

use async_nats::{Client, Message, Request, RequestErrorKind};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream, FuturesUnordered};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};

use super::election::Election;
use super::{encode, is_connected};
use crate::domain::{Name, Scope};
use crate::protocol::subjects::{self, ADMIN, CONTROLS, ClientRole};
use crate::protocol::{
    AdminRequest, Closing, ControlsQuery, Keeper, KeeperFault, KeeperRequest, KeeperResponse, LogPart,
};

const SIDECAR_TIMEOUT: Duration = Duration::from_secs(4);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(15);
/// When a request is sent, in seconds. One that went to a keeper as it vanished is soon sent to the next.
const SENDINGS: [u64; 4] = [0, 1, 2, 6];
/// A batch of rows is far smaller.
const MAX_SIDECAR_REQUEST: usize = 1 << 20;

/// All that a sidecar can ask on its agent's subject.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum SidecarRequest {
    Leader,
    Controls(ControlsQuery),
    Close(Vec<Closing>),
}

/// The connection must be that of `role`.
pub fn keeper(client: Client, role: ClientRole) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |request| {
        let (client, role) = (client.clone(), role.clone());
        async move {
            let request = match request {
                KeeperRequest::Admin(request) => {
                    return ask(&client, ADMIN.into(), encode(&request), ADMIN_TIMEOUT).await;
                }
                KeeperRequest::Controls(query) => SidecarRequest::Controls(query),
                KeeperRequest::Close(closings) => SidecarRequest::Close(closings),
                KeeperRequest::Admit(_) => return Err(not_for_this_role()),
            };
            ask_as_sidecar(&client, &role, &request).await
        }
    })))
}

/// An item for each change of the controls, or of the leading keeper, that this connection hears of.
pub async fn control_changes(client: &Client) -> anyhow::Result<BoxStream<'static, ()>> {
    Ok(client.subscribe(CONTROLS).await?.map(drop).boxed())
}

pub(super) async fn ask_as_sidecar(
    client: &Client,
    role: &ClientRole,
    request: &SidecarRequest,
) -> Result<KeeperResponse, KeeperFault> {
    let ClientRole::Sidecar(namespace, agent) = role else { return Err(not_for_this_role()) };
    ask(client, subjects::keeper(namespace, agent), encode(request), SIDECAR_TIMEOUT).await
}

async fn ask(
    client: &Client,
    subject: String,
    payload: Bytes,
    wait: Duration,
) -> Result<KeeperResponse, KeeperFault> {
    let send = |after: u64| {
        let (subject, request) =
            (subject.clone(), Request::new().payload(payload.clone()).timeout(Some(wait)));
        async move {
            if after > 0 {
                sleep(Duration::from_secs(after)).await;
            }
            if !is_connected(client) {
                // An earlier copy may have arrived.
                return Err(if after == 0 { KeeperFault::BrokerDown } else { KeeperFault::Silent });
            }
            client.send_request(subject, request).await.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => KeeperFault::Absent,
                RequestErrorKind::MaxPayloadExceeded => over_payload("the request to the keeper", client),
                _ => KeeperFault::Silent,
            })
        }
    };
    let mut copies: FuturesUnordered<_> = SENDINGS.into_iter().map(send).collect();
    let reply = timeout(wait, copies.next()).await.ok().flatten().ok_or(KeeperFault::Silent)??;
    if let Some(part) = LogPart::decode(reply.payload.clone()) {
        return Ok(KeeperResponse::Log(part));
    }
    serde_json::from_slice(&reply.payload).map_err(|_| KeeperFault::Silent)?
}

/// Takes requests whenever this keeper is the leader, until `stop`. Sidecars get `for_sidecars`.
pub fn serve_keeper(
    client: Client,
    keeper: Keeper,
    for_sidecars: Keeper,
    election: &Election,
    stop: CancellationToken,
    tasks: &TaskTracker,
) {
    let (mut leadership, spawner) = (election.leadership(), tasks.clone());
    let server = Server { client: client.clone(), keeper, for_sidecars, id: election.id.clone() };
    let take_requests = async move {
        loop {
            leadership.wait_for(|is_leader| *is_leader).await?;
            // No queue group, in which a keeper that has vanished would keep its share for minutes.
            let of_agents = client.subscribe(subjects::keeper("*", "*")).await?;
            let of_admins = client.subscribe(ADMIN).await?;
            // Sidecars then turn to this keeper, and learn what the last did not live to announce.
            client.publish(CONTROLS, "".into()).await?;
            let lost_leadership = async { drop(leadership.wait_for(|is_leader| !is_leader).await) };
            let requests = stream::select(of_agents, of_admins).take_until(lost_leadership);
            requests.map(|message| drop(spawner.spawn(server.clone().answer(message)))).count().await;
        }
    };
    tasks.spawn(async move {
        stop.run_until_cancelled::<_>(take_requests).await.map(|ended: anyhow::Result<()>| drop(ended))
    });
}

#[derive(Clone)]
struct Server {
    client: Client,
    keeper: Keeper,
    for_sidecars: Keeper,
    id: Name,
}

impl Server {
    async fn answer(self, message: Message) {
        // Who is asking comes from the subject, which the broker has checked.
        let sender = subjects::keeper_sender(&message.subject);
        let role = match sender.clone() {
            Some((namespace, agent)) => ClientRole::Sidecar(namespace, agent),
            None if message.subject.as_str() == ADMIN => ClientRole::Operator,
            None => return,
        };
        // NATS lets a sender name any reply subject, and this connection may write to the store.
        let Some(reply_to) = message.reply.filter(|subject| role.owns(subject)) else { return };
        let response = match sender {
            Some((namespace, agent)) => self.answer_sidecar(namespace, agent, &message.payload).await,
            None => self.answer_operator(&message.payload).await,
        };
        let payload = match &response {
            Ok(KeeperResponse::Log(part)) => part.encode(),
            other => encode(other),
        };
        if self.client.publish(reply_to.clone(), payload).await.is_err() {
            let too_large = over_payload("the keeper's reply", &self.client);
            let _ = self.client.publish(reply_to, encode(&Err::<KeeperResponse, _>(too_large))).await;
        }
    }

    async fn answer_sidecar(
        &self,
        namespace: Name,
        agent: Name,
        payload: &[u8],
    ) -> Result<KeeperResponse, KeeperFault> {
        if payload.len() > MAX_SIDECAR_REQUEST {
            return Err(KeeperFault::Invalid("a request to the keeper may have 1 MiB at most".into()));
        }
        let request = match serde_json::from_slice(payload).map_err(|_| unreadable())? {
            SidecarRequest::Leader => return Ok(KeeperResponse::Leader(self.id.clone())),
            SidecarRequest::Controls(query) => {
                KeeperRequest::Controls(ControlsQuery { scope: Scope::of_agent(&namespace, &agent), ..query })
            }
            SidecarRequest::Close(mut closings) => {
                for who in closings.iter_mut().map(|closing| &mut closing.row.who) {
                    (who.namespace, who.agent) = (namespace.clone(), agent.clone());
                }
                KeeperRequest::Close(closings)
            }
        };
        self.for_sidecars.0.clone().oneshot(request).await
    }

    async fn answer_operator(&self, payload: &[u8]) -> Result<KeeperResponse, KeeperFault> {
        let request: AdminRequest = serde_json::from_slice(payload).map_err(|_| unreadable())?;
        let is_change = match &request {
            AdminRequest::Restore(part) => part.is_last,
            other => matches!(other, AdminRequest::Change(_)),
        };
        let response = self.keeper.0.clone().oneshot(KeeperRequest::Admin(request)).await;
        if is_change {
            let _ = self.client.publish(CONTROLS, "".into()).await;
        }
        response
    }
}

pub(super) fn unreadable() -> KeeperFault {
    KeeperFault::Invalid("the keeper cannot read the request; are both the same version of Sluice?".into())
}

fn not_for_this_role() -> KeeperFault {
    KeeperFault::Invalid("this role cannot ask that of the keeper".into())
}

fn over_payload(what: &str, client: &Client) -> KeeperFault {
    KeeperFault::Invalid(format!("{what} is over the broker's max_payload of {} bytes", client.max_payload()))
}
