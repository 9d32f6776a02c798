//! Which model calls a budget counts.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::AgentPattern;
use crate::domain::{Name, Scope, Who};

/// A call must fit every key that is given. A key takes one value, or a list of which any may fit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct BudgetMatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<AnyOf<Name>>,
    /// As in triage, support/triage or sales/*.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AnyOf<AgentPattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<AnyOf<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<AnyOf<Name>>,
    /// The agent's labels under `agents`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, AnyOf<String>>,
}

/// One value, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct AnyOf<T>(pub(super) BTreeSet<T>);

impl BudgetMatch {
    /// `model` is `None` for spending whose model is not recorded, which then counts.
    pub fn counts(&self, who: &Who, model: Option<&Name>, labels: &BTreeMap<String, String>) -> bool {
        self.has_agent(&who.namespace, &who.agent)
            && self.has_server(&who.server)
            && model.is_none_or(|model| self.has_model(model))
            && self.has_labels(labels)
    }

    pub fn needs_labels(&self) -> bool {
        !self.labels.is_empty()
    }

    pub(super) fn has_agent(&self, namespace: &str, agent: &str) -> bool {
        allows(&self.namespace, |own| **own == *namespace)
            && allows(&self.agent, |own| own.matches(namespace, agent))
    }

    /// Whether it may count some agent that matches `pattern`.
    pub(super) fn overlaps(&self, pattern: &AgentPattern) -> bool {
        allows(&self.namespace, |own| pattern.matches_namespace(own))
            && allows(&self.agent, |own| own.overlaps(pattern))
    }

    pub(super) fn has_server(&self, server: &Name) -> bool {
        allows(&self.server, |own| own == server)
    }

    pub(super) fn has_model(&self, model: &Name) -> bool {
        allows(&self.model, |own| own == model)
    }

    pub(super) fn has_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, own)| labels.get(key).is_some_and(|value| own.0.contains(value)))
    }

    /// The same, once for each value of each of its lists, with only that value there.
    pub(super) fn alternatives(&self) -> Vec<Self> {
        fn each<T: Clone + Ord>(key: &Option<AnyOf<T>>) -> impl Iterator<Item = Option<AnyOf<T>>> {
            let list = key.iter().filter(|values| values.0.len() > 1);
            list.flat_map(|values| &values.0).map(|value| Some(AnyOf([value.clone()].into())))
        }
        let namespaces = each(&self.namespace).map(|namespace| Self { namespace, ..self.clone() });
        let agents = each(&self.agent).map(|agent| Self { agent, ..self.clone() });
        namespaces
            .chain(agents)
            .chain(each(&self.server).map(|server| Self { server, ..self.clone() }))
            .collect()
    }

    /// Those of its keys that have one plain name.
    pub fn scope(&self) -> Scope {
        let (namespace, agent) = only(&self.agent).map_or_default(AgentPattern::names);
        let namespace = only(&self.namespace).cloned().or(namespace);
        Scope { namespace, agent, server: only(&self.server).cloned(), user: None }
    }

    /// Whether `scope` says all that this does.
    pub fn is_only_scope(&self) -> bool {
        let is_plain = |part: &String| part == "*" || !part.contains('*');
        let agent = only(&self.agent).filter(|own| is_plain(&own.namespace) && is_plain(&own.agent));
        self.model.is_none()
            && self.labels.is_empty()
            && self.agent.is_some() == agent.is_some()
            && [&self.namespace, &self.server].iter().all(|key| key.is_some() == only(key).is_some())
    }

    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }
}

fn allows<T>(key: &Option<AnyOf<T>>, fits: impl FnMut(&T) -> bool) -> bool {
    key.as_ref().is_none_or(|values| values.0.iter().any(fits))
}

fn only<T: Ord>(key: &Option<AnyOf<T>>) -> Option<&T> {
    key.as_ref().filter(|values| values.0.len() == 1)?.0.first()
}

impl Display for BudgetMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn part<T: Display>(kind: &str, values: Option<&AnyOf<T>>) -> Option<String> {
            let values: Vec<_> = values?.0.iter().map(ToString::to_string).collect();
            let values: Vec<_> = values.iter().map(|value| value.trim_prefix("*/")).collect();
            Some(format!("{kind} {}", values.join(" or ")))
        }
        let names = [
            part("namespace", self.namespace.as_ref()),
            part("agent", self.agent.as_ref()),
            part("server", self.server.as_ref()),
            part("model", self.model.as_ref()),
        ];
        let labels = self.labels.iter().map(|(key, values)| part(&format!("label {key}"), Some(values)));
        let parts: Vec<_> = names.into_iter().chain(labels).flatten().collect();
        f.pad(&if parts.is_empty() { "everything".into() } else { parts.join(", ") })
    }
}

impl<'de, T: Deserialize<'de> + Ord> Deserialize<'de> for AnyOf<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written<T> {
            One(T),
            List(Vec<T>),
        }
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::One(value) => [value].into(),
            Written::List(values) => values.into_iter().collect(),
        }))
    }
}

impl<T: JsonSchema> JsonSchema for AnyOf<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("any of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one, "minItems": 1}]})
    }
}
