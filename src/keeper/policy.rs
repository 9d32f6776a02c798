//! Cedar: who may call which model.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use cedar_policy::{
    Authorizer, Context, Decision, Entities, Entity, EntityId, EntityTypeName, EntityUid, PolicyId,
    PolicySet, Request, RestrictedExpression as Value, Schema, ValidationMode, Validator,
};
use miette::Diagnostic;

use crate::config::{Provider, digest};
use crate::domain::Name;
use crate::protocol::Admission;

pub const SCHEMA: &str = include_str!("schema.cedarschema");

pub struct Policy {
    pub(super) digest: String,
    policies: PolicySet,
    /// Parsed once, since that is most of the cost of a decision.
    types: [EntityTypeName; 5],
}

impl Policy {
    /// The error has a line for each fault.
    pub fn load(path: &Path) -> Result<Self> {
        let file = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("{file}: cannot be read"))?;
        let text = text.trim_start_matches('\u{feff}');
        let report = |fault: &dyn Diagnostic| {
            let offset =
                fault.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            format!("{file}:{line}: {fault}{}", fault.help().map_or_default(|help| format!("; {help}")))
        };
        let policies: PolicySet = match text.parse() {
            Ok(policies) => policies,
            Err(faults) => bail!(faults.iter().map(|fault| report(fault)).collect::<Vec<_>>().join("\n")),
        };
        let checked = Validator::new(Schema::from_cedarschema_str(SCHEMA)?.0)
            .validate(&policies, ValidationMode::Strict);
        let mut faults: Vec<_> = checked.validation_errors().map(|fault| report(fault)).collect();
        faults.sort();
        faults.extend(
            policies
                .templates()
                .map(|_| format!("{file}: a template (with ?principal or ?resource) would never apply")),
        );
        if !faults.is_empty() {
            bail!(faults.join("\n"));
        }
        let types = [
            "Namespace".parse()?,
            "Agent".parse()?,
            "Provider".parse()?,
            "Model".parse()?,
            "Action".parse()?,
        ];
        Ok(Self { digest: digest(text), policies, types })
    }

    /// Why the request may not use this model, if it may not. It must be permitted for every tool that
    /// it may belong to.
    pub(super) fn denial(
        &self,
        admission: &Admission,
        labels: &BTreeMap<String, String>,
        model: &Name,
        provider: Option<Provider>,
    ) -> Option<String> {
        let no_tool = [String::new()];
        let tools = if admission.tools.is_empty() { &no_tool } else { &admission.tools[..] };
        let evaluate = |tool: &String| self.evaluate(admission, labels, model, provider, tool);
        tools
            .iter()
            .map(evaluate)
            .find_map(|verdict| verdict.unwrap_or_else(|_| Some("the policy could not be evaluated".into())))
    }

    fn evaluate(
        &self,
        admission: &Admission,
        labels: &BTreeMap<String, String>,
        model: &Name,
        provider: Option<Provider>,
        tool: &str,
    ) -> Result<Option<String>> {
        let ([namespace_type, agent_type, provider_type, model_type, action_type], who) =
            (&self.types, &admission.row.who);
        let uid = |kind: &EntityTypeName, id: &dyn Display| {
            EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id.to_string()))
        };
        let text = |key: &str, value: &dyn Display| (key.to_owned(), Value::new_string(value.to_string()));
        let number =
            |key: &str, value: u64| (key.to_owned(), Value::new_long(value.try_into().unwrap_or(i64::MAX)));

        let (principal, resource) =
            (uid(agent_type, &format_args!("{}/{}", who.namespace, who.agent)), uid(model_type, model));
        let attributes = [text("namespace", &who.namespace), text("name", &who.agent)];
        let tags = labels.iter().map(|(key, value)| text(key, value));
        let agent = Entity::new_with_tags(
            principal.clone(),
            attributes,
            [uid(namespace_type, &who.namespace)],
            tags,
        )?;
        let provider = provider.context("the keeper does not know the model")?;
        let entities = Entities::from_entities(
            [agent, Entity::new_no_attrs(resource.clone(), [uid(provider_type, &provider)].into())],
            None,
        )?;
        let context = Context::from_pairs([
            text("server", &who.server),
            text("tool", &tool),
            number("messages", admission.row.messages.unwrap_or(0) as u64),
            number("promptBytes", admission.prompt_bytes),
            number("maxTokens", admission.worst.output),
            text("mode", &admission.row.mode),
        ])?;
        let request = Request::new(principal, uid(action_type, &"call_model"), resource, context, None)?;

        let response = Authorizer::new().is_authorized(&request, &self.policies, &entities);
        // Cedar skips a policy that fails, which for a `forbid` would let the request through.
        if let Some(cedar_policy::AuthorizationError::PolicyEvaluationError(failed)) =
            response.diagnostics().errors().next()
        {
            return Ok(Some(format!("policy `{}` could not be evaluated", self.name(failed.policy_id()))));
        }
        let forbidding = response.diagnostics().reason().map(|id| self.name(id)).min();
        Ok(match (response.decision(), forbidding) {
            (Decision::Allow, _) => None,
            (Decision::Deny, Some(name)) => Some(format!("policy `{name}` forbids model `{model}`")),
            (Decision::Deny, None) => Some(format!("no policy permits model `{model}`")),
        })
    }

    fn name<'a>(&'a self, id: &'a PolicyId) -> &'a str {
        self.policies.annotation(id, "id").unwrap_or(id.as_ref())
    }
}
