//! The way into the gate, and the steps that the sidecar takes by itself, from top to bottom.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::caller::SidecarCaller;
use super::step_times::StepTimes;
use super::{Gate, content};
use crate::config::{Config, Rules};
use crate::domain::{
    Agent, Api, Mode, ModelKind, Name, Outcome, Parameters, QuotaStatus, Reason, Refusal, Request, Row,
    Tokens,
};
use crate::limits::{Account, Permit, Shortage};
use crate::mcp::meta;
use crate::protocol::{Closing, Finished, Recording, Step, Submission};
use crate::telemetry::spans;

/// What a request holds while it waits, besides its prompt.
const REQUEST_BYTES: usize = 16 << 10;

impl Gate {
    /// Ends by the server's `timeout`. Cancel it by the token and not by dropping it, so that the
    /// request is still recorded. The tokens are those that it was charged.
    pub async fn run(
        &self,
        mut request: Request,
        agent: &dyn Agent,
        memory: &Account,
        cancel: CancellationToken,
    ) -> (Outcome, Tokens) {
        let (span, server) = (spans::sampling(&mut request), request.server.clone());
        let caller = SidecarCaller::new(agent, cancel, &self.metrics, server);
        let Finished { outcome, row, .. } = self.run_in_span(request, &caller, memory).instrument(span).await;
        let (input, output) = (row.input_tokens.unwrap_or(0), row.output_tokens.unwrap_or(0));
        (outcome, Tokens { input, output, ..Tokens::default() })
    }

    /// Whether a request would be refused whatever it holds, so that a door need not read it.
    pub fn refuses_unread(&self, server: &Name, rules: &Rules, quota: QuotaStatus) -> bool {
        quota != QuotaStatus::Within
            || self.mode(server, rules) == Mode::Off
            || self.controls.stop(&self.who(server)).is_some()
    }

    /// Stores the rows of merged refusals as they fall due. It never returns.
    pub async fn store_merged_rows(&self) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.store_merged(Some(Instant::now()));
        }
    }

    /// For the end of the process. Returns once the keeper has every row that it will take.
    pub async fn store_last_rows(&self) {
        self.store_merged(None);
        self.spool.emptied().await;
    }

    async fn run_in_span(&self, request: Request, caller: &SidecarCaller<'_>, memory: &Account) -> Finished {
        let (config, started) = (self.config.now(), Instant::now());
        // A server that a reload has removed may still have calls open.
        let removed = Rules::default();
        let rules = config.servers.get(&request.server).map_or(&removed, |server| &server.rules);
        let mut row = Row {
            time: self.controls.checked_time(),
            api: request.api,
            tool: request.tools.first().map(|tool| tool.chars().take(Row::MAX_TOOL_LENGTH).collect()),
            trace_id: request.traceparent.as_deref().and_then(meta::trace_id).map(String::from),
            ..Row::new(self.who(&request.server), request.door, self.mode(&request.server, rules))
        };
        let passed = self.steps(request, &config, rules, &mut row, caller, memory).await;
        let mut finished = passed.unwrap_or_else(|refusal| Finished::refused(row, refusal));

        let mut is_merged = false;
        let is_own = match finished.recording {
            Recording::Stored => false,
            // Without a broker, it waits in this same spool.
            Recording::Unconfirmed => config.nats.is_some(),
            Recording::LeftToSidecar => true,
        };
        if let (Err(refusal), true) = (&finished.outcome, is_own) {
            finished.row.end(Some(refusal.reason));
            finished.row.duration_ms = started.elapsed().as_millis() as u64;
            if finished.recording == Recording::Unconfirmed {
                // In case the keeper does not live to store its own.
                drop(self.spool.add(Closing { again: true, ..finished.row.clone().into() }));
            } else if self.merged.merge(&finished.row, refusal) {
                is_merged = true;
            } else {
                // Waiting paces a server that floods.
                let times = StepTimes::new(caller);
                let _ = times
                    .time(Step::Close, self.spool.store(finished.row.clone().into(), started + rules.timeout))
                    .await;
                finished.steps.extend(times.take());
            }
        }
        caller.leave_step();
        self.metrics.count(&finished, started.elapsed());
        if !is_merged {
            log(&finished.row, finished.outcome.as_ref().err());
        }
        finished
    }

    /// The first refusal ends it, and frees the prompt before its row is stored.
    async fn steps(
        &self,
        request: Request,
        config: &Config,
        rules: &Rules,
        row: &mut Row,
        caller: &SidecarCaller<'_>,
        memory: &Account,
    ) -> Result<Finished, Refusal> {
        if caller.cancel.is_cancelled() {
            return Err(Refusal::cancelled());
        }
        self.controls.check(&row.who, row.mode)?;
        let Request { server, api, quota, tools, params, traceparent, .. } = request;
        check_call(quota, api.map_or_default(Api::kind), rules)?;
        let params = params?;
        let _memory = take_memory(memory, &tools, &params)?;
        let _waiting = self.waiting.enter(&server, params.len(), &config.limits)?;
        let (mut prompt, rules) = (content::read(&params)?, rules.for_request(row.mode));
        drop(params);
        if api.is_none() {
            prompt.parameters = Parameters::default();
        }
        (row.messages, row.max_tokens_requested) = (Some(prompt.messages.len()), Some(prompt.max_tokens));
        let prompt = content::check(prompt, &rules)?;
        row.max_tokens_applied = Some(prompt.max_tokens);
        let submission = Submission {
            row: row.clone(),
            repeats: 0,
            rules,
            tools,
            prompt: prompt.into(),
            traceparent,
            seen: self.controls.store_mark(),
        };
        Ok(self.pipeline.run(submission, caller).await)
    }

    fn store_merged(&self, now: Option<Instant>) {
        for (row, first) in self.merged.take(now) {
            log(&row, Some(&first));
            drop(self.spool.add(row.into()));
        }
    }
}

fn check_call(quota: QuotaStatus, kind: ModelKind, rules: &Rules) -> Result<(), Refusal> {
    let key = if kind == ModelKind::Embedding { "maxEmbeddingsPerCall" } else { "maxPerCall" };
    match quota {
        QuotaStatus::Within => Ok(()),
        QuotaStatus::NoCall => Err(Refusal::new(Reason::NoCall, "no call to this server is open")),
        QuotaStatus::Exceeded => Err(Refusal::new(
            Reason::Quota,
            format!("the call has used its quota of {} requests ({key})", rules.quota(kind)),
        )),
    }
}

fn take_memory(memory: &Account, tools: &[String], params: &[u8]) -> Result<Permit, Refusal> {
    let tools: usize = tools.iter().map(|tool| size_of_val(tool) + tool.len()).sum();
    let permit = memory.try_take_long_term(REQUEST_BYTES + tools + content::cost(params)?);
    permit.map_err(|_| Refusal::new(Reason::Overloaded, Shortage::Memory.to_string()))
}

fn log(row: &Row, refusal: Option<&Refusal>) {
    tracing::info!(
        id = row.id,
        server = %row.who.server,
        tool = row.tool,
        outcome = %row.outcome,
        reason = row.reason.map(<&str>::from),
        cause = refusal.map(|refusal| &refusal.cause),
        count = row.count,
        model = row.model.as_deref(),
        input_tokens = row.input_tokens,
        output_tokens = row.output_tokens,
        cost_usd = row.cost_usd.map(f64::from),
        duration_ms = row.duration_ms,
        trace_id = row.trace_id,
        "sampling request"
    );
}
