//! What `sluice check` loads and tries.

use anyhow::{anyhow, bail};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::Operator;
use super::direct_port::reachable;
use super::sidecar::{Purpose, Sidecar};
use crate::config::{Config, Endpoint, Faults, Live, Source};
use crate::desktop;
use crate::keeper::Policy;
use crate::model;
use crate::relay::front::probe::probe;
use crate::relay::{Front, Relay};
use crate::telemetry::Metrics;

/// One thing that was tried, and what came of it.
pub type Finding = (String, anyhow::Result<String>);

/// The settings, or every fault of the config and of its policy file.
pub fn load(source: &Source) -> anyhow::Result<Config> {
    let config = source.load();
    if let (Err(faults), Some(path)) = (&config, &source.file)
        && let Some(hint) = source.text().ok().and_then(|text| desktop::import_hint(path, &text))
    {
        bail!("{faults}\n{hint}");
    }
    match (config.as_ref().map_or_else(Faults::rest, Some).map(Policy::of).transpose(), config) {
        (Err(of_policy), Err(of_config)) => bail!("{of_config}\n{of_policy:#}"),
        (policy, config) => policy.and(Ok(config?)).and_then(|config| config.check_prices().map(|()| config)),
    }
}

/// Tries the broker, the keeper, the workers, the keys and the servers. No model is called.
pub async fn connect(config: Config) -> anyhow::Result<Vec<Finding>> {
    let (live, _) = Live::new(config);
    let mut findings = Vec::new();
    match Operator::connect(live.now()).await {
        Err(error) => findings.push(("broker".into(), Err(error))),
        Ok(operator) => {
            findings.extend(
                operator
                    .client
                    .as_ref()
                    .map(|client| ("broker".into(), Ok(format!("NATS {}", client.server_info().version)))),
            );
            let (status, workers) = tokio::join!(operator.keeper.status(), operator.workers());
            findings.push((
                "keeper".into(),
                status.map_err(|fault| anyhow!(fault.detail())).and_then(|status| {
                    status.problem.map_or(Ok(status.store), |problem| Err(anyhow!(problem)))
                }),
            ));
            findings.extend(workers);
        }
    }
    findings.extend(keys(&live.now()).await);
    let gate = match Sidecar::without_console(&live, &Metrics::new()?, Purpose::Checking).await {
        Ok(sidecar) => sidecar.gate,
        Err(error) => {
            findings.push(("proxy".into(), Err(error)));
            return Ok(findings);
        }
    };
    // A child is only greeted, so its direct door need not be open.
    let (door, never) = (Some(reachable(live.now().listen)), CancellationToken::new());
    for (name, _) in live.now().servers.iter().filter(|(_, server)| server.endpoint != Endpoint::DoorOnly) {
        let greeted = async {
            let relay = Relay::new(gate.clone(), std::slice::from_ref(name), Front::Stdio, door, &never)?;
            let version = probe(&relay, name).await;
            relay.close().await;
            anyhow::Ok(format!("speaks MCP {}", version?))
        };
        findings.push((format!("server {name}"), greeted.await));
    }
    Ok(findings)
}

async fn keys(config: &Config) -> Vec<Finding> {
    let in_use = config.models.iter().filter(|(name, model)| model.provider.has_api() && config.uses(name));
    let tried = in_use.map(async |(name, settings)| {
        let found = model::probe(settings, config.nats.is_none()).await;
        let found = found.or_else(|| {
            config.nats.as_ref().map(|_| Ok("not tried, since only its workers have the credentials"))
        })?;
        Some((format!("key of {name}"), found.map(String::from)))
    });
    join_all(tried).await.into_iter().flatten().collect()
}
