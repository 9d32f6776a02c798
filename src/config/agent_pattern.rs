//! Agents as the file names them: `support/triage`, `sales/*` or `*/bot-*`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::domain::{Name, written_as_text};

/// Each part may have one `*`, which stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AgentPattern {
    pub(super) namespace: String,
    pub(super) agent: String,
}

impl AgentPattern {
    /// Given another pattern's parts, it says whether this covers all that the other does.
    pub fn matches(&self, namespace: &str, agent: &str) -> bool {
        self.matches_namespace(namespace) && self.matches_name(agent)
    }

    pub fn matches_namespace(&self, namespace: &str) -> bool {
        fits(&self.namespace, namespace)
    }

    pub fn matches_name(&self, agent: &str) -> bool {
        fits(&self.agent, agent)
    }

    /// Whether some agent matches both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.namespace, &other.namespace) && overlap(&self.agent, &other.agent)
    }

    /// Those of its parts that are plain names.
    pub fn names(&self) -> (Option<Name>, Option<Name>) {
        (self.namespace.parse().ok(), self.agent.parse().ok())
    }

    /// Greater for a pattern that says more. The namespace counts first.
    pub(super) fn specificity(&self) -> impl Ord + use<> {
        [&self.namespace, &self.agent].map(|part| (!part.contains('*'), part.len()))
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    pattern.split_once('*').map_or(pattern == text, |(start, end)| text.strip_circumfix(start, end).is_some())
}

fn overlap(one: &str, other: &str) -> bool {
    match (one.split_once('*'), other.split_once('*')) {
        (Some((start, end)), Some((other_start, other_end))) => {
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
        _ => fits(one, other) || fits(other, one),
    }
}

/// A name alone is that agent in every namespace.
impl FromStr for AgentPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, agent) = text.split_once('/').unwrap_or(("*", text));
        let is_good = |part: &str| part.replacen('*', "_", 1).parse::<Name>().is_ok();
        (is_good(namespace) && is_good(agent))
            .then(|| Self { namespace: namespace.into(), agent: agent.into() })
            .ok_or_else(|| format!("{text:?} is not an agent such as support/triage or sales/*"))
    }
}

impl fmt::Display for AgentPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.agent)
    }
}

written_as_text!(AgentPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run_within_one_part() {
        let pattern = |text: &str| text.parse::<AgentPattern>().unwrap();
        assert!(pattern("sales/*").matches("sales", "bot") && !pattern("sales/*").matches("sales-eu", "bot"));
        assert!(pattern("*-eu/bot-*").matches("sales-eu", "bot-") && !pattern("ab*ba/x").matches("aba", "x"));
        assert!(
            pattern("sales/*").overlaps(&pattern("*/bot")) && !pattern("a*/*").overlaps(&pattern("b*/*"))
        );
        let mut all = ["sales/bot", "*/*", "sales/*", "*/bot", "sales/b*"].map(pattern);
        all.sort_by_key(AgentPattern::specificity);
        assert_eq!(all.map(String::from), ["*/*", "*/bot", "sales/*", "sales/b*", "sales/bot"]);
        assert!(["a/**", "a/b/c", "a/", "a b"].iter().all(|text| text.parse::<AgentPattern>().is_err()));
    }
}
