//! The keeper behind NATS. These subjects are internal, and only the keeper touches JetStream.

use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Request, RequestErrorKind};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};
use tracing::Instrument;

use super::election::Election;
use super::{TRACEPARENT, encode, is_connected};
use crate::protocol::subjects::{self, ADMIN, CONTROLS, ClientRole, QUEUE_GROUP};
use crate::protocol::{AdminRequest, Keeper, KeeperFault, KeeperRequest, KeeperResponse};
use crate::telemetry::spans;

const AGENT_TIMEOUT: Duration = Duration::from_secs(4);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(15);

/// The connection must be that of the role that makes the requests.
pub fn keeper(client: Client) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |request| ask(client.clone(), request))))
}

/// An item for each change of the controls that this connection hears of.
pub async fn control_changes(client: &Client) -> anyhow::Result<BoxStream<'static, ()>> {
    Ok(client.subscribe(CONTROLS).await?.map(drop).boxed())
}

async fn ask(client: Client, request: KeeperRequest) -> Result<KeeperResponse, KeeperFault> {
    if !is_connected(&client) {
        return Err(KeeperFault::BrokerDown);
    }
    let (subject, payload, timeout) = match request {
        KeeperRequest::Agent { namespace, agent, request } => {
            (subjects::keeper(namespace, agent), encode(&request), AGENT_TIMEOUT)
        }
        KeeperRequest::Admin(request) => (ADMIN.into(), encode(&request), ADMIN_TIMEOUT),
    };
    let mut request = Request::new().payload(payload).timeout(Some(timeout));
    if let Some(traceparent) = spans::traceparent() {
        let mut headers = HeaderMap::new();
        headers.insert(TRACEPARENT, traceparent);
        request = request.headers(headers);
    }
    let reply = client.send_request(subject, request).await;
    let reply = reply.map_err(|error| match error.kind() {
        RequestErrorKind::NoResponders => KeeperFault::Absent,
        RequestErrorKind::MaxPayloadExceeded => over_payload("the request to the keeper", &client),
        _ => KeeperFault::Silent,
    })?;
    serde_json::from_slice(&reply.payload).map_err(|_| KeeperFault::Silent)?
}

/// Takes requests whenever this keeper is the leader, until `stop`.
pub async fn serve_keeper(
    client: Client,
    keeper: Keeper,
    is_leader: watch::Sender<bool>,
    stop: CancellationToken,
    tasks: &TaskTracker,
) -> anyhow::Result<()> {
    let election = Election::join(client.clone(), is_leader.clone(), stop.clone(), tasks).await?;
    let (mut leadership, spawner) = (is_leader.subscribe(), tasks.clone());
    let take_requests = async move {
        loop {
            leadership.wait_for(|is_leader| *is_leader).await?;
            let of_agents = client.queue_subscribe(subjects::keeper("*", "*"), QUEUE_GROUP.into()).await?;
            let of_admins = client.queue_subscribe(ADMIN, QUEUE_GROUP.into()).await?;
            // Whatever the last keeper stored, it may not have lived to announce.
            client.publish(CONTROLS, "".into()).await?;
            let lost_leadership = async { drop(leadership.wait_for(|is_leader| !is_leader).await) };
            let requests = stream::select(of_agents, of_admins).take_until(lost_leadership);
            let start = |message| {
                drop(spawner.spawn(answer(client.clone(), keeper.clone(), election.clone(), message)))
            };
            requests.map(start).count().await;
        }
    };
    tasks.spawn(async move {
        stop.run_until_cancelled::<_>(take_requests).await.map(|ended: anyhow::Result<()>| drop(ended))
    });
    Ok(())
}

async fn answer(client: Client, keeper: Keeper, election: Election, message: Message) {
    let Some((role, request)) = read(&message) else { return };
    // NATS lets a sender name any reply subject, and this connection may write to the store.
    let Some(reply_to) = message.reply.filter(|subject| role.owns(subject)) else {
        return;
    };
    let is_change = matches!(request, Ok(KeeperRequest::Admin(AdminRequest::Change(_))));
    let traceparent = message.headers.as_ref().and_then(|headers| Some(headers.get(TRACEPARENT)?.as_str()));
    let response = match request {
        Ok(request) => keeper.0.oneshot(request).instrument(spans::keeper(traceparent)).await,
        Err(_) => Err(KeeperFault::Invalid(
            "the keeper cannot read the request; are both the same version of Sluice?".into(),
        )),
    };
    if matches!(response, Err(KeeperFault::Store(_))) {
        election.step_down();
    }
    if is_change {
        let _ = client.publish(CONTROLS, "".into()).await;
    }
    if client.publish(reply_to.clone(), encode(&response)).await.is_err() {
        let too_large = over_payload("the keeper's reply", &client);
        let _ = client.publish(reply_to, encode(&Err::<KeeperResponse, _>(too_large))).await;
    }
}

/// Who is asking comes from the subject, which the broker has checked.
fn read(message: &Message) -> Option<(ClientRole, serde_json::Result<KeeperRequest>)> {
    if message.subject.as_str() == ADMIN {
        return Some((
            ClientRole::Operator,
            serde_json::from_slice(&message.payload).map(KeeperRequest::Admin),
        ));
    }
    let (namespace, agent) = subjects::keeper_sender(&message.subject)?;
    let role = ClientRole::Sidecar(namespace.clone(), agent.clone());
    Some((
        role,
        serde_json::from_slice(&message.payload).map(|request| KeeperRequest::Agent {
            namespace,
            agent,
            request,
        }),
    ))
}

fn over_payload(what: &str, client: &Client) -> KeeperFault {
    KeeperFault::Invalid(format!("{what} is over the broker's max_payload of {} bytes", client.max_payload()))
}
