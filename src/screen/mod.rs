//! Approver `screen`: patterns over every text of a prompt or an answer. They catch only crude cases.

mod patterns;
mod personal;
mod texts;

use std::cmp::Reverse;

use indexmap::IndexSet;
use serde_json::value::to_raw_value;
use tower::limit::ConcurrencyLimit;
use tower::service_fn;

use crate::config::{Live, Screen, ScreenAction, ScreenRule};
use crate::domain::{Stage, Verdict};
use crate::protocol::{Decision, Job, Offer, Undelivered, Workers};

const MAX_AT_ONCE: usize = 16;

/// Follows the settings as they change. It costs nothing until its first job.
pub fn service(config: Live) -> Workers<Decision> {
    let judge = service_fn(move |offer: Offer| {
        let config = config.now();
        async move {
            // A large prompt must not hold up the relay's one thread.
            let judged = tokio::task::spawn_blocking(move || judge(&config.screen, &offer.job)).await;
            judged.ok().and_then(Result::ok).ok_or(Undelivered::Malformed)
        }
    });
    Workers::new(ConcurrencyLimit::new(judge, MAX_AT_ONCE))
}

/// The sternest action wins. A reason names rules, and never quotes what they found.
fn judge(screen: &Screen, job: &Job) -> serde_json::Result<Decision> {
    let (stage, mut subject) = match &job.answer {
        Some(answer) => (Stage::Answer, serde_json::to_value(answer)?),
        None => (Stage::Prompt, serde_json::to_value(&job.request)?),
    };
    let rules: Vec<_> =
        screen.rules.iter().filter(|rule| rule.only.is_none_or(|only| only == stage)).collect();
    let mut matched = IndexSet::new();
    texts::visit(&mut subject, &mut |text| apply(&rules, text, &mut matched));

    matched.sort_by_key(|index| Reverse(rules[*index].action));
    let all = Some(matched.iter().map(|index| rules[*index].name.clone()).collect());
    let names = |action| {
        let rules = matched.iter().map(|index| rules[*index]).filter(|rule| rule.action == action);
        let names: Vec<_> = rules.map(|rule| &*rule.name).collect();
        (!names.is_empty()).then(|| format!("the {stage} matches {}", names.join(", ")))
    };
    if let reason @ Some(_) = names(ScreenAction::Deny) {
        return Ok(Decision { reason, rules: all, ..Verdict::Deny.into() });
    }
    let mut decision = match names(ScreenAction::Escalate) {
        None => Verdict::Allow.into(),
        reason => Decision { reason, to: Some(screen.escalate_to.clone()), ..Verdict::Escalate.into() },
    };
    decision.rules = all;
    let edit = names(ScreenAction::Redact).map(|_| to_raw_value(&subject)).transpose()?;
    match stage {
        Stage::Prompt => decision.request = edit,
        Stage::Answer => decision.answer = edit,
    }
    Ok(decision)
}

/// Every rule sees the text as it came, so that one's redaction hides nothing from another.
fn apply(rules: &[&ScreenRule], text: &mut String, matched: &mut IndexSet<usize>) {
    let mut secrets = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let mut found = patterns::find(&rule.matcher, text).peekable();
        matched.extend(found.peek().map(|_| index));
        if rule.action == ScreenAction::Redact {
            secrets.extend(found.map(|range| (range, &rule.name)));
        }
    }
    if secrets.is_empty() {
        return;
    }
    secrets.sort_by_key(|(range, _)| range.start);
    let (mut redacted, mut done) = (String::new(), 0);
    for (range, rule) in secrets {
        if range.start >= done {
            redacted.extend([&text[done..range.start], "[redacted: ", rule, "]"]);
        }
        done = done.max(range.end);
    }
    redacted.push_str(&text[done..]);
    *text = redacted;
}
