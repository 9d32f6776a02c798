//! Turns a server's ordinary calls into settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::calls::{Call, MOST_REQUESTS, Sorted, TIMES_THE_MEDIAN};
use crate::config::Config;
use crate::domain::{Allow, Name, Prompt, Tokens, Usd};

/// A server that asks for more than this is held to what its answers need.
const REASONABLE_TOKENS: u64 = 8192;
const LEAST_CUT_TOKENS: u64 = 1024;
/// A day with so many times the median day's use is a flood too.
const BUSIEST_DAY: u64 = 10;
/// What a budget refused may have been a runaway loop, so it counts only up to so many times the day's use.
const PAST_A_BUDGET: u64 = 3;

pub(super) struct Advice {
    pub(super) server: Name,
    pub(super) notes: Vec<String>,
    pub(super) settings: Vec<Setting>,
    /// Its limit for a day.
    pub(super) budget: Option<Setting>,
}

pub(super) struct Setting {
    pub(super) key: &'static str,
    pub(super) value: String,
    pub(super) evidence: String,
}

pub(super) fn advise(server: Name, sorted: Sorted, config: &Config) -> Advice {
    let Sorted { ordinary: calls, floods, refused_as_off, merged } = sorted;
    let mut notes = Vec::new();
    if !floods.is_empty() || merged > 0 {
        notes.push(format!(
            "Left out as floods: {} calls, with {} requests. A flood has over {MOST_REQUESTS} requests, or over {TIMES_THE_MEDIAN} times what is usual for its tool.",
            floods.len(),
            sum(&floods, |call| call.requests) + merged,
        ));
    }
    if refused_as_off > 0 {
        notes.push(format!("{refused_as_off} requests were refused unread, since sampling was off."));
    }
    let tightened: Vec<_> = config.tightened_for(&server).iter().map(|entry| format!("`{entry}`")).collect();
    if !tightened.is_empty() {
        notes.push(format!(
            "Its rules are tightened under `agents` for {}, which these keys do not change.",
            tightened.join(", ")
        ));
    }
    let max_tokens = max_tokens(&calls);
    let budget = budget(&calls, max_tokens.as_ref().map_or(0, |(tokens, _)| *tokens), config);
    let settings = [
        quota("maxPerCall", &calls, |call| call.completions),
        quota("maxEmbeddingsPerCall", &calls, |call| call.embeddings),
        max_tokens.map(|(tokens, evidence)| Setting {
            key: "maxTokens",
            value: tokens.to_string(),
            evidence,
        }),
        allow(&calls),
    ];
    Advice { server, notes, settings: settings.into_iter().flatten().collect(), budget }
}

fn sum(calls: &[Call], figure: impl Fn(&Call) -> u64) -> u64 {
    calls.iter().map(figure).fold(0, u64::saturating_add)
}

fn most(calls: &[Call], figure: impl Fn(&Call) -> u64) -> u64 {
    calls.iter().map(figure).max().unwrap_or(0)
}

fn quota(key: &'static str, calls: &[Call], requests: fn(&Call) -> u32) -> Option<Setting> {
    let counted: Vec<_> = calls.iter().filter(|call| requests(call) > 0).collect();
    let busiest = counted.iter().max_by_key(|call| (requests(call), call.was_cut_short))?;
    let (most, refused) = (requests(busiest), counted.iter().filter(|call| call.over_quota > 0).count());
    let (value, margin) = match busiest.was_cut_short {
        true => {
            (most * 2, "The quota ended that call, which may have wanted more, so this is twice as many.")
        }
        false => (most + most.div_ceil(4), "This is a quarter more."),
    };
    let evidence = format!(
        "Of {} calls, {refused} went over a quota, and the busiest made up to {most} requests. {margin}",
        counted.len()
    );
    Some(Setting { key, value: value.to_string(), evidence })
}

fn max_tokens(calls: &[Call]) -> Option<(u64, String)> {
    let (asked, longest) = (most(calls, |call| call.most_requested), most(calls, |call| call.longest_answer));
    let needed = longest.saturating_mul(2).max(LEAST_CUT_TOKENS).min(u32::MAX.into());
    let (tokens, choice) = match asked {
        0 => return None,
        _ if asked <= REASONABLE_TOKENS.max(needed) => (asked, "This is what it asks for."),
        _ => (needed, "This leaves room for an answer of twice that length."),
    };
    let asked = if asked == Prompt::NO_LIMIT { "any number of".into() } else { format!("up to {asked}") };
    let cut = sum(calls, |call| call.cut_answers);
    Some((
        tokens,
        format!(
            "It asked for {asked} tokens. {cut} answers were cut at the cap, and the longest had {longest}. {choice}"
        ),
    ))
}

fn allow(calls: &[Call]) -> Option<Setting> {
    let mut needs = BTreeMap::<Allow, u64>::new();
    calls.iter().flat_map(|call| &call.needs).for_each(|need| *needs.entry(*need).or_default() += 1);
    let uses: Vec<_> = needs.iter().map(|(need, count)| format!("{need} in {count} calls")).collect();
    let evidence = match uses.is_empty() {
        true => "It sent nothing but text.".into(),
        false => format!("It sent {}. Allow only what you trust it with.", uses.join(", and ")),
    };
    let names: Vec<_> = needs.keys().map(Allow::to_string).collect();
    (most(calls, |call| call.largest_prompt) > 0).then(|| Setting {
        key: "allow",
        value: format!("[{}]", names.join(", ")),
        evidence,
    })
}

/// In dollars if every model that answered has a price, and otherwise in tokens.
fn budget(calls: &[Call], max_tokens: u64, config: &Config) -> Option<Setting> {
    let worst =
        Tokens { input: most(calls, |call| call.largest_prompt), output: max_tokens, ..Tokens::default() };
    let models: BTreeSet<_> = calls.iter().flat_map(|call| &call.models).collect();
    let worst_cost = |model: &&Name| {
        config.models.get(*model)?.pricing()?.worst_case(worst, Timestamp::now(), Duration::ZERO)
    };
    let worst_cost =
        models.iter().map(worst_cost).collect::<Option<Vec<_>>>().and_then(|costs| costs.into_iter().max());
    let (key, used, reserved): (_, fn(&Call) -> u64, _) = match worst_cost.filter(|cost| cost.0 > 0) {
        Some(cost) => ("usd", |call| call.cost.0, cost.0),
        None => ("tokens", |call| call.tokens, worst.input.saturating_add(worst.output)),
    };
    // A request that a rule refused would have used as much as the others.
    let average = sum(calls, used).checked_div(sum(calls, |call| call.billed))?;
    let mut days = BTreeMap::<_, (u64, u64)>::new();
    for call in calls {
        let (wanted, over_budget) = days.entry(call.day).or_default();
        *wanted = wanted.saturating_add(used(call)).saturating_add(average.saturating_mul(call.over_quota));
        *over_budget = over_budget.saturating_add(average.saturating_mul(call.over_budget));
    }
    let needed = |(wanted, over_budget): (u64, u64)| {
        wanted.saturating_add(over_budget.min(wanted.saturating_mul(PAST_A_BUDGET)))
    };
    let mut days: Vec<_> = days.into_values().map(needed).filter(|used| *used > 0).collect();
    days.sort_unstable();
    let median = days.get(days.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    let (ordinary, floods) =
        days.split_at(days.partition_point(|day| *day <= median.saturating_mul(BUSIEST_DAY)));
    let busiest = ordinary.last().copied().unwrap_or(0);
    let text = |units: u64| if key == "usd" { Usd(units).to_string() } else { units.to_string() };
    let left_out = match floods.len() {
        0 => String::new(),
        count => format!(" {count} days with over {BUSIEST_DAY} times the median day's use are left out."),
    };
    let refused = match sum(calls, |call| call.over_budget) {
        0 => String::new(),
        count => format!(
            " Budgets refused {count} requests, which count up to {PAST_A_BUDGET} times their day's use."
        ),
    };
    let evidence = format!(
        "On the busiest of {} days it needed {} {key}, counting what its quota refused. This is twice that, and twice the {} that its largest request reserves.{refused}{left_out}",
        ordinary.len(),
        text(busiest),
        text(reserved),
    );
    Some(Setting {
        key,
        value: text(rounded_up(busiest.saturating_add(reserved).saturating_mul(2))),
        evidence,
    })
}

/// To two significant digits.
fn rounded_up(number: u64) -> u64 {
    number.checked_next_multiple_of(10_u64.pow(number.max(1).ilog10().saturating_sub(1))).unwrap_or(number)
}
