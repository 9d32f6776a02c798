//! What the keeper's file requires of a request, whatever its sidecar's file says.

use std::time::Duration;

use super::SCREEN_APPROVER;
use super::rules::{RuleKeys, Rules};
use crate::domain::{Allow, Mode, Name, SamplingRules};

/// What is `None` is left to the sidecar.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub(super) mode: Option<Mode>,
    pub(super) max_tokens: Option<u32>,
    pub(super) timeout: Option<Duration>,
    pub(super) models: Option<Vec<Name>>,
    pub(super) allow: Option<Vec<Allow>>,
    pub(super) approvers: Option<Vec<Name>>,
    pub(super) reviewers: Vec<Name>,
}

impl From<&Rules> for Bounds {
    fn from(rules: &Rules) -> Self {
        Self {
            mode: Some(rules.mode),
            max_tokens: Some(rules.max_tokens),
            timeout: Some(rules.timeout),
            models: Some(rules.models.clone()),
            allow: Some(rules.allow.clone()),
            approvers: Some(rules.approvers.clone()),
            reviewers: rules.reviewers.clone(),
        }
    }
}

impl Bounds {
    /// Without those that are only a built-in default.
    pub(super) fn written_in(self, keys: &RuleKeys) -> Self {
        Self {
            mode: keys.sampling,
            max_tokens: keys.max_tokens,
            timeout: keys.timeout.map(|period| period.0),
            models: keys.models.clone(),
            allow: keys.allow.clone(),
            approvers: self
                .approvers
                .filter(|_| keys.approvers.is_some() || keys.sampling == Some(Mode::Approve)),
            reviewers: self.reviewers,
        }
    }

    /// The stricter of each rule. An operator's override takes the place of this file's mode.
    pub fn apply(&self, asked: SamplingRules, overridden: Option<Mode>) -> SamplingRules {
        let required = overridden.or(self.mode).unwrap_or(Mode::Auto);
        SamplingRules {
            mode: required.stricter(asked.mode),
            is_screened: asked.is_screened || self.is_screened(),
            max_tokens: asked.max_tokens.min(self.max_tokens.unwrap_or(u32::MAX)),
            timeout: asked.timeout.min(self.timeout.unwrap_or(Duration::MAX)),
            approvers: match self.approvers.as_deref().filter(|_| required == Mode::Approve) {
                None => asked.approvers,
                Some(own @ [_, ..]) if asked.mode == Mode::Approve => ending_with(&asked.approvers, own),
                Some(own) => own.to_vec(),
            },
            reviewers: ending_with(&asked.reviewers, &self.reviewers),
            models: within(asked.models, self.models.as_deref()),
            allow: within(asked.allow, self.allow.as_deref()),
        }
    }

    fn is_screened(&self) -> bool {
        self.mode.is_some_and(|mode| mode != Mode::Auto)
            && self.approvers.iter().flatten().any(|name| &**name == SCREEN_APPROVER)
    }
}

/// Those who are required come last, so that nobody else can edit what they have allowed.
fn ending_with(asked: &[Name], required: &[Name]) -> Vec<Name> {
    asked.iter().filter(|name| !required.contains(name)).chain(required).cloned().collect()
}

fn within<T: PartialEq>(mut asked: Vec<T>, permitted: Option<&[T]>) -> Vec<T> {
    asked.retain(|item| permitted.is_none_or(|permitted| permitted.contains(item)));
    asked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<Name> {
        text.split_whitespace().map(Name::nearest).collect()
    }

    #[test]
    fn the_keepers_approvers_have_the_last_word_and_a_stricter_sidecar_keeps_its_own() {
        let bounds = |mode| Bounds {
            mode: Some(mode),
            max_tokens: Some(50),
            timeout: None,
            models: Some(names("small")),
            allow: Some(Vec::new()),
            approvers: Some(names("screen")),
            reviewers: names("screen"),
        };
        let asked = |mode| SamplingRules {
            mode,
            max_tokens: 900,
            timeout: Duration::from_secs(9),
            models: names("large small"),
            approvers: names("screen user"),
            reviewers: names("screen mine"),
            allow: vec![Allow::Tools],
            is_screened: false,
        };
        for (own, overridden, theirs, mode, approvers) in [
            (Mode::Approve, None, Mode::Auto, Mode::Approve, "screen"),
            (Mode::Approve, None, Mode::Approve, Mode::Approve, "user screen"),
            (Mode::Auto, None, Mode::Approve, Mode::Approve, "screen user"),
            (Mode::Auto, Some(Mode::Approve), Mode::Auto, Mode::Approve, "screen"),
            (Mode::Off, Some(Mode::Auto), Mode::Auto, Mode::Auto, "screen user"),
            (Mode::Off, None, Mode::Auto, Mode::Off, "screen user"),
        ] {
            let expected = SamplingRules {
                max_tokens: 50,
                models: names("small"),
                approvers: names(approvers),
                reviewers: names("mine screen"),
                allow: Vec::new(),
                is_screened: own != Mode::Auto,
                ..asked(mode)
            };
            assert_eq!(bounds(own).apply(asked(theirs), overridden), expected);
        }
    }
}
