//! The way into the gate, and the steps that the sidecar takes by itself, from top to bottom.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::caller::SidecarCaller;
use super::guard::guarded;
use super::step_times::StepTimes;
use super::{Gate, checks, content, shape};
use crate::config::{Config, Rules};
use crate::domain::{
    Agent, Api, Mode, Name, Origin, Outcome, Parameters, Prompt, QuotaStatus, Reason, Refusal, Request, Row,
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
            || self.controls.stop(&self.who(server), &[]).is_some()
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

    async fn run_in_span(
        &self,
        mut request: Request,
        caller: &SidecarCaller<'_>,
        memory: &Account,
    ) -> Finished {
        let (config, started) = (self.config.now(), Instant::now());
        // A server that a reload has removed may still have calls open.
        let removed = Rules::default();
        let rules = config.servers.get(&request.server).map_or(&removed, |server| &server.rules);
        let who = self.who(&request.server);
        let overridden = self.controls.mode(&who);
        let mode = rules.mode_in_force(overridden);
        let mut row = Row {
            time: self.controls.checked_time(),
            api: request.api,
            overridden: overridden == Some(mode),
            trace_id: request.traceparent.as_deref().and_then(meta::trace_id).map(String::from),
            ..Row::new(who, request.door, mode)
        };
        row.set_origins(&request.origins);
        request.call.take().into_iter().for_each(|call| row.set_call(call));
        let passed = self.steps(request, &config, rules, &mut row, caller, memory).await;
        let mut finished = passed.unwrap_or_else(|refusal| Finished::refused(row, refusal));

        let mut merged_id = None;
        let is_own = match finished.recording {
            Recording::Stored => false,
            // Without a broker, it waits in this same spool.
            Recording::Unconfirmed => config.nats.is_some(),
            Recording::LeftToSidecar => true,
        };
        if let (Err(refusal), true) = (&finished.outcome, is_own) {
            finished.row.end(Some(refusal));
            finished.row.duration_ms = started.elapsed().as_millis() as u64;
            if finished.recording == Recording::Unconfirmed {
                // In case the keeper does not live to store its own.
                drop(self.spool.add(Closing { again: true, ..finished.row.clone().into() }));
            } else if let Some(id) = self.merged.merge(&finished.row) {
                merged_id = Some(id);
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
        if merged_id.is_none() {
            log(&finished.row);
        }
        if let Err(refusal) = &mut finished.outcome {
            refusal.id = Some(merged_id.unwrap_or_else(|| finished.row.id.clone()).into());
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
        self.controls.check(row)?;
        let Request { server, api, quota, origins, params, traceparent, .. } = request;
        checks::check_call(quota, api.map_or_default(Api::kind), rules)?;
        let params = params?;
        let _memory = take_memory(memory, &origins, &params)?;
        let _waiting = self.waiting.enter(&server, params.len(), &config.limits)?;
        let (mut prompt, rules) = (content::read(&params)?, rules.for_request(row.mode));
        drop(params);
        if api.is_none() {
            prompt.parameters = Parameters::default();
        }
        row.messages = Some(prompt.messages.len());
        row.max_tokens_requested = (prompt.max_tokens != Prompt::NO_LIMIT).then_some(prompt.max_tokens);
        if prompt.parameters.embedding.is_none()
            && let Err(refusal) = checks::check_allowed(&content::needs(&prompt), &rules)
        {
            // So that the record can tell what allowing it would lead to.
            row.shape = Some(shape::of(&guarded(&prompt, row), row.door, config, &rules, caller));
            return Err(refusal);
        }
        let prompt = content::check(prompt, &rules)?;
        row.max_tokens_applied = Some(prompt.max_tokens);
        let submission = Submission {
            row: row.clone(),
            repeats: 0,
            rules,
            origins,
            prompt: prompt.into(),
            traceparent,
            seen: self.controls.store_mark(),
        };
        Ok(self.pipeline.run(submission, caller).await)
    }

    fn store_merged(&self, now: Option<Instant>) {
        for row in self.merged.take(now) {
            log(&row);
            drop(self.spool.add(row.into()));
        }
    }
}

fn take_memory(memory: &Account, origins: &[Origin], params: &[u8]) -> Result<Permit, Refusal> {
    let size = |origin: &Origin| {
        size_of_val(origin) + origin.tool.len() + origin.user.as_ref().map_or(0, String::len)
    };
    let origins: usize = origins.iter().map(size).sum();
    let permit = memory.try_take_long_term(REQUEST_BYTES + origins + content::cost(params)?);
    permit.map_err(|_| Refusal::new(Reason::Overloaded, Shortage::Memory.to_string()).by("limits.memory"))
}

fn log(row: &Row) {
    tracing::info!(
        id = row.id,
        server = %row.who.server,
        tool = row.tool,
        call = row.call,
        outcome = %row.outcome,
        reason = row.reason.map(<&str>::from),
        cause = row.cause,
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
