//! Cedar: who may call which model.

mod names;

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use cedar_policy::{
    Authorizer, Context, Decision, Entities, Entity, EntityId, EntityTypeName, EntityUid, PolicyId,
    PolicySet, Request, RestrictedExpression as Value, Schema, ValidationMode, Validator,
};
use foldhash::HashMap;
use miette::Diagnostic;
use parking_lot::Mutex;

use crate::config::{Config, Provider, digest};
use crate::domain::{Mode, NO_USER, Name, Origin, Reason, Refusal, Row, Who};
use crate::protocol::Admission;

pub const SCHEMA: &str = include_str!("schema.cedarschema");

/// Verdicts that are remembered.
const MAX_VERDICTS: usize = 16_384;
/// The numbers in a request's context.
const NUMBERS: [&str; 3] = ["messages", "promptBytes", "maxTokens"];

/// All that a verdict depends on. Labels and providers follow from it, since a policy is loaded with its settings.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    who: Who,
    origin: Origin,
    model: Name,
    mode: Mode,
    numbers: [u64; NUMBERS.len()],
}

pub struct Policy {
    pub(super) digest: String,
    policies: PolicySet,
    /// Parsed once, since that is most of the cost of a decision.
    types: [EntityTypeName; 5],
    /// Which of `NUMBERS` some policy mentions. The others count as 0, so that more requests share a verdict.
    mentions: [bool; NUMBERS.len()],
    /// The same for the tool and the user.
    mentions_origin: [bool; 2],
    verdicts: Mutex<HashMap<Question, Option<Refusal>>>,
}

impl Policy {
    /// `None` without a `policyFile`. The error has a line for each fault.
    pub fn of(config: &Config) -> Result<Option<Self>> {
        config.policy_file.as_deref().map(|path| Self::load(path, config)).transpose()
    }

    fn load(path: &Path, config: &Config) -> Result<Self> {
        let file = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("{file}: cannot be read"))?;
        let text = text.trim_start_matches('\u{feff}');
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let report = |fault: &dyn Diagnostic| {
            let offset =
                fault.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
            let line = line_at(offset);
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
        let unknown = names::unknown(&policies, text, config)?;
        faults.extend(
            unknown.into_iter().map(|(offset, fault)| format!("{file}:{}: {fault}", line_at(offset))),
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
        // As JSON, where no escape can disguise a name.
        let json = policies.clone().to_json()?.to_string();
        let mentions = NUMBERS.map(|key| json.contains(key));
        let mentions_origin = ["tool", "user"].map(|key| json.contains(key));
        Ok(Self {
            digest: digest(text),
            policies,
            types,
            mentions,
            mentions_origin,
            verdicts: Mutex::default(),
        })
    }

    /// Why the request may not use this model, if it may not. It must be permitted for every call that it
    /// may belong to.
    pub(super) fn denial(
        &self,
        admission: &Admission,
        model: &Name,
        provider: Option<Provider>,
    ) -> Option<Refusal> {
        let (row, no_call) = (&admission.row, [Origin::default()]);
        let origins = if admission.origins.is_empty() { &no_call } else { &admission.origins[..] };
        let bytes = row.shape.as_ref().map_or(0, |shape| shape.bytes);
        let mut numbers = [row.messages.unwrap_or(0) as u64, bytes, admission.worst.output];
        numbers
            .iter_mut()
            .zip(self.mentions)
            .for_each(|(number, is_mentioned)| *number *= u64::from(is_mentioned));
        let [mentions_tool, mentions_user] = self.mentions_origin;
        origins.iter().find_map(|Origin { tool, user }| {
            let question = Question {
                who: row.who.clone(),
                origin: Origin {
                    tool: if mentions_tool { tool.clone() } else { String::new() },
                    user: user.as_ref().filter(|_| mentions_user).cloned(),
                },
                model: model.clone(),
                mode: row.mode,
                numbers,
            };
            if let Some(known) = self.verdicts.lock().get(&question) {
                return known.clone();
            }
            let verdict = self.evaluate(&question, row, provider);
            let verdict =
                verdict.unwrap_or_else(|_| Some(refusal("the policy could not be evaluated".into(), None)));
            self.remember(question, &verdict);
            verdict
        })
    }

    fn remember(&self, question: Question, verdict: &Option<Refusal>) {
        let (mut verdicts, Origin { tool, user }) = (self.verdicts.lock(), &question.origin);
        if verdicts.len() == MAX_VERDICTS {
            verdicts.clear();
        }
        if tool.len().max(user.as_ref().map_or(0, String::len)) <= Row::MAX_TOOL_LENGTH {
            verdicts.insert(question, verdict.clone());
        }
    }

    fn evaluate(
        &self,
        question: &Question,
        row: &Row,
        provider: Option<Provider>,
    ) -> Result<Option<Refusal>> {
        let [namespace_type, agent_type, provider_type, model_type, action_type] = &self.types;
        let Question { who, origin, model, mode, numbers } = question;
        let uid = |kind: &EntityTypeName, id: &dyn Display| {
            EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id.to_string()))
        };
        let text = |key: &str, value: &dyn Display| (key.to_owned(), Value::new_string(value.to_string()));
        let number =
            |key: &str, value: u64| (key.to_owned(), Value::new_long(value.try_into().unwrap_or(i64::MAX)));

        let (principal, resource) =
            (uid(agent_type, &format_args!("{}/{}", who.namespace, who.agent)), uid(model_type, model));
        let attributes = [text("namespace", &who.namespace), text("name", &who.agent)];
        let tags = row.labels.iter().map(|(key, value)| text(key, value));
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
        let user = origin.user.as_deref().unwrap_or(NO_USER);
        let texts = [
            text("server", &who.server),
            text("tool", &origin.tool),
            text("user", &user),
            text("mode", mode),
        ];
        let numbers = NUMBERS.into_iter().zip(numbers).map(|(key, value)| number(key, *value));
        let context = Context::from_pairs(texts.into_iter().chain(numbers))?;
        let request = Request::new(principal, uid(action_type, &"call_model"), resource, context, None)?;

        let response = Authorizer::new().is_authorized(&request, &self.policies, &entities);
        // Cedar skips a policy that fails, which for a `forbid` would let the request through.
        if let Some(cedar_policy::AuthorizationError::PolicyEvaluationError(failed)) =
            response.diagnostics().errors().next()
        {
            let name = self.name(failed.policy_id());
            return Ok(Some(refusal(format!("policy `{name}` could not be evaluated"), Some(name))));
        }
        let forbidding = response.diagnostics().reason().map(|id| self.name(id)).min();
        Ok(match (response.decision(), forbidding) {
            (Decision::Allow, _) => None,
            (Decision::Deny, Some(name)) => {
                Some(refusal(format!("policy `{name}` forbids model `{model}`"), Some(name)))
            }
            (Decision::Deny, None) => Some(refusal(format!("no policy permits model `{model}`"), None)),
        })
    }

    fn name<'a>(&'a self, id: &'a PolicyId) -> &'a str {
        self.policies.annotation(id, "id").unwrap_or(id.as_ref())
    }
}

fn refusal(cause: String, policy: Option<&str>) -> Refusal {
    Refusal::new(Reason::Policy, cause)
        .by(policy.map_or("policyFile".into(), |id| format!("policyFile:{id}")))
}
