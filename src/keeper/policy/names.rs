//! Names in a policy that cannot exist under the settings. A `forbid` with one would load, and forbid nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use cedar_policy::PolicySet;
use serde_json::Value;

use crate::config::{AgentPattern, Config, suggest};
use crate::domain::Name;

/// What a name in a policy is the name of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind<'a> {
    Model,
    Provider,
    Server,
    Namespace,
    /// With its namespace.
    Agent,
    AgentName,
    Mode,
    Tag,
    ValueOf(&'a str),
}

/// Each fault, with its offset in `text`.
pub(super) fn unknown(
    policies: &PolicySet,
    text: &str,
    config: &Config,
) -> Result<BTreeSet<(usize, String)>> {
    let mut faults = BTreeSet::new();
    for policy in policies.policies() {
        let (json, entities, source) = (policy.to_json()?, policy.entity_literals(), policy.to_string());
        let mut names = Vec::new();
        for entity in &entities {
            let kinds = [
                ("Model", Kind::Model),
                ("Provider", Kind::Provider),
                ("Namespace", Kind::Namespace),
                ("Agent", Kind::Agent),
            ];
            let kind = kinds.into_iter().find(|(name, _)| entity.type_name().basename() == *name);
            names.extend(kind.map(|(_, kind)| (kind, entity.id().unescaped())));
        }
        find_compared(&json["conditions"], &mut names);
        // Cedar keeps no place for a name, but it keeps each policy's text.
        let start = text.find(&source).unwrap_or(0);
        let body = ["permit", "forbid"].iter().filter_map(|effect| source.rfind(effect)).min().unwrap_or(0);
        let offset = |name| start + body + source[body..].find(&format!("\"{name}\"")).unwrap_or(0);
        faults.extend(
            names.into_iter().filter_map(|(kind, name)| Some((offset(name), fault(kind, name, config)?))),
        );
    }
    Ok(faults)
}

/// The texts that an expression in Cedar's JSON compares with something that the settings name.
fn find_compared<'a>(expression: &'a Value, names: &mut Vec<(Kind<'a>, &'a str)>) {
    let Some(members) = expression.as_object() else {
        return expression.as_array().into_iter().flatten().for_each(|item| find_compared(item, names));
    };
    for (operator, operands) in members {
        let (left, right) = (&operands["left"], &operands["right"]);
        let mut compare =
            |attribute, value: &'a Value| names.extend(kind_of(attribute).zip(value["Value"].as_str()));
        match &**operator {
            "==" | "!=" => {
                [(left, right), (right, left)].into_iter().for_each(|(one, other)| compare(one, other))
            }
            "contains" => left["Set"].as_array().into_iter().flatten().for_each(|item| compare(right, item)),
            "containsAny" | "containsAll" => {
                let [ones, others] =
                    [left, right].map(|set| set["Set"].as_array().map_or(&[][..], Vec::as_slice));
                for (one, other) in ones.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
                    compare(one, other);
                    compare(other, one);
                }
            }
            "hasTag" | "getTag" => names.extend(right["Value"].as_str().map(|key| (Kind::Tag, key))),
            _ => {}
        }
        find_compared(operands, names);
    }
}

fn kind_of(expression: &Value) -> Option<Kind<'_>> {
    let access = &expression["."];
    match (access["left"]["Var"].as_str(), access["attr"].as_str()) {
        (Some("context"), Some("server")) => Some(Kind::Server),
        (Some("context"), Some("mode")) => Some(Kind::Mode),
        (Some("principal"), Some("namespace")) => Some(Kind::Namespace),
        (Some("principal"), Some("name")) => Some(Kind::AgentName),
        _ => expression["getTag"]["right"]["Value"].as_str().map(Kind::ValueOf),
    }
}

fn fault(kind: Kind<'_>, name: &str, config: &Config) -> Option<String> {
    let (patterns, is_name) = (config.agent_patterns(), |text: &str| text.parse::<Name>().is_ok());
    let is_listed = |fits: &dyn Fn(&AgentPattern) -> bool| {
        patterns.as_ref().is_none_or(|all| all.iter().any(|pattern| fits(pattern)))
    };
    let agents = config.named_agents().into_iter();
    let of_patterns = patterns.iter().flatten();
    let (what, known, may_exist): (_, BTreeSet<String>, _) = match kind {
        Kind::Model => {
            ("no model is named".into(), config.models.keys().map(Name::to_string).collect(), false)
        }
        Kind::Provider => (
            "no model has the provider".into(),
            config.models.values().map(|model| model.provider.to_string()).collect(),
            false,
        ),
        Kind::Server => (
            "no server is named".into(),
            config.servers.keys().map(Name::to_string).collect(),
            config.serves_unlisted_servers() && is_name(name),
        ),
        Kind::Mode => ("no request has the mode".into(), ["auto", "approve"].map(String::from).into(), false),
        Kind::Namespace => (
            "no namespace is named".into(),
            of_patterns
                .filter_map(|pattern| pattern.names().0)
                .chain(agents.map(|(namespace, _)| namespace))
                .map(|name| name.to_string())
                .collect(),
            is_name(name) && is_listed(&|pattern| pattern.matches_namespace(name)),
        ),
        Kind::AgentName => (
            "no agent has the name".into(),
            agents.map(|(_, agent)| agent.to_string()).collect(),
            is_name(name) && is_listed(&|pattern| pattern.matches_name(name)),
        ),
        Kind::Agent => (
            "no agent is named".into(),
            agents.map(|(namespace, agent)| format!("{namespace}/{agent}")).collect(),
            name.split_once('/').is_some_and(|(namespace, agent)| {
                is_name(namespace)
                    && is_name(agent)
                    && is_listed(&|pattern| pattern.matches(namespace, agent))
            }),
        ),
        Kind::Tag => (
            "no agent has the label".into(),
            config.all_labels().map(|(key, _)| key.clone()).collect(),
            false,
        ),
        Kind::ValueOf(key) => {
            let values: BTreeSet<_> =
                config.all_labels().filter(|(own, _)| *own == key).map(|(_, value)| value.clone()).collect();
            // Otherwise the key is reported.
            let is_reported = values.is_empty();
            (format!("no agent's label `{}` is", key.escape_debug()), values, is_reported)
        }
    };
    if may_exist || known.contains(name) {
        return None;
    }
    let in_its_namespace =
        known.iter().find(|whole| whole.split_once('/').is_some_and(|(_, agent)| agent == name));
    let hint = match in_its_namespace {
        Some(whole) => format!("did you mean `{whole}`?"),
        None if kind == Kind::Agent && !name.contains('/') => {
            "write it with its namespace, as in `support/triage`".into()
        }
        None => suggest(name, known.iter().map(String::as_str)),
    };
    Some(format!("{what} `{}`; {hint}", name.escape_debug()))
}
