//! The page's login. It is signed with the user's token, so every replica accepts it with no state,
//! and it ends when the token changes.
//!
//! It has two halves. Scripts cannot read the cookie, but a browser sends it to every port of the
//! host. The proof is kept where only the page's own origin can read it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::HeaderMap;
use http::header::COOKIE;
use jiff::Timestamp;
use ring::hmac;

pub(super) const PROOF: &str = "sluice-csrf";
const LIFE_SECONDS: i64 = 12 * 3600;

/// A token, kept so that every comparison takes constant time.
pub(super) struct Secret(hmac::Key);

impl Secret {
    pub(super) fn new(token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()))
    }

    pub(super) fn is(&self, token: &str) -> bool {
        self.has_signed("token", &Self::new(token).sign("token"))
    }

    fn sign(&self, text: &str) -> String {
        BASE64.encode(hmac::sign(&self.0, text.as_bytes()))
    }

    fn has_signed(&self, text: &str, signature: &str) -> bool {
        BASE64.decode(signature).is_ok_and(|tag| hmac::verify(&self.0, text.as_bytes(), &tag).is_ok())
    }
}

/// The value of `Set-Cookie`, and the proof.
pub(super) fn begin(secret: &Secret, cookie: &str, is_https: bool) -> (String, String) {
    let ends = Timestamp::now().as_second() + LIFE_SECONDS;
    let value = format!("{ends}.{}", secret.sign(&format!("cookie {ends}")));
    let secure = if is_https { "; Secure" } else { "" };
    (set_cookie(cookie, &value, LIFE_SECONDS) + secure, secret.sign(&format!("proof {ends}")))
}

pub(super) fn end(cookie: &str) -> String {
    set_cookie(cookie, "", 0)
}

/// With no `Path`, it goes to the API alone, under whatever prefix a proxy serves it.
fn set_cookie(name: &str, value: &str, seconds: i64) -> String {
    format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict")
}

pub(super) struct SessionCookie<'a> {
    ends: i64,
    signature: &'a str,
    proof: &'a str,
}

impl<'a> SessionCookie<'a> {
    pub(super) fn read(headers: &'a HeaderMap, cookie: &str) -> Option<Self> {
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let mut pairs = lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
        let (ends, signature) = pairs.find(|(name, _)| *name == cookie)?.1.split_once('.')?;
        let ends = ends.parse().ok().filter(|ends| *ends > Timestamp::now().as_second())?;
        Some(Self { ends, signature, proof: headers.get(PROOF)?.to_str().ok()? })
    }

    pub(super) fn is_signed_by(&self, secret: &Secret) -> bool {
        secret.has_signed(&format!("cookie {}", self.ends), self.signature)
            && secret.has_signed(&format!("proof {}", self.ends), self.proof)
    }
}
