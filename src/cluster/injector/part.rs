//! One sidecar's part of the settings. Anyone who can read its pod can read this.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

use crate::config::{
    Config, DEFAULT_ADMIN_PORT, Endpoint, Flags, Model, Nats, Provider, Rules, Server, Template,
};
use crate::domain::{Mode, Name};

pub(super) const CONFIG_FILE: &str = "sluice.yaml";
pub(super) const TOKEN_FILE: &str = "nats-token";
pub(super) const CA_FILE: &str = "nats-ca.pem";

/// Any other key passes through, so that a new setting of the proxy needs no change here.
const OF_OTHER_ROLES: [&str; 8] =
    ["agents", "callout", "hooks", "injector", "policyFile", "retention", "screen", "stateDir"];

pub(super) struct Part {
    pub(super) text: String,
    /// Where the agent finds the sidecar.
    pub(super) url: String,
    pub(super) admin_port: u16,
    pub(super) nats_ca: Option<String>,
    /// The variables that it names, and whether each is needed for want of a fallback.
    pub(super) variables: BTreeMap<String, bool>,
    /// The files that it expects beside it.
    pub(super) files: BTreeSet<String>,
    pub(super) stdio_server: Option<Name>,
}

impl Part {
    /// `file` is `config` as it was written. `only` lists the servers that the pod wants, out of its own.
    pub(super) fn cut(
        config: &Config,
        file: &Value,
        namespace: &Name,
        agent: &Name,
        only: Option<&str>,
    ) -> anyhow::Result<Self> {
        let servers = servers(config, namespace, agent, only)?;
        ensure!(
            config.listen_token.is_none(),
            "`listenToken` is set, and an injected agent would not know it"
        );
        let nats = config.nats.as_ref().context("the injector's settings have no `nats`")?;
        let admin_port = config.admin.map_or(DEFAULT_ADMIN_PORT, |address| address.port());
        let listen = format!("{}:{}", Ipv4Addr::LOCALHOST, config.listen.port());

        let mut part = file.clone();
        let keys = part.as_object_mut().context("the injector's settings are empty")?;
        keys.retain(|key, _| !OF_OTHER_ROLES.contains(&key.as_str()));
        // `background` does not load without one.
        if !servers.iter().filter_map(|name| config.servers.get(name)).any(|server| server.has_background()) {
            keys.remove("budgets");
        }
        // That there is a console decides who approves by default. Its users are not the sidecar's affair.
        keys.entry("console").and_modify(|console| *console = json!({}));
        part["namespace"] = json!(namespace);
        part["agent"] = json!(agent);
        part["listen"] = json!(listen);
        // The kubelet probes the pod's address.
        part["admin"] = format!("{}:{admin_port}", Ipv4Addr::UNSPECIFIED).into();
        part["nats"] = broker(nats)?;
        let rules = |name: &Name| {
            config
                .servers
                .get(name)
                .map(|server| (server.rules.clone(), config.rules_for(namespace, agent, server)))
        };
        let server = |name: &Name| {
            let mut keys = file["servers"][&**name].clone();
            rules(name)
                .filter(|(own, tightened)| own != tightened)
                .inspect(|(_, tightened)| write_rules(tightened, &mut keys));
            (name.to_string(), keys)
        };
        part["servers"] = servers.iter().map(server).collect();
        part["models"] = models(config, &file["models"]);
        if config.agent_patterns().is_some() {
            part["agents"] = json!({format!("{namespace}/{agent}"): {"servers": servers, "labels": config.labels(namespace, agent)}});
        }

        let text = format!("{part:#}");
        let read =
            Config::parse(&text, None, &Flags::default()).context("the sidecar's settings would not load")?;
        for (name, server) in &read.servers {
            ensure!(
                !has_written_credentials(server),
                "servers.{name}.oauth has a secret written out, which the pod would show; use `${{VAR}}`"
            );
            let is_same = rules(name).is_some_and(|(_, tightened)| tightened == server.rules);
            ensure!(is_same, "the sidecar would get other rules for server `{name}` than the file gives");
        }
        let stdio_server =
            read.servers.values().find(|server| matches!(server.endpoint, Endpoint::Command(_)));
        let mut variables = BTreeMap::new();
        find_variables(&part, &mut variables);
        Ok(Self {
            nats_ca: nats.ca_file.as_ref().map(std::fs::read_to_string).transpose().context("nats.caFile")?,
            stdio_server: stdio_server.map(|server| server.name.clone()),
            files: files(&part),
            url: format!("http://{listen}"),
            text,
            admin_port,
            variables,
        })
    }
}

fn servers(config: &Config, namespace: &Name, agent: &Name, only: Option<&str>) -> anyhow::Result<Vec<Name>> {
    let own = config.servers_of(namespace, agent);
    ensure!(
        !own.is_empty(),
        "Sluice's settings have no server for {namespace}/{agent}; see `servers` and `agents`"
    );
    let Some(only) = only else { return Ok(own) };
    let find = |wanted: &str| {
        let found = own.iter().find(|name| ***name == *wanted.trim()).cloned();
        found.with_context(|| {
            format!("{namespace}/{agent} has no server {wanted:?}; it has: {}", own.join(", "))
        })
    };
    only.split(',').map(find).collect()
}

fn has_written_credentials(server: &Server) -> bool {
    let Endpoint::Remote(remote) = &server.endpoint else { return false };
    remote
        .oauth
        .iter()
        .flat_map(|oauth| oauth.credentials())
        .any(|secret| secret.variables().next().is_none())
}

/// Those that `agents` can tighten. The sidecar's own `agents` has only one entry, with no rules.
fn write_rules(rules: &Rules, keys: &mut Value) {
    keys["sampling"] = json!(rules.mode);
    keys["maxTokens"] = json!(rules.max_tokens);
    keys["maxPerCall"] = json!(rules.max_per_call);
    keys["maxEmbeddingsPerCall"] = json!(rules.max_embeddings_per_call);
    keys["timeout"] = json!(format!("{}ms", rules.timeout.as_millis()));
    keys["models"] = json!(rules.models);
    keys["allow"] = json!(rules.allow);
    keys["reviewers"] = json!(rules.reviewers);
    if rules.mode != Mode::Auto {
        keys["approvers"] = json!(rules.approvers);
    }
}

/// All that the gate asks about a model: its kind, what it accepts, and whether a worker or a peer answers. The
/// rest may hold a key.
fn models(config: &Config, written: &Value) -> Value {
    let cut = |(name, model): (&Name, &Model)| {
        let written = written.get(&**name)?;
        let provider = if model.provider.ask_kind().is_some() { model.provider } else { Provider::External };
        let mut keys = json!({"provider": provider.to_string()});
        for key in ["accepts", "kind"].into_iter().filter(|key| written.get(key).is_some()) {
            keys[key] = written[key].clone();
        }
        Some((name.to_string(), keys))
    };
    config.models.iter().filter_map(cut).collect()
}

/// The broker's address without any password that it holds: a sidecar shows its token.
fn broker(nats: &Nats) -> anyhow::Result<Value> {
    let addresses = nats.addresses().context("nats.url")?.into_iter().map(|address| {
        let url = address.into_inner();
        format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
    });
    let mut keys = json!({"url": addresses.collect::<Vec<_>>().join(","), "tokenFile": TOKEN_FILE});
    if nats.ca_file.is_some() {
        keys["caFile"] = CA_FILE.into();
    }
    Ok(keys)
}

fn find_variables(value: &Value, found: &mut BTreeMap<String, bool>) {
    match value {
        Value::String(text) => {
            for name in text.parse::<Template>().iter().flat_map(Template::variables) {
                *found.entry(name.into()).or_default() |= text.contains(&format!("${{{name}}}"));
            }
        }
        Value::Array(items) => items.iter().for_each(|item| find_variables(item, found)),
        Value::Object(members) => members.values().for_each(|member| find_variables(member, found)),
        _ => {}
    }
}

/// A path with a folder in it is one of the image.
fn files(part: &Value) -> BTreeSet<String> {
    let servers = part["servers"].as_object().into_iter().flat_map(Map::values);
    let of_servers = servers.flat_map(|server| [&server["tokenFile"], &server["caFile"]]);
    let paths = of_servers.chain([&part["directTls"]["certFile"], &part["directTls"]["keyFile"]]);
    paths.filter_map(Value::as_str).filter(|path| !path.contains('/')).map(String::from).collect()
}
