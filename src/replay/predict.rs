//! Takes each row through the steps in its turn, and remembers what one request leaves for the next.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::assumption::Assumption;
use super::hints::Hints;
use super::order::{InOrder, admission_time};
use super::report::{End, Prediction, Report};
use super::request::{Context, Halt, Replayed};
use super::server::OfServer;
use crate::config::Config;
use crate::domain::{AttemptOutcome, Door, Name, Reason, Row, Who};
use crate::keeper::{KeeperSettings, Simulation};
use crate::mcp::inputs::MAX_INPUTS;
use crate::protocol::Record;

pub(super) struct Predictor {
    config: Arc<Config>,
    since: Timestamp,
    hints: Hints,
    keeper: Simulation,
    servers: HashMap<Who, OfServer>,
    waiting: InOrder<Work>,
    /// Modern calls that a new refusal would have ended, each with the number of its last request.
    ended_calls: HashMap<String, u32>,
    report: Report,
}

enum Work {
    Row(Box<Row>),
    /// With how it ended in the record.
    Suspended(Box<Replayed>, End),
}

impl Predictor {
    pub(super) fn new(settings: KeeperSettings, since: Timestamp) -> Self {
        let longest_timeout =
            settings.config.servers.values().map(|server| server.rules.timeout).max().unwrap_or_default();
        Self {
            config: settings.config.clone(),
            since,
            hints: Hints::new(&settings.config),
            keeper: Simulation::new(settings),
            servers: HashMap::default(),
            waiting: InOrder::new(longest_timeout),
            ended_calls: HashMap::default(),
            report: Report::default(),
        }
    }

    pub(super) fn add(&mut self, record: Record) {
        match record {
            Record::Sampling(row) => self.add_row(row),
            Record::Settings(change) if change.time >= self.since => {
                self.report.assume(Assumption::SettingsChanged)
            }
            _ => {}
        }
    }

    fn add_row(&mut self, mut row: Box<Row>) {
        let server =
            self.servers.entry(row.who.clone()).or_insert_with(|| OfServer::new(&self.config, &row.who));
        server.typical.learn(&row);
        if row.labels != server.labels {
            row.labels.clone_from(&server.labels);
        }
        self.waiting.push(admission_time(&row), row.model.is_some(), Work::Row(row));
        self.work(InOrder::pop_due);
    }

    pub(super) fn finish(mut self) -> Report {
        self.work(InOrder::pop);
        self.report
    }

    fn work(&mut self, next: fn(&mut InOrder<Work>) -> Option<Work>) {
        while let Some(work) = next(&mut self.waiting) {
            match work {
                Work::Row(row) if row.time < self.since => self.keeper.charge(&row, admission_time(&row)),
                Work::Row(row) => {
                    let (was, unmade) = (end_of(&row), rest_of_round(&row));
                    self.begin(*row, was);
                    unmade.into_iter().for_each(|row| self.begin(row, End::NeverMade));
                }
                Work::Suspended(request, was) => self.run(*request, was, Replayed::resume),
            }
        }
    }

    fn begin(&mut self, row: Row, was: End) {
        let last_made = row.call.as_ref().and_then(|call| self.ended_calls.get(call));
        match last_made.zip(row.number_in_call).is_some_and(|(last, number)| number > *last) {
            true => self.run(Replayed::new(row), was, |_, _| Err(Halt::NeverMade("an earlier refusal"))),
            false => self.run(Replayed::new(row), was, Replayed::steps),
        }
    }

    fn run(
        &mut self,
        mut request: Replayed,
        was: End,
        steps: fn(&mut Replayed, &mut Context<'_>) -> Result<Name, Halt>,
    ) {
        let Some(server) = self.servers.get(&request.admission.row.who) else { return };
        let ended = steps(
            &mut request,
            &mut Context { config: &self.config, hints: &self.hints, keeper: &mut self.keeper, server },
        );
        let (would_be, cause) = match ended {
            Ok(model) => (End::Answered(model), why_answered(&request)),
            Err(Halt::Refused(refusal)) => (
                End::Refused(refusal.reason),
                refusal.setting.map_or(refusal.reason.to_string(), String::from),
            ),
            Err(Halt::NeverMade(setting)) => (End::NeverMade, setting.into()),
            Err(Halt::Suspended) => {
                return self.waiting.push(
                    request.time,
                    request.recorded.has_more_attempts(),
                    Work::Suspended(request.into(), was),
                );
            }
        };
        let Replayed { admission, cost, mut assumptions, .. } = request;
        let Row { id, who, call, door, count, cost_usd, number_in_call, last_in_round, .. } = admission.row;
        let is_new_refusal = matches!((&was, &would_be), (End::Answered(_), End::Refused(_)));
        if door == Door::InputRequired && is_new_refusal {
            self.ended_calls.extend(call.zip(last_in_round.or(number_in_call)));
        }
        assumptions.extend((was != would_be).then_some(Assumption::SameRequests));
        assumptions.sort();
        assumptions.dedup();
        let (requests, recorded_cost) = (count.unwrap_or(1), cost_usd.unwrap_or_default());
        self.report.add(Prediction {
            id,
            who,
            requests,
            was,
            would_be,
            cause,
            recorded_cost,
            cost,
            assumptions,
        });
    }
}

fn end_of(row: &Row) -> End {
    let answered = || End::Answered(row.model.clone().unwrap_or_else(|| Name::nearest("")));
    row.reason.map_or_else(answered, End::Refused)
}

/// The requests that followed one which the quota refused. They were never counted, and so have no rows.
fn rest_of_round(row: &Row) -> Vec<Row> {
    let numbers = row
        .number_in_call
        .zip(row.last_in_round)
        .filter(|_| row.reason == Some(Reason::Quota) && row.count.is_none());
    let numbers = numbers.into_iter().flat_map(|(number, last)| (number..=last).skip(1).take(MAX_INPUTS));
    let cause = Some("it was never made".to_owned());
    numbers.map(|number| Row { number_in_call: Some(number), cause: cause.clone(), ..row.clone() }).collect()
}

/// What kept this model from answering before.
fn why_answered(request: &Replayed) -> String {
    let row = &request.admission.row;
    let fell_back = row.attempts.first().is_some_and(|attempt| attempt.outcome == AttemptOutcome::Skipped);
    let of_model =
        if request.has_fallen_back || fell_back { "a budget's fallback" } else { "the choice of model" };
    row.setting.clone().or(row.reason.map(|reason| reason.to_string())).unwrap_or_else(|| of_model.into())
}
