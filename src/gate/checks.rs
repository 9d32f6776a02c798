//! The gate's decisions that need only a request's row. `sluice replay` makes them again from the record.

use crate::config::{Config, Model, Provider, Rules, SCREEN_APPROVER};
use crate::domain::{
    Allow, Door, Mode, ModelKind, Name, PromptShape, QuotaStatus, Reason, Refusal, SamplingRules,
};

pub fn check_call(quota: QuotaStatus, kind: ModelKind, rules: &Rules) -> Result<(), Refusal> {
    let key = if kind == ModelKind::Embedding { "maxEmbeddingsPerCall" } else { "maxPerCall" };
    match quota {
        QuotaStatus::Within => Ok(()),
        QuotaStatus::NoCall => Err(Refusal::new(Reason::NoCall, "no call to this server is open")),
        QuotaStatus::Exceeded => {
            let cause = format!("the call has used its quota of {} requests ({key})", rules.quota(kind));
            Err(Refusal::new(Reason::Quota, cause).by(key))
        }
    }
}

/// `needs` is what the prompt has besides text.
pub fn check_allowed(needs: &[Allow], rules: &SamplingRules) -> Result<(), Refusal> {
    needs.iter().find(|need| !rules.allow.contains(need)).map_or(Ok(()), |need| {
        Err(lacking(*need, format!("this server may not use {need}, which its `allow` lacks")).by("allow"))
    })
}

pub fn capped_tokens(requested: u64, rules: &SamplingRules) -> u64 {
    requested.min(rules.max_tokens.into())
}

/// Those who must allow the prompt, in turn.
pub fn approvers(rules: &SamplingRules) -> Result<Vec<Name>, Refusal> {
    match rules.mode {
        // An operator can override the mode of a server that has none.
        Mode::Approve if rules.approvers.is_empty() => {
            let cause = "it needs approval, and this server has no approvers";
            Err(Refusal::new(Reason::NoApprover, cause).by("approvers"))
        }
        Mode::Approve => Ok(rules.approvers.clone()),
        _ => Ok(Vec::from_iter(rules.is_screened.then(|| Name::nearest(SCREEN_APPROVER)))),
    }
}

/// The server's models that can be reached for this request, and take all that its prompt has.
pub fn able_models(
    config: &Config,
    rules: &SamplingRules,
    door: Door,
    shape: &PromptShape,
) -> Result<Vec<Name>, Refusal> {
    let of_kind = |listed: &[Name], kind| -> Vec<Name> {
        listed.iter().filter(|name| config.kind_of(name) == kind).cloned().collect()
    };
    if shape.embedding {
        return embedding_model(of_kind(&rules.models, ModelKind::Embedding), shape).map(|model| vec![model]);
    }
    let is_inverted = door == Door::Inverted;
    let listed = if is_inverted { &[server_model()][..] } else { &rules.models };
    let mut models = of_kind(listed, ModelKind::Completion);
    let no_worker = |cause: String| Refusal::new(Reason::NoWorker, cause).by("models");
    if models.is_empty() && !listed.is_empty() {
        return Err(no_worker("this server has only embedding models".into()));
    }
    models.retain(|model| !shape.unreachable.contains(model));
    if models.is_empty() {
        let listed = listed.join("` or `");
        return Err(no_worker(format!(
            "neither this agent nor this kind of call can serve model `{listed}`"
        )));
    }
    for need in &shape.needs {
        models.retain(|name| {
            let takes = |model: &Model| model.accepts.contains(need) && model.provider != Provider::Envelope;
            // One that only the sidecar's file has is held to `allow` alone.
            is_inverted || config.models.get(name).is_none_or(takes)
        });
        if models.is_empty() {
            let cause = format!("no model that could answer it has `{need}` under `accepts`");
            return Err(lacking(*need, cause).by("accepts"));
        }
    }
    Ok(models)
}

/// The built-in model that answers at the inverted door.
pub(super) fn server_model() -> Name {
    Name::nearest("server")
}

fn embedding_model(own: Vec<Name>, shape: &PromptShape) -> Result<Name, Refusal> {
    let named =
        own.iter().filter_map(|name| Some((shape.hinted.get(name)?, name))).min_by_key(|(place, _)| *place);
    named.map(|(_, name)| name.clone()).ok_or_else(|| {
        let cause = match own.is_empty() {
            true => "this server has no model with `kind: embedding`".into(),
            false => {
                format!("it names none of this server's embedding models, which are `{}`", own.join("`, `"))
            }
        };
        Refusal::new(Reason::Invalid, cause).by("models")
    })
}

fn lacking(need: Allow, cause: String) -> Refusal {
    Refusal::new(if need == Allow::Tools { Reason::Tools } else { Reason::Content }, cause)
}
