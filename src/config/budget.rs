use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BudgetMatch;
use super::declared::Declared;
use super::fault_list::FaultList;
use crate::domain::{Measure, NO_USER, Name, Scope, Usd, Who};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Budget {
    /// Spending is kept under this name, so a renamed budget starts from nothing.
    pub name: Name,
    /// The requests that count. Default: all.
    #[serde(default, rename = "match")]
    pub matches: BudgetMatch,
    /// Who has a budget of this size to themselves. server is one agent's use of one server, and user
    /// is an end user. Default: total.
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
    /// A model to try when the budget has no room. It must fit too, so it is usually a free one, or one
    /// that `match` leaves out.
    pub fallback: Option<Name>,
    /// Warn once in each window when this much of a limit is spent, such as 0.8.
    #[serde(rename = "warnAt")]
    #[schemars(range(max = 1))]
    pub warn_at: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    #[default]
    Total,
    Namespace,
    Agent,
    Server,
    User,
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

    /// No window is longer.
    pub fn longest(self) -> Duration {
        Duration::from_mins(match self {
            Self::Minute => 1,
            Self::Hour => 60,
            Self::Day => 24 * 60,
            Self::Month => 31 * 24 * 60,
        })
    }

    /// When the window that holds `time` ends.
    pub fn end(self, time: Timestamp) -> Timestamp {
        if self == Self::Month {
            let next =
                time.to_zoned_datetime(TimeZone::UTC).date().first_of_month().saturating_add(1.month());
            return next.to_zoned_datetime(TimeZone::UTC).map_or(Timestamp::MAX, |start| start.timestamp());
        }
        let seconds = self.longest().as_secs().cast_signed();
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

    /// Those with whom a request of `who` for this user shares the budget.
    pub fn share_of(&self, who: &Who, user: &str) -> Scope {
        let of_agent = || Scope::of_agent(&who.namespace, &who.agent);
        match self.per {
            Per::Total => Scope::default(),
            Per::Namespace => Scope { namespace: Some(who.namespace.clone()), ..Scope::default() },
            Per::Agent => of_agent(),
            Per::Server => Scope { server: Some(who.server.clone()), ..of_agent() },
            Per::User => Scope { user: Some(user.into()), ..Scope::default() },
        }
    }

    /// A request that may be for any of several users counts for each, so that none gets round a limit.
    pub fn shares_of(&self, who: &Who, users: &[String]) -> Vec<Scope> {
        match self.per {
            Per::User => users.iter().map(|user| self.share_of(who, user)).collect(),
            _ => vec![self.share_of(who, NO_USER)],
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
        for model in self.matches.model.iter().flat_map(|models| &models.0) {
            declared.check_model_name(&format!("{key}.match.model"), model, faults);
        }
        if self.warn_at == Some(0.0) {
            faults.add(&format!("{key}.warnAt"), "must be above 0, as in 0.8");
        }
        if let Some(fallback) = &self.fallback {
            declared.check_model_name(&format!("{key}.fallback"), fallback, faults);
            if !has_usd && self.matches.has_model(fallback) {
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
