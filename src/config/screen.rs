//! What the `screen` approver looks for, and what it does then.

use std::borrow::Cow;

use indexmap::IndexMap;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use strum::{IntoEnumIterator, VariantNames};

use super::SCREEN_APPROVER;
use super::declared::Declared;
use super::fault_list::FaultList;
use super::hints::suggest;
use crate::domain::{Name, Stage};

#[derive(Debug, PartialEq)]
pub struct Screen {
    pub escalate_to: Name,
    /// The built-in rules, and then the file's own. None is `off`.
    pub rules: Vec<ScreenRule>,
}

#[derive(Debug, PartialEq)]
pub struct ScreenRule {
    pub name: Name,
    pub matcher: Matcher,
    pub action: ScreenAction,
    pub only: Option<Stage>,
    /// Whether the file names it.
    pub(super) is_written: bool,
}

#[derive(Debug)]
pub enum Matcher {
    BuiltIn(BuiltInRule),
    Pattern(Regex),
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::BuiltIn(one), Self::BuiltIn(other)) => one == other,
            (Self::Pattern(one), Self::Pattern(other)) => one.as_str() == other.as_str(),
            _ => false,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumCount,
    strum::EnumIter,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[strum(serialize_all = "camelCase")]
pub enum BuiltInRule {
    PrivateKeys,
    Credentials,
    HiddenText,
    ControlTokens,
    InstructionOverride,
    EmailAddresses,
    PhoneNumbers,
    CardNumbers,
    Ibans,
}

impl BuiltInRule {
    fn default_action(self) -> ScreenAction {
        match self {
            Self::PrivateKeys | Self::Credentials => ScreenAction::Redact,
            Self::HiddenText | Self::ControlTokens | Self::InstructionOverride => ScreenAction::Escalate,
            Self::EmailAddresses | Self::PhoneNumbers | Self::CardNumbers | Self::Ibans => ScreenAction::Off,
        }
    }
}

/// The mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ScreenAction {
    Off,
    Log,
    Redact,
    Escalate,
    Deny,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct ScreenKeys {
    /// The approver that escalations go to. Default: console if that is set, and otherwise user.
    escalate_to: Option<Name>,
    /// Your own rules, and changes to the built-in ones: privateKeys, credentials, hiddenText,
    /// controlTokens and instructionOverride, and those for personal data, which are off unless named here:
    /// emailAddresses, phoneNumbers, cardNumbers and ibans.
    rules: IndexMap<Name, ScreenRuleKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct ScreenRuleKeys {
    /// A regular expression. If it has a group named `found`, only that part counts.
    pattern: Option<String>,
    /// What a match leads to. log only names the rule in the row.
    action: ScreenAction,
    /// Look only at prompts, or only at answers. Default: both.
    only: Option<Only>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Only {
    Prompts,
    Answers,
}

impl ScreenKeys {
    pub(super) fn resolve(&self, declared: &Declared<'_>, faults: &mut FaultList) -> Screen {
        let escalate_to = self.escalate_to.clone().unwrap_or_else(|| declared.default_approver());
        declared.check_approver("screen.escalateTo", &escalate_to, faults);
        if &*escalate_to == SCREEN_APPROVER {
            faults.add("screen.escalateTo", "`screen` cannot escalate to itself");
        }
        let mut rules: IndexMap<_, _> =
            BuiltInRule::iter().map(ScreenRule::from).map(|rule| (rule.name.clone(), rule)).collect();
        for (name, keys) in &self.rules {
            let key = format!("screen.rules.{name}");
            let matcher = match (rules.get(name).map(|rule| &rule.matcher), &keys.pattern) {
                (Some(Matcher::BuiltIn(rule)), None) => Ok(Matcher::BuiltIn(*rule)),
                (Some(Matcher::BuiltIn(rule)), _) if rule.default_action() != ScreenAction::Off => {
                    Err("is built in; give a `pattern` of your own another name".into())
                }
                (_, Some(pattern)) => compile(pattern).map(Matcher::Pattern),
                (_, None) => {
                    let hint = suggest(name, BuiltInRule::VARIANTS.iter().copied());
                    Err(format!("needs a `pattern`, or the name of a built-in rule; {hint}").into())
                }
            };
            let Ok(matcher) = matcher.map_err(|fault| faults.add(&key, fault)) else { continue };
            let only = keys.only.map(|only| match only {
                Only::Prompts => Stage::Prompt,
                Only::Answers => Stage::Answer,
            });
            rules.insert(
                name.clone(),
                ScreenRule { name: name.clone(), matcher, action: keys.action, only, is_written: true },
            );
        }
        let rules = rules.into_values().filter(|rule| rule.action != ScreenAction::Off).collect();
        Screen { escalate_to, rules }
    }
}

impl From<BuiltInRule> for ScreenRule {
    fn from(rule: BuiltInRule) -> Self {
        let (name, action) = (Name::nearest(rule.into()), rule.default_action());
        Self { name, matcher: Matcher::BuiltIn(rule), action, only: None, is_written: false }
    }
}

fn compile(pattern: &str) -> Result<Regex, Cow<'static, str>> {
    match Regex::new(pattern) {
        Ok(regex) if regex.is_match("") => Err("its `pattern` matches even the empty text".into()),
        Ok(regex) => Ok(regex),
        Err(error) => {
            // The lines before the last draw the pattern.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Err(format!("its `pattern` is not a regular expression: {cause}").into())
        }
    }
}
