//! A client's proof of who it is by a signed JWT, in place of a secret (RFC 7523, `private_key_jwt`).

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

pub(super) const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFE_SECONDS: i64 = 300;

pub(super) struct SigningKey {
    pair: KeyPair,
    id: Option<String>,
}

enum KeyPair {
    Ecdsa(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    pub(super) fn new(pem: &str, id: Option<String>) -> anyhow::Result<Self> {
        // The parser's own error might quote a line of the key.
        let pair = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => {
                RsaKeyPair::from_der(key.secret_pkcs1_der()).map(KeyPair::Rsa).ok()
            }
            Ok(PrivateKeyDer::Pkcs8(key)) => {
                let der = key.secret_pkcs8_der();
                let ecdsa =
                    EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &SystemRandom::new());
                ecdsa.map(KeyPair::Ecdsa).or_else(|_| RsaKeyPair::from_pkcs8(der).map(KeyPair::Rsa)).ok()
            }
            _ => None,
        };
        let wanted = "oauth.privateKey must be a P-256 key, or an RSA key of 2,048 to 4,096 bits, as PKCS #8 PEM with no passphrase";
        Ok(Self { pair: pair.context(wanted)?, id })
    }

    /// Its audience is the issuer and not the token endpoint, which another issuer's metadata could name too.
    pub(super) fn assertion(&self, client_id: &str, issuer: &str) -> anyhow::Result<String> {
        let algorithm = if matches!(self.pair, KeyPair::Ecdsa(_)) { "ES256" } else { "RS256" };
        let mut header = json!({"alg": algorithm, "typ": "JWT"});
        if let Some(id) = &self.id {
            header["kid"] = id.as_str().into();
        }
        let (now, id) = (Timestamp::now().as_second(), format!("{:032x}", rand::random::<u128>()));
        let claims = json!({"iss": client_id, "sub": client_id, "aud": issuer, "jti": id, "iat": now, "exp": now + LIFE_SECONDS});
        let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
        let message = format!("{}.{}", encode(header), encode(claims));
        let signature = self.sign(message.as_bytes()).context("`oauth.privateKey` cannot sign")?;
        Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        match &self.pair {
            KeyPair::Ecdsa(pair) => Some(pair.sign(&SystemRandom::new(), message).ok()?.as_ref().into()),
            KeyPair::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).ok()?;
                Some(signature)
            }
        }
    }
}
