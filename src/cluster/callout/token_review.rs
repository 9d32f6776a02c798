//! Asks Kubernetes whose a token is.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::config::{Callout, identity};
use crate::domain::Name;
use crate::limits::Account;
use crate::net::body::{read_body, root_cause};
use crate::net::client::{self, Client};
use crate::net::token_file::TokenFile;

/// Within the 5 s for which the chart's NATS waits.
const TIMEOUT: Duration = Duration::from_secs(4);
const LARGEST_REPLY: usize = 64 << 10;

pub(super) struct TokenReviewer {
    client: Client,
    url: Url,
    token_file: TokenFile,
    audience: String,
}

#[derive(Deserialize)]
struct Review {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    authenticated: bool,
    audiences: Vec<String>,
    user: User,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

impl TokenReviewer {
    pub(super) fn new(settings: &Callout) -> anyhow::Result<Self> {
        let server = settings.api_server.resolve_url().context("apiServer")?;
        ensure!(server.scheme() == "https", "apiServer must start with https://, since it is sent tokens");
        Ok(Self {
            client: client::for_url(&server, Some(&settings.ca_file))?,
            url: server.join("apis/authentication.k8s.io/v1/tokenreviews")?,
            token_file: TokenFile::new(settings.token_file.clone()),
            audience: settings.audience.clone(),
        })
    }

    /// The namespace and the agent.
    pub(super) async fn identify(&self, token: &str) -> anyhow::Result<(Name, Name)> {
        let status = tokio::time::timeout(TIMEOUT, self.review(token)).await;
        let status = status.context("the API server did not answer in time")??;
        // An authenticator that knows nothing of audiences accepts a token, and names none.
        ensure!(
            status.authenticated && status.audiences.contains(&self.audience),
            "Kubernetes does not accept its token for the audience `{}`",
            self.audience
        );
        let account = status.user.username.strip_prefix("system:serviceaccount:");
        let (namespace, account) = account
            .and_then(|account| account.split_once(':'))
            .context("its token is no service account's")?;
        identity(namespace, account)
    }

    /// No error quotes the reply, which repeats the token.
    async fn review(&self, token: &str) -> anyhow::Result<Status> {
        let bearer = self.token_file.header().context("callout.tokenFile")?;
        let spec = json!({"token": token, "audiences": [self.audience]});
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
        let request = Request::post(self.url.as_str())
            .header(AUTHORIZATION, bearer)
            .header(CONTENT_TYPE, "application/json");
        let response = self.client.request(request.body(body.to_string().into())?).await;
        let response =
            response.map_err(|error| anyhow!("the API server cannot be reached: {}", root_cause(&error)))?;
        ensure!(
            response.status().is_success(),
            "the API server answered a TokenReview with {}",
            response.status()
        );
        let body = read_body(response.into_body(), LARGEST_REPLY, &Account::unlimited()).await.ok();
        match body.and_then(|body| serde_json::from_slice(&body).ok()) {
            Some(Review { status }) => Ok(status),
            None => bail!("the API server's TokenReview cannot be read"),
        }
    }
}
