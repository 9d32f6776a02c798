//! Encrypts what must pass through an MCP server and come back unchanged.
//!
//! Thinking that no provider signs would otherwise let a server read what no reviewer saw, and write what no
//! approver did.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};

pub struct Seal(Option<LessSafeKey>);

impl Seal {
    /// Workers that have the same secret open each other's messages.
    pub fn new(secret: &[u8]) -> Self {
        let material = Salt::new(HKDF_SHA256, b"sluice thinking").extract(secret);
        Self(material.expand(&[], &CHACHA20_POLY1305).ok().map(|key| LessSafeKey::new(UnboundKey::from(key))))
    }

    pub(super) fn close(&self, mut message: Vec<u8>) -> Option<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        self.0
            .as_ref()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut message)
            .ok()?;
        message.extend(nonce);
        Some(message)
    }

    pub(super) fn open<'m>(&self, sealed: &'m mut [u8]) -> Option<&'m [u8]> {
        let (message, nonce) = sealed.split_last_chunk_mut()?;
        Some(
            self.0
                .as_ref()?
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), message)
                .ok()?,
        )
    }
}
