//! The cookies of one session, by which a load balancer keeps it with one server.

use cookie::Cookie;
use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};
use indexmap::IndexMap;
use jiff::Timestamp;

/// What servers commonly take in one header. Past it, the oldest cookie goes.
const MAX_BYTES: usize = 8 << 10;

/// All of a session's requests go to one URL, so no cookie's domain or path has to be matched.
#[derive(Default)]
pub(super) struct Cookies(IndexMap<String, String>);

impl Cookies {
    /// Takes a reply's `Set-Cookie` headers.
    pub(super) fn keep(&mut self, headers: &HeaderMap) {
        let texts = headers.get_all(SET_COOKIE).iter().filter_map(|value| value.to_str().ok());
        for cookie in texts.filter(|text| text.len() <= MAX_BYTES).filter_map(|text| Cookie::parse(text).ok())
        {
            self.0.shift_remove(cookie.name());
            if !is_deleted(&cookie) {
                self.0.insert(cookie.name().into(), cookie.stripped().to_string());
            }
            while self.0.values().map(String::len).sum::<usize>() > MAX_BYTES {
                self.0.shift_remove_index(0);
            }
        }
    }

    pub(super) fn header(&self) -> Option<HeaderValue> {
        let pairs: Vec<_> = self.0.values().map(String::as_str).collect();
        (!pairs.is_empty()).then(|| pairs.join("; ").parse().ok())?
    }
}

/// Any other lasts as long as its session, which would be lost without it.
fn is_deleted(cookie: &Cookie<'_>) -> bool {
    let has_expired = || {
        cookie.expires_datetime().is_some_and(|time| time.unix_timestamp() <= Timestamp::now().as_second())
    };
    cookie.max_age().map_or_else(has_expired, |age| !age.is_positive())
}
