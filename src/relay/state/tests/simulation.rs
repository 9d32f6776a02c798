//! Plays the driver, the agent, the server and the gate. It keeps its own account of what has begun and
//! ended, and of the quota that each call has been given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::Instant;

use crate::config::{Config, Flags, Server};
use crate::domain::{AskKind, ModelKind, QuotaStatus, Reason, Refusal};
use crate::limits::Capacity;
use crate::mcp::{Era, Frame, Method, build, inputs, json};
use crate::relay::state::records::Place;
use crate::relay::state::*;

const MAX_PER_CALL: usize = 2;
const CAPABILITIES: &str = r#"{"elicitation":{},"sampling":{}}"#;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) is_child: bool,
    pub(super) has_direct_door: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Handshake,
    StaleSession,
    Call,
    Respond,
    BecomeTask,
    HangUp,
    Cancel,
    GetStream,
    Sample,
    SampleDirectly,
    ReportTask,
    RefuseTask,
    ServerCancels,
    Ask,
    Forward,
    Park,
    Resume,
    Answer,
    LeaveGate,
    Wait,
    Reload,
    EndSession,
}

pub(super) struct Simulation {
    pub(super) state: State,
    settings: Settings,
    now: Instant,
    counter: usize,
    /// The numbers of all that has begun and not yet ended.
    open: BTreeSet<u64>,
    /// Everything is kept after its end, so that events also come late.
    sessions: Vec<SessionId>,
    calls: Vec<CallId>,
    samplings: Vec<SamplingId>,
    questions: Vec<QuestionId>,
    server_requests: Vec<(SessionId, String)>,
    tokens: Vec<(String, bool)>,
    /// The guards that the driver would hold.
    call_streams: Vec<CallId>,
    get_streams: Vec<SessionId>,
    allowed_in_all: usize,
    allowed_by_call: BTreeMap<CallId, usize>,
}

impl Settings {
    fn load(self) -> (Arc<Server>, Config) {
        let endpoint = if self.is_child { "command: x" } else { "url: 'http://a/mcp'" };
        let direct = if self.has_direct_door { ", direct: {token: a-token-of-some-length}" } else { "" };
        let text = format!(
            "servers: {{s: {{{endpoint}{direct}, sampling: auto, maxPerCall: {MAX_PER_CALL}, timeout: 20s}}}}\n\
             models: {{echo: {{provider: echo}}}}\n\
             limits: {{openCalls: 8, sessions: 3, processes: 3, idle: 60s}}"
        );
        let config = Config::parse(&text, None, &Flags::default()).unwrap();
        (config.servers["s"].clone(), config)
    }
}

/// The newest few are the likeliest to be still open.
fn recent<T: Clone>(all: &[T], which: usize) -> Option<T> {
    all.iter().rev().nth(which % all.len().clamp(1, 5)).cloned()
}

fn request(method: Method, era: Era) -> AgentRequest {
    let params = match era {
        Era::Legacy => format!(r#"{{"name":"work","task":{{}},"capabilities":{CAPABILITIES}}}"#),
        Era::Modern => {
            format!(r#"{{"name":"work","_meta":{{"{}":{CAPABILITIES}}}}}"#, crate::mcp::meta::CAPABILITIES)
        }
    };
    let frame = build::request("1", method, &params);
    AgentRequest { as_sent: frame.clone(), frame, headers: Arc::default(), era }
}

fn task_report(id: &str, status: &str, key: usize) -> Frame {
    let inputs = format!(r#"{{"{key}":{{"method":"sampling/createMessage"}}}}"#);
    let task = format!(r#""taskId":"{id}","status":"{status}""#);
    build::result(
        "1",
        &format!(r#"{{"resultType":"task",{task},"task":{{{task}}},"inputRequests":{inputs}}}"#),
    )
}

impl Simulation {
    pub(super) fn new(settings: Settings) -> Self {
        let (server, config) = settings.load();
        Self {
            state: State::new(
                server,
                config.limits,
                Front::Http,
                Capacity::new(config.limits.memory.0).open_account(),
            ),
            settings,
            now: Instant::now(),
            counter: 0,
            open: BTreeSet::new(),
            sessions: Vec::new(),
            calls: Vec::new(),
            samplings: Vec::new(),
            questions: Vec::new(),
            server_requests: Vec::new(),
            tokens: Vec::new(),
            call_streams: Vec::new(),
            get_streams: Vec::new(),
            allowed_in_all: 0,
            allowed_by_call: BTreeMap::new(),
        }
    }

    pub(super) fn step(&mut self, step: Step, which: usize, how: usize) {
        self.counter += 1;
        self.try_step(step, which, how);
        self.carry_out_actions();
    }

    pub(super) fn carry_out_actions(&mut self) {
        while let Some(action) = self.state.next_action() {
            let (Action::SessionEnded(SessionId(number), _)
            | Action::CallEnded(CallId(number))
            | Action::SamplingEnded(SamplingId(number))
            | Action::QuestionEnded(QuestionId(number), _)) = action
            else {
                continue;
            };
            assert!(self.open.remove(&number), "{number} ended twice, or never began");
        }
    }

    pub(super) fn assert_all_ended(&self) {
        assert_eq!(self.open, BTreeSet::new());
    }

    /// The agent drops its streams, and is never heard from again.
    pub(super) fn vanish(&mut self) {
        self.call_streams.drain(..).for_each(|call| self.state.detach(call, self.now));
        self.get_streams.drain(..).for_each(|session| self.state.close_get_stream(session));
        for _ in 0..3 {
            self.wait(61);
        }
        self.carry_out_actions();
        assert_eq!(self.open, self.state.find_session(None).into_iter().map(|session| session.0).collect());
    }

    /// `None` if there is nothing for the step to apply to.
    fn try_step(&mut self, step: Step, which: usize, how: usize) -> Option<()> {
        let (session, call) = (recent(&self.sessions, which), recent(&self.calls, which));
        match step {
            Step::Handshake => self.open_session(StatusCode::OK)?,
            Step::StaleSession => self.open_session(StatusCode::BAD_REQUEST)?,
            Step::Call => {
                self.open_call(session.filter(|_| !how.is_multiple_of(3)), !how.is_multiple_of(4))?
            }
            Step::Respond if how.is_multiple_of(2) => self.state.finish_call(call?),
            Step::Respond => {
                self.state.server_finished(call.filter(|call| self.state.task_context(*call).is_none())?)
            }
            Step::BecomeTask => {
                let call = self.take_stream(which)?;
                self.state.note_task_response(
                    call,
                    &task_report(&(how % 6).to_string(), "working", 0),
                    true,
                    self.now,
                );
                self.state.finish_call(call);
                self.state.detach(call, self.now);
            }
            Step::HangUp => {
                let call = self.take_stream(which)?;
                self.state.detach(call, self.now);
            }
            Step::Cancel => self.state.end_call(call?),
            Step::GetStream if how.is_multiple_of(3) => self.state.close_get_stream(self.get_streams.pop()?),
            Step::GetStream => self.state.open_get_stream(*self.get_streams.push_mut(session?)),
            Step::Sample => self.sample(call?, how.is_multiple_of(3))?,
            Step::SampleDirectly => {
                let ticket = self
                    .settings
                    .has_direct_door
                    .then(|| self.state.count_direct(None, ModelKind::Completion))?;
                self.count(&ticket, None);
            }
            Step::ReportTask => self.report_task(call?, how)?,
            Step::RefuseTask => drop(self.state.refuse_task(call?, Refusal::new(Reason::Denied, "no"))),
            Step::ServerCancels => {
                let (session, id) = recent(&self.server_requests, which)?;
                self.state.cancel_server_request(session, &build::cancelled(&id));
            }
            Step::Ask => {
                let kind = [AskKind::Envelope, AskKind::Envelope, AskKind::Form, AskKind::Sampling][how % 4];
                let asked = self.state.ask(recent(&self.samplings, which)?, kind, "{}".into());
                self.note_question(&asked);
            }
            Step::Forward => {
                let input = inputs::of(&task_report("", "", self.counter)).ok()?.pop()?;
                let asked = self.state.forward_input(call?, input);
                self.note_question(&asked);
            }
            Step::Park => self.park(which)?,
            Step::Resume => self.resume(which)?,
            Step::Answer => self.answer(recent(&self.questions, which)?)?,
            Step::LeaveGate if how.is_multiple_of(3) => {
                self.state.withdraw_question(recent(&self.questions, which)?)
            }
            Step::LeaveGate => self.state.end_sampling(recent(&self.samplings, which)?),
            Step::Wait => self.wait([1, 5, 25, 45][how % 4]),
            Step::Reload => {
                self.settings.has_direct_door ^= true;
                self.state.set_server(self.settings.load().0);
            }
            Step::EndSession => self.state.end_session(session?, Close::OwnSide),
        }
        Some(())
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.state.tick(self.now);
    }

    fn take_stream(&mut self, which: usize) -> Option<CallId> {
        let index = which.checked_rem(self.call_streams.len())?;
        Some(self.call_streams.remove(index))
    }

    fn open_session(&mut self, status: StatusCode) -> Option<()> {
        let session = self.state.open_session(Scope::Own, self.now).ok()?;
        self.open.insert(session.0);
        self.state.enter_session(session);
        self.state.name_session(session, &HeaderValue::from(self.counter % 50));
        self.state.note_status(session, status, &HeaderMap::new());
        if let Ok(call) = self.state.open_call(session, request(Method::Initialize, Era::Legacy)) {
            self.open.insert(call.0);
            self.state.note_response(call, &build::result("1", "{}"));
            self.state.finish_call(call);
        }
        self.state.leave_session(session);
        assert_eq!(self.state.sessions.contains_key(&session), status.is_success());
        self.sessions.extend(status.is_success().then_some(session));
        Some(())
    }

    /// A modern one, unless it has a `session`.
    fn open_call(&mut self, session: Option<SessionId>, can_park: bool) -> Option<()> {
        if session.is_none() && self.state.find_session(None).is_none() {
            self.open.insert(self.state.open_session(Scope::Shared, self.now).ok()?.0);
        }
        let era = if session.is_some() { Era::Legacy } else { Era::Modern };
        let session = session.or(self.state.find_session(None))?;
        self.state.enter_session(session);
        let call = self.state.open_call(session, request(Method::CallTool, era));
        self.state.leave_session(session);
        let call = call.ok()?;
        self.open.insert(call.0);
        self.calls.push(call);
        self.call_streams.push(call);
        can_park.then(|| self.state.allow_parking(call))
    }

    fn sample(&mut self, call: CallId, names_call: bool) -> Option<()> {
        let session = self.state.session_of(call).or(self.sessions.last().copied())?;
        let (id, owner) = (self.counter.to_string(), names_call.then_some(call));
        let owner = owner.filter(|call| self.state.session_of(*call).is_none_or(|own| own == session));
        let request = build::request(&id, Method::CreateMessage, "{}");
        let Handling::Sample(ticket) = self.state.handle_server_request(session, &request, owner, false)?
        else {
            panic!("a sampling request was not sent to the gate");
        };
        self.server_requests.push((session, id));
        self.count(&ticket, owner);
        Some(())
    }

    fn report_task(&mut self, call: CallId, how: usize) -> Option<()> {
        let (session, id) = (self.state.session_of(call)?, self.state.task_context(call)?.id);
        let report =
            task_report(&id, if how.is_multiple_of(7) { "completed" } else { "input_required" }, how % 4);
        let taken = self.state.report_task(session, &id, &report, &inputs::of(&report).ok()?)?.taken;
        for (_, handling) in taken {
            let Handling::Sample(ticket) = handling else {
                panic!("a sampling input was not sent to the gate")
            };
            self.count(&ticket, Some(call));
        }
        Some(())
    }

    fn count(&mut self, ticket: &Ticket, owner: Option<CallId>) {
        if ticket.quota != QuotaStatus::Within {
            return;
        }
        self.open.insert(ticket.id.0);
        self.samplings.push(ticket.id);
        self.allowed_in_all += 1;
        assert!(self.allowed_in_all <= self.calls.len() * MAX_PER_CALL);
        if let Some(owner) = owner {
            assert!(self.open.contains(&owner.0), "a call that has ended was given quota");
            let allowed = self.allowed_by_call.entry(owner).and_modify(|allowed| *allowed += 1).or_insert(1);
            assert!(*allowed <= MAX_PER_CALL);
        }
    }

    fn note_question(&mut self, asked: &Asked) {
        self.open.insert(asked.id.0);
        self.questions.push(asked.id);
    }

    /// The first of the agent's requests, from `which` on, that has a question.
    fn park(&mut self, which: usize) -> Option<()> {
        let count = self.call_streams.len();
        let (index, parked) = (0..count)
            .map(|offset| (which % count + offset) % count)
            .find_map(|index| Some((index, self.state.park(self.call_streams[index], self.now)?)))?;
        self.state.detach(self.call_streams.remove(index), self.now);
        self.tokens.push(match parked {
            Parked::Round { token, .. } => (token, false),
            Parked::Envelope { token, .. } => (token, true),
        });
        Some(())
    }

    fn resume(&mut self, which: usize) -> Option<()> {
        let ((token, is_envelope), request) =
            (recent(&self.tokens, which)?, request(Method::CallTool, Era::Modern));
        let mut resume = || match is_envelope {
            true => self.state.resume_envelope(&token, "{}", &request),
            false => self.state.resume_round(&token, &request),
        };
        let call = resume()?;
        assert_eq!(resume(), None, "a token worked twice");
        self.call_streams.push(call);
        Some(())
    }

    /// A question that was sent as a request, or that a task shows.
    fn answer(&mut self, id: QuestionId) -> Option<()> {
        let question = self.state.questions.get(&id)?;
        let key = json::quote(&question.key);
        match question.place {
            Place::Sent(session, _) => assert!(self.state.take_response(session, &build::result(&key, "{}"))),
            Place::Queued(call) if question.key.starts_with("sluice") => {
                let (session, task) = (self.state.session_of(call)?, self.state.task_context(call)?.id);
                let params = format!(r#"{{"taskId":"{task}","inputResponses":{{{key}:{{}}}}}}"#);
                let update = build::request("1", Method::UpdateTask, &params);
                assert!(self.state.take_task_responses(session, &update).is_none());
            }
            _ => return None,
        }
        assert!(!self.state.questions.contains_key(&id));
        Some(())
    }
}
