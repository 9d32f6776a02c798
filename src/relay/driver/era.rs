//! The newest era that a server is known to speak.

use http::StatusCode;
use parking_lot::Mutex;

use crate::mcp::{Era, Frame, Kind, Member, Method, code, translate};

#[derive(Default)]
pub(crate) struct KnownEra(Mutex<Option<Era>>);

impl KnownEra {
    pub(crate) fn get(&self) -> Option<Era> {
        *self.0.lock()
    }

    pub(crate) fn set(&self, era: Option<Era>) {
        *self.0.lock() = era;
    }

    /// Learns from the server's response to a modern request.
    pub(crate) fn note(&self, method: Method, status: StatusCode, response: &Frame) {
        if response.kind() == Kind::Result {
            let is_proof = match method {
                Method::Discover => !translate::lists_no_modern_version(response),
                _ => response.member(Member::ResultType).is_some(),
            };
            if is_proof {
                self.set(Some(Era::Modern));
            }
        } else if status == StatusCode::BAD_REQUEST && !code::is_modern(response.error_code()) {
            // It may have been replaced with an older release.
            self.0.lock().take_if(|era| *era == Era::Modern);
        }
    }
}
