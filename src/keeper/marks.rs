//! Signs the marks that the keeper hands out. The key must outlive both the store and the keeper, so it
//! comes from the keeper's login to the broker.

use std::num::NonZero;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{hmac, pbkdf2};

use crate::config::Config;
use crate::protocol::StoreMark;

/// So that a mark is of little use for guessing a password.
const ROUNDS: NonZero<u32> = NonZero::<u32>::MIN.saturating_add(99_999);

pub(super) struct Signer(hmac::Key);

impl Signer {
    pub(super) fn new(config: &Config) -> Self {
        let (secret, mut key) = (config.nats.as_ref().map_or_default(|nats| nats.login_secret()), [0; 32]);
        if !secret.is_empty() {
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, b"sluice store mark", &secret, &mut key);
        }
        Self(hmac::Key::new(hmac::HMAC_SHA256, &key))
    }

    pub(super) fn mark(&self, store: &str, entry: u64) -> StoreMark {
        let signature = STANDARD.encode(hmac::sign(&self.0, signed(store, entry).as_bytes()));
        StoreMark { store: store.into(), entry, signature }
    }

    pub(super) fn has_signed(&self, mark: &StoreMark) -> bool {
        let verify =
            |tag: Vec<u8>| hmac::verify(&self.0, signed(&mark.store, mark.entry).as_bytes(), &tag).is_ok();
        STANDARD.decode(&mark.signature).is_ok_and(verify)
    }
}

fn signed(store: &str, entry: u64) -> String {
    format!("{entry} {store}")
}
