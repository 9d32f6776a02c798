//! The JWTs in which NATS asks about a client, and is answered.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use nkeys::{KeyPair, KeyPairType};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::protocol::rights::Rights;

const HEADER: &str = r#"{"typ":"JWT","alg":"ed25519-nkey"}"#;
const SHORTEST_SEED: usize = 32;

/// The key that the server's `auth_callout.issuer` names.
pub struct Issuer(KeyPair);

pub(super) struct AuthorizedUser<'a> {
    pub(super) name: String,
    pub(super) account: &'a str,
    pub(super) rights: Rights,
    pub(super) lease: Duration,
}

impl Issuer {
    /// From any random text, because Helm can make that and cannot make an NKey.
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("{} cannot be read", path.display()))?;
        let text = text.trim_ascii();
        ensure!(
            text.len() >= SHORTEST_SEED,
            "{} needs {SHORTEST_SEED} or more random characters",
            path.display()
        );
        Ok(Self(KeyPair::new_from_raw(KeyPairType::Account, digest(&SHA256, text).as_ref().try_into()?)?))
    }

    pub fn public_key(&self) -> String {
        self.0.public_key()
    }

    /// Without a user, a refusal. Its cause stays in the keeper's log.
    pub(super) fn respond(
        &self,
        request: &AuthRequest,
        user: Option<AuthorizedUser<'_>>,
    ) -> anyhow::Result<String> {
        let RequestClaims { user_nkey, server_id, .. } = &request.nats;
        let mut response = json!({"type": "authorization_response", "version": 2});
        match user {
            Some(AuthorizedUser { name, account, rights, lease }) => {
                let Rights { publish, subscribe } = rights;
                let permissions = json!({"type": "user", "version": 2, "pub": publish, "sub": subscribe, "subs": -1, "data": -1, "payload": -1});
                let ends = Timestamp::now().checked_add(lease)?.as_second() + 1;
                let claims =
                    json!({"sub": user_nkey, "aud": account, "name": name, "exp": ends, "nats": permissions});
                response["jwt"] = self.sign(claims)?.into();
            }
            None => response["error"] = "refused by Sluice's keeper".into(),
        }
        self.sign(json!({"sub": user_nkey, "aud": server_id.id, "nats": response}))
    }

    fn sign(&self, mut claims: Value) -> anyhow::Result<String> {
        claims["iss"] = self.public_key().into();
        claims["iat"] = Timestamp::now().as_second().into();
        let signed = [HEADER, &claims.to_string()].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.0.sign(signed.as_bytes())?)))
    }
}

/// A client that wants to connect. It has no `Debug`, since it holds a token.
#[derive(Deserialize)]
pub(super) struct AuthRequest {
    nats: RequestClaims,
}

#[derive(Deserialize)]
struct RequestClaims {
    server_id: Server,
    /// Made for this one attempt, so that a response cannot be replayed.
    user_nkey: String,
    client_info: ClientInfo,
    connect_opts: ConnectOptions,
}

#[derive(Deserialize)]
struct Server {
    id: String,
}

#[derive(Deserialize)]
struct ClientInfo {
    host: Option<String>,
}

#[derive(Deserialize)]
struct ConnectOptions {
    auth_token: Option<String>,
}

impl AuthRequest {
    /// The signature is not checked: a server signs with a key that it made at start-up, and that
    /// only the request itself names.
    pub(super) fn read(jwt: &[u8]) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split(|byte| *byte == b'.').nth(1)?).ok()?).ok()
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.nats.connect_opts.auth_token.as_deref()
    }

    pub(super) fn host(&self) -> Option<&str> {
        self.nats.client_info.host.as_deref()
    }
}
