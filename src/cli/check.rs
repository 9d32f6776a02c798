//! `sluice check`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::app;
use crate::config::{Budget, Config, Model, Per, Rules, Server, ServerUse, Source};
use crate::desktop::{import_hint, is_named_as_agents};
use crate::domain::{Measure, Mode, Name, Price, Pricing, Usd};

pub(super) async fn run(source: &Source, connect: bool) -> Result<()> {
    let (config, mut out) = (app::check::load(source)?, stdout());
    ensure!(
        source.file.is_some() || !config.servers.is_empty(),
        "there is nothing to check; name a file with -c"
    );
    let servers = config.servers.values().map(|server| describe_server(server));
    let is_shown = |(name, model): &(&Name, &Model)| {
        model.provider.ask_kind().is_none() || model.price.is_some() && config.uses(name)
    };
    let models = config.models.iter().filter(is_shown).map(|(name, model)| describe_price(name, model));
    let uses = config.server_uses();
    let tightened = uses.iter().filter(|each| each.rules != each.server.rules);
    servers
        .chain(tightened.map(|each| {
            format!("agent {} with {}", each.agent, describe_rules(&each.server.name, &each.rules))
        }))
        .chain(models)
        .chain(config.budgets.iter().map(describe_budget))
        .try_for_each(|line| writeln!(out, "{line}"))?;
    let unbudgeted =
        uses.chunk_by(|one, other| one.agent == other.agent).filter_map(|uses| unbudgeted(&config, uses));
    // VS Code's file can pass for Sluice's, since both have `servers`.
    let of_agent = source.file.as_ref().filter(|path| is_named_as_agents(path));
    config
        .warnings()
        .into_iter()
        .chain(unbudgeted)
        .chain(of_agent.and_then(|path| import_hint(path, "")))
        .try_for_each(|warning| writeln!(out, "WARN  {warning}"))?;
    writeln!(out, "ok    settings")?;
    let findings = if connect { app::check::connect(config).await? } else { Vec::new() };
    for (what, outcome) in &findings {
        match outcome {
            Ok(found) => writeln!(out, "ok    {what}: {found}")?,
            Err(fault) => writeln!(out, "FAIL  {what}: {fault:#}")?,
        }
    }
    let failed = findings.iter().filter(|(_, outcome)| outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}

/// `uses` are those of one agent.
fn unbudgeted(config: &Config, uses: &[ServerUse<'_>]) -> Option<String> {
    let describe = |each: &ServerUse<'_>| match config.unbudgeted(each) {
        models if models.is_empty() => None,
        models if models.len() == each.rules.models.len() => Some(each.server.name.to_string()),
        models => Some(format!(
            "{} with {}",
            each.server.name,
            models.into_iter().cloned().collect::<Vec<_>>().join(" or ")
        )),
    };
    let servers: Vec<_> = uses.iter().filter_map(describe).collect();
    let agent = &uses.first().filter(|_| !servers.is_empty())?.agent;
    Some(format!("agent {agent}: no budget covers its use of {}", servers.join(", ")))
}

pub(super) fn describe_server(server: &Server) -> String {
    describe_rules(&server.name, &server.rules)
}

fn describe_rules(name: &Name, rules: &Rules) -> String {
    if rules.mode == Mode::Off {
        return format!("server {name}: sampling is off");
    }
    let approvers = if rules.mode == Mode::Approve { &rules.approvers[..] } else { &[] };
    let steps = [("approved", approvers), ("answered", &rules.models), ("reviewed", &rules.reviewers)];
    let steps = steps.iter().filter(|(_, names)| !names.is_empty());
    let steps: String = steps.map(|(done, names)| format!("{done} by {}; ", names.join(", "))).collect();
    format!(
        "server {name}: {steps}at most {} requests a call and {} tokens each",
        rules.max_per_call, rules.max_tokens
    )
}

fn describe_price(name: &Name, model: &Model) -> String {
    /// Below every tier of the catalogue, and above every one.
    const LENGTHS: [u64; 2] = [1000, 1_000_000];
    let Some(pricing) = model.pricing() else {
        return format!("model {name}: no price; set `price` or `priceAs` to count its dollars");
    };
    let [short, long] = LENGTHS.map(|length| pricing.rates(length, Timestamp::now()));
    let describe = |Price { input, output, cached_input, cache_write }| {
        let rates = [
            ("input", Some(input)),
            ("cached", cached_input),
            ("cache write", cache_write),
            ("output", Some(output)),
        ];
        rates
            .iter()
            .filter_map(|(kind, rate)| Some(format!("{kind} {}", (*rate)?)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let dearest =
        long.filter(|_| long != short).map_or_default(|long| format!(" (long prompts: {})", describe(long)));
    let source = match &pricing {
        Pricing::Fixed(_) => "its `price`".into(),
        Pricing::Listed(listing) => format!("the catalogue's {}/{}", listing.provider, listing.model),
    };
    format!(
        "model {name}: USD for a million tokens: {}{dearest}; from {source}",
        short.map_or_default(describe)
    )
}

fn describe_budget(budget: &Budget) -> String {
    let limit = |(measure, limit)| match measure {
        Measure::Usd => format!("{} USD", Usd(limit)),
        _ => format!("{limit} {measure}"),
    };
    let limits = budget.limits().map(limit).collect::<Vec<_>>().join(" and ");
    let share = match budget.per {
        Per::Total => "in all",
        Per::Namespace => "for each namespace",
        Per::Agent => "for each agent",
        Per::User => "for each user",
        Per::Server => "for each agent's use of a server",
    };
    let counting =
        if budget.matches.is_everything() { String::new() } else { format!(", counting {}", budget.matches) };
    let fallback = budget.fallback.as_ref().map_or_default(|model| format!("; then {model} answers"));
    let warning = budget.warn_at.map_or_default(|ratio| format!("; warns at {:.0}%", ratio * 100.0));
    format!("budget {}: {limits} per {} {share}{counting}{warning}{fallback}", budget.name, budget.window)
}
