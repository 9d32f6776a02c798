use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::fault_list::FaultList;
use crate::domain::{Measure, Name, Scope, Usd, Who};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Budget {
    /// Spending is kept under this name, so a renamed budget starts from nothing.
    pub name: Name,
    /// The requests that count. Default: all.
    #[serde(default, rename = "match")]
    pub matches: Scope,
    /// Who has a budget of this size to themselves. server is one agent's use of one server.
    /// Default: total.
    #[serde(default)]
    pub per: Per,
    /// A calendar period in UTC.
    pub window: Window,
    /// Model calls.
    pub requests: Option<u64>,
    /// Input and output together.
    pub tokens: Option<u64>,
    #[schemars(range(max = 1_000_000_000))]
    pub usd: Option<Usd>,
    /// A model to try when `usd` has no room. It must fit too, so it is usually a free one.
    pub fallback: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    #[default]
    Total,
    Namespace,
    Agent,
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Window {
    Minute,
    Hour,
    Day,
    Month,
}

impl Window {
    pub const ALL: [Self; 4] = [Self::Minute, Self::Hour, Self::Day, Self::Month];

    /// When the window that holds `time` ends.
    pub fn end(self, time: Timestamp) -> Timestamp {
        let seconds = match self {
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Day => 86_400,
            Self::Month => {
                let next =
                    time.to_zoned_datetime(TimeZone::UTC).date().first_of_month().saturating_add(1.month());
                return next
                    .to_zoned_datetime(TimeZone::UTC)
                    .map_or(Timestamp::MAX, |start| start.timestamp());
            }
        };
        Timestamp::from_second((time.as_second().div_euclid(seconds) + 1) * seconds).unwrap_or(Timestamp::MAX)
    }
}

impl Budget {
    /// Each limit that is set, in the units of `Amount`.
    pub fn limits(&self) -> impl Iterator<Item = (Measure, u64)> + use<> {
        let limits = [
            (Measure::Requests, self.requests),
            (Measure::Tokens, self.tokens),
            (Measure::Usd, self.usd.map(|usd| usd.0)),
        ];
        limits.into_iter().filter_map(|(measure, limit)| Some((measure, limit?)))
    }

    /// Those with whom `who` shares this budget.
    pub fn share_of(&self, who: &Who) -> Scope {
        let part = |name: &Name, from: Per| (self.per as u8 >= from as u8).then(|| name.clone());
        Scope {
            namespace: part(&who.namespace, Per::Namespace),
            agent: part(&who.agent, Per::Agent),
            server: part(&who.server, Per::Server),
        }
    }

    /// `earlier` are the budgets above it in the file, with a gap for each that has a fault.
    pub(super) fn check(&self, earlier: &[Option<Self>], declared: &Declared<'_>, faults: &mut FaultList) {
        let key = format!("budgets.{}", earlier.len());
        let is_written = |name: &&str| faults.was_written(&format!("{key}.{name}"));
        let has_usd = is_written(&"usd");
        if !["requests", "tokens", "usd"].iter().any(is_written) {
            faults.add(&key, "needs a limit: `requests`, `tokens` or `usd`");
        }
        if earlier.iter().flatten().any(|earlier| earlier.name == self.name) {
            faults.add(&key, format!("an earlier budget is named `{}` too", self.name));
        }
        if let Some(fallback) = &self.fallback {
            declared.check_model_name(&format!("{key}.fallback"), fallback, faults);
            if !has_usd {
                faults.add(
                    &format!("{key}.fallback"),
                    "needs `usd`, since another model takes as many requests and tokens",
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_calendar_periods_in_utc() {
        let end = |window: Window, time: &str| window.end(time.parse().unwrap()).to_string();
        assert_eq!(end(Window::Minute, "2027-12-31T23:58:00Z"), "2027-12-31T23:59:00Z");
        assert_eq!(end(Window::Hour, "2027-12-31T22:59:59.9Z"), "2027-12-31T23:00:00Z");
        assert_eq!(end(Window::Day, "2028-02-29T01:00:00+05:30"), "2028-02-29T00:00:00Z");
        assert_eq!(end(Window::Month, "2027-12-31T23:59:59Z"), "2028-01-01T00:00:00Z");
    }
}
