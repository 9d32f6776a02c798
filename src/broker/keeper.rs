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

use super::succession::Succession;
use super::{Party, QUEUE_GROUP, TRACEPARENT, encode, is_connected};
use crate::protocol::{AdminOrder, Keeper, KeeperFault, Order, Told};
use crate::telemetry::spans;

const AGENTS: &str = "sluice.keeper";
const ADMIN: &str = "sluice.admin";
/// Says only that something has changed, so that one agent learns nothing of another's controls.
const CONTROLS: &str = "sluice.controls";
const AGENT_TIMEOUT: Duration = Duration::from_secs(4);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(15);

/// The connection must be that of the party that gives the orders.
pub fn keeper(client: Client) -> Keeper {
    Keeper(BoxCloneSyncService::new(service_fn(move |order| ask(client.clone(), order))))
}

/// An item for each change of the controls that this connection hears of.
pub async fn control_changes(client: &Client) -> anyhow::Result<BoxStream<'static, ()>> {
    Ok(client.subscribe(CONTROLS).await?.map(drop).boxed())
}

async fn ask(client: Client, order: Order) -> Result<Told, KeeperFault> {
    if !is_connected(&client) {
        return Err(KeeperFault::BrokerDown);
    }
    let (subject, payload, timeout) = match order {
        Order::Agent { namespace, agent, order } => {
            (format!("{AGENTS}.{namespace}.{agent}"), encode(&order), AGENT_TIMEOUT)
        }
        Order::Admin(order) => (ADMIN.into(), encode(&order), ADMIN_TIMEOUT),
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
        _ => KeeperFault::Silent,
    })?;
    serde_json::from_slice(&reply.payload).map_err(|_| KeeperFault::Silent)?
}

/// Takes orders whenever this keeper is the one in charge, until `stop`.
pub async fn serve_keeper(
    client: Client,
    keeper: Keeper,
    in_charge: watch::Sender<bool>,
    stop: CancellationToken,
    tasks: &TaskTracker,
) -> anyhow::Result<()> {
    let succession = Succession::join(client.clone(), in_charge.clone(), stop.clone(), tasks).await?;
    let (mut is_in_charge, spawner) = (in_charge.subscribe(), tasks.clone());
    let take_orders = async move {
        loop {
            is_in_charge.wait_for(|in_charge| *in_charge).await?;
            let of_agents = client.queue_subscribe(format!("{AGENTS}.*.*"), QUEUE_GROUP.into()).await?;
            let of_admins = client.queue_subscribe(ADMIN, QUEUE_GROUP.into()).await?;
            // Whatever the last keeper stored, it may not have lived to announce.
            client.publish(CONTROLS, "".into()).await?;
            let deposed = async { drop(is_in_charge.wait_for(|in_charge| !in_charge).await) };
            let orders = stream::select(of_agents, of_admins).take_until(deposed);
            let start = |message| {
                drop(spawner.spawn(answer(client.clone(), keeper.clone(), succession.clone(), message)))
            };
            orders.map(start).count().await;
        }
    };
    tasks.spawn(async move {
        stop.run_until_cancelled::<_>(take_orders).await.map(|ended: anyhow::Result<()>| drop(ended))
    });
    Ok(())
}

async fn answer(client: Client, keeper: Keeper, succession: Succession, message: Message) {
    let Some((party, order)) = read(&message) else { return };
    // NATS lets a sender name any reply subject, and this connection may write to the store.
    let Some(reply_to) = message
        .reply
        .filter(|subject| subject.strip_prefix(&party.inbox()).is_some_and(|rest| rest.starts_with('.')))
    else {
        return;
    };
    let is_change = matches!(order, Ok(Order::Admin(AdminOrder::Change(_))));
    let traceparent = message.headers.as_ref().and_then(|headers| Some(headers.get(TRACEPARENT)?.as_str()));
    let told = match order {
        Ok(order) => keeper.0.oneshot(order).instrument(spans::keeper(traceparent)).await,
        Err(_) => Err(KeeperFault::Invalid(
            "the keeper cannot read the order; are both the same version of Sluice?".into(),
        )),
    };
    if matches!(told, Err(KeeperFault::Store(_))) {
        succession.stand_back();
    }
    if is_change {
        let _ = client.publish(CONTROLS, "".into()).await;
    }
    if client.publish(reply_to.clone(), encode(&told)).await.is_err() {
        let too_large = KeeperFault::Invalid(format!(
            "the keeper's reply is over the broker's max_payload of {} bytes",
            client.max_payload()
        ));
        let _ = client.publish(reply_to, encode(&Err::<Told, _>(too_large))).await;
    }
}

/// Who is asking comes from the subject, which the broker has checked.
fn read(message: &Message) -> Option<(Party, serde_json::Result<Order>)> {
    if message.subject.as_str() == ADMIN {
        return Some((Party::Operator, serde_json::from_slice(&message.payload).map(Order::Admin)));
    }
    let (namespace, agent) = message.subject.strip_prefix(AGENTS)?.strip_prefix('.')?.split_once('.')?;
    let (namespace, agent) = (namespace.parse().ok()?, agent.parse().ok()?);
    let party = Party::Sidecar(Clone::clone(&namespace), Clone::clone(&agent));
    Some((
        party,
        serde_json::from_slice(&message.payload).map(|order| Order::Agent { namespace, agent, order }),
    ))
}
