//! A legacy server without sessions. The official SDKs then serve each HTTP request with a new instance, which
//! accepts the answer to a sampling request and has no way to pass it to the one that asked.
//!
//! Other such servers do receive their answers, and nothing in the protocol tells the two kinds apart. So the
//! answer is sent, and the call is ended if nothing follows.

use super::action::Action;
use super::ids::CallId;
use super::tables::State;
use crate::mcp::{Era, Frame, Kind};

/// Half the time after which a TypeScript server gives up by itself, with an error that explains nothing.
pub(crate) const MAX_SILENCE_SECONDS: u32 = 30;

impl State {
    /// Sluice is answering a request that came on this call's stream.
    pub(crate) fn note_answer(&mut self, id: CallId) {
        let is_doubtful = !self.is_child() && !self.receives_answers;
        let Some(call) = self.calls.get_mut(&id) else { return };
        if is_doubtful && call.request.era == Era::Legacy && self.shared_session == Some(call.session) {
            call.silence = Some(0);
        }
    }

    /// The server has sent this for the call.
    pub(super) fn note_sign_of_life(&mut self, id: CallId, message: &Frame) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.silence.is_some()) else { return };
        self.receives_answers |= message.kind() == Kind::Result;
        // After a request it is the server that waits.
        call.silence = (message.kind() == Kind::Notification).then_some(0);
    }

    /// A second has passed.
    pub(super) fn count_silence(&mut self, id: CallId) {
        let call = self.calls.get_mut(&id).filter(|call| call.samplings.is_empty());
        let Some(seconds) = call.and_then(|call| call.silence.as_mut()) else { return };
        *seconds += 1;
        if *seconds > MAX_SILENCE_SECONDS {
            self.actions.push_back(Action::AnswerLost(id));
            self.end_call(id);
        }
    }
}
