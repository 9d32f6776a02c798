//! Takes each row through the steps, and remembers what one request leaves for the next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::assumption::Assumption;
use super::order::admission_time;
use super::recorded::Recorded;
use super::report::{End, Prediction};
use super::steps::Replayed;
use super::typical::Typical;
use crate::config::{Config, Rules};
use crate::domain::{AttemptOutcome, Door, Name, Row, Usd, Who};
use crate::keeper::{KeeperSettings, Simulation};

pub(super) struct Predictor {
    config: Arc<Config>,
    keeper: Simulation,
    servers: HashMap<Who, OfServer>,
    /// Modern calls that a new refusal would have ended.
    ended_calls: HashSet<String>,
}

/// For one agent's use of one server.
struct OfServer {
    /// `None` if the file does not list the server.
    rules: Option<Rules>,
    labels: BTreeMap<String, String>,
    typical: Typical,
}

impl Predictor {
    pub(super) fn new(settings: KeeperSettings) -> Self {
        let config = settings.config.clone();
        Self {
            config,
            keeper: Simulation::new(settings),
            servers: HashMap::new(),
            ended_calls: HashSet::new(),
        }
    }

    pub(super) fn learn(&mut self, row: &Row) {
        OfServer::of(&mut self.servers, &self.config, &row.who).typical.learn(row);
    }

    /// For a row from before the period.
    pub(super) fn charge(&mut self, mut row: Box<Row>) {
        row.labels.clone_from(&OfServer::of(&mut self.servers, &self.config, &row.who).labels);
        self.keeper.charge(&row, admission_time(&row));
    }

    pub(super) fn predict(&mut self, row: Box<Row>) -> Prediction {
        let (was, recorded_cost) = (end_of(&row), row.cost_usd.unwrap_or_default());
        let mut prediction = Prediction {
            id: row.id.clone(),
            who: row.who.clone(),
            requests: row.count.unwrap_or(1),
            would_be: End::NeverMade,
            was,
            cause: "an earlier refusal in its call".into(),
            recorded_cost,
            cost: Usd::default(),
            assumptions: Vec::new(),
        };
        if row.call.as_ref().is_none_or(|call| !self.ended_calls.contains(call)) {
            self.run_steps(*row, &mut prediction);
        }
        if prediction.was != prediction.would_be {
            prediction.assumptions.push(Assumption::SameRequests);
        }
        prediction.assumptions.sort();
        prediction.assumptions.dedup();
        prediction
    }

    fn run_steps(&mut self, mut row: Row, prediction: &mut Prediction) {
        let OfServer { rules, labels, typical } = OfServer::of(&mut self.servers, &self.config, &row.who);
        if row.labels != *labels {
            row.labels.clone_from(labels);
        }
        let recorded = Recorded::of(&mut row);
        let mut request = Replayed::new(&self.config, &mut self.keeper, typical, row, recorded);
        let ended = request.steps(rules.as_ref());
        let row = &request.admission.row;
        let fell_back =
            row.attempts.first().is_some_and(|attempt| attempt.outcome == AttemptOutcome::Skipped);
        (prediction.would_be, prediction.cause) = match ended {
            Ok(model) => {
                let of_model = if request.has_fallen_back || fell_back {
                    "a budget's fallback"
                } else {
                    "the choice of model"
                };
                let cause = row.setting.clone().or(row.reason.map(|reason| reason.to_string()));
                (End::Answered(model), cause.unwrap_or_else(|| of_model.into()))
            }
            Err(refusal) => (
                End::Refused(refusal.reason),
                refusal.setting.map_or(refusal.reason.to_string(), String::from),
            ),
        };
        if row.door == Door::InputRequired
            && row.reason.is_none()
            && matches!(prediction.would_be, End::Refused(_))
        {
            self.ended_calls.extend(row.call.clone());
        }
        (prediction.cost, prediction.assumptions) = (request.cost, request.assumptions);
    }
}

impl OfServer {
    fn of<'a>(known: &'a mut HashMap<Who, Self>, config: &Config, who: &Who) -> &'a mut Self {
        known.entry(who.clone()).or_insert_with(|| Self {
            rules: config
                .servers
                .get(&who.server)
                .map(|server| config.rules_for(&who.namespace, &who.agent, server)),
            labels: config.labels(&who.namespace, &who.agent),
            typical: Typical::default(),
        })
    }
}

fn end_of(row: &Row) -> End {
    let answered = || End::Answered(row.model.clone().unwrap_or_else(|| Name::nearest("")));
    row.reason.map_or_else(answered, End::Refused)
}
