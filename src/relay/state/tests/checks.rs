//! What must hold of the tables, whatever has happened.

use crate::relay::state::records::{Asker, Place, Pool, Scope};
use crate::relay::state::tables::State;

pub(super) fn after_each_event(state: &State) {
    assert!(state.calls.len() <= state.limits.open_calls as usize);
    let own_sessions = state.sessions.values().filter(|session| session.scope == Scope::Own);
    assert!(own_sessions.count() <= state.limits.sessions as usize);
    records_agree(state);
    each_sampling_request_has_a_running_call(state);
    no_question_waits_while_a_call_could_show_it(state);
}

fn records_agree(state: &State) {
    let sessions = || state.sessions.values();
    assert_eq!(sessions().map(|session| session.calls.len()).sum::<usize>(), state.calls.len());
    assert_eq!(sessions().filter(|session| session.name.is_some()).count(), state.session_names.len());
    assert_eq!(state.calls.values().filter(|call| call.parking.is_some()).count(), state.parked.len());
    for task in sessions().flat_map(|session| session.tasks.values()) {
        assert!(state.calls.contains_key(&task.call) || task.refusal.is_some());
    }
    for (id, question) in &state.questions {
        if let Asker::Gate(sampling, _) = question.asker {
            assert!(state.samplings[&sampling].questions.contains(id));
        }
        assert!(match question.place {
            Place::Unassigned => state.unassigned.contains(id),
            Place::Queued(call) | Place::Shown(call) => state.calls[&call].questions.contains(id),
            Place::Sent(session, _) => state.sessions[&session].sent_questions[&question.key] == *id,
        });
    }
    let placed = state
        .calls
        .values()
        .map(|call| call.questions.len())
        .chain(sessions().map(|session| session.sent_questions.len()));
    assert_eq!(placed.sum::<usize>() + state.unassigned.len(), state.questions.len());
}

fn each_sampling_request_has_a_running_call(state: &State) {
    for (id, sampling) in &state.samplings {
        let has_own_pool = sampling.session.is_some_and(|session| state.sessions[&session].pool.is_some());
        let mut running = state.calls.iter().filter(|(call, record)| record.is_running && call.0 < id.0);
        assert!(running.any(|(call, record)| match sampling.owner {
            Some(owner) => *call == owner,
            None => !has_own_pool || Some(record.session) == sampling.session,
        }));
    }
}

/// A question that no one call owns must not be stuck behind a parked one.
fn no_question_waits_while_a_call_could_show_it(state: &State) {
    for (id, question) in &state.questions {
        let Asker::Gate(sampling_id, _) = question.asker else { continue };
        let sampling = &state.samplings[&sampling_id];
        if sampling.owner.is_some() {
            continue;
        }
        if let Place::Queued(call) = question.place {
            assert!(state.calls[&call].has_stream() || state.calls[&call].task.is_some());
        }
        if question.is_envelope() && state.unassigned.contains(id) {
            let mut older =
                state.calls.iter().filter(|(call, _)| call.0 < sampling_id.0).map(|(_, call)| call);
            assert!(!older.any(|call| {
                sampling.session.is_none_or(|session| session == call.session)
                    && call.can_park
                    && call.has_stream()
                    && call.questions.is_empty()
            }));
        }
    }
}

pub(super) fn holds_only_the_shared_session(state: &State) {
    assert!(state.calls.is_empty() && state.parked.is_empty() && state.session_names.is_empty());
    assert!(state.samplings.is_empty() && state.questions.is_empty() && state.unassigned.is_empty());
    assert!(state.server_pool == Pool::default());
    for session in state.sessions.values() {
        assert_eq!(session.scope, Scope::Shared);
        assert!(session.tasks.is_empty() && session.samplings.is_empty());
        assert!(session.pool.as_ref().is_none_or(|pool| *pool == Pool::default()));
    }
}

pub(super) fn is_empty(state: &State) {
    holds_only_the_shared_session(state);
    assert!(state.sessions.is_empty() && state.shared_session.is_none());
    assert_eq!(state.memory.used(), 0);
}
