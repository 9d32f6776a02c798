//! Bedrock, Vertex and Azure, with their token services, all on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::script::*;
use crate::harness::internet::Internet;
use crate::harness::messages::*;
use crate::harness::provider::{Call, Provider, Sent};
use crate::harness::stage::Stage;
use crate::harness::{assert_has, assert_lacks, eventually};

const BEDROCK: &str = "provider: bedrock, region: eu-west-1, model: eu.anthropic.claude-haiku-5-5";
const VERTEX: &str = "provider: vertex, project: p, model: gemini-3.8-flash";
const AZURE: &str = "provider: azure, model: ours, baseUrl: 'https://ours.openai.azure.com'";

pub(crate) struct Cloud {
    stage: Stage,
    provider: Provider,
    _internet: Internet,
}

impl Cloud {
    /// `{mock}` in a variable stands for the provider's own address. `files` are in the proxy's folder.
    pub(crate) async fn start(
        provider: Provider,
        model: &str,
        variables: &[(&str, &str)],
        files: &[(&str, &str)],
    ) -> Self {
        let internet = Internet::in_front_of(&provider).await;
        let mock = provider.url.trim_start_matches("http://").trim_end_matches("/v1");
        let stage =
            Stage::prepared("sampling: auto", &format!("models: {{m: {{{model}}}}}"), |config, command| {
                files.iter().for_each(|(name, text)| drop(config.write(name, text)));
                internet
                    .connect(command)
                    .envs(variables.iter().map(|(name, value)| (name, value.replace("{mock}", mock))));
            })
            .await;
        Self { stage, provider, _internet: internet }
    }

    /// Returns what the model was sent.
    pub(crate) async fn ask(&mut self) -> Sent {
        assert_answered(&self.stage.sampled(prompt("hello")).await, "Paris");
        self.provider.sent().into_iter().rfind(|sent| sent.has("hello")).unwrap()
    }

    fn token_requests(&self) -> Vec<Sent> {
        self.provider.sent().into_iter().filter(|sent| !sent.has("hello")).collect()
    }

    /// The first token is about to expire, and the second lasts. Returns the first request for a token.
    async fn assert_refreshes(mut self) -> Sent {
        assert_eq!(self.token_requests().len(), 0, "nothing is fetched before it is needed");
        eventually("the second token", async || {
            let sent = self.ask().await;
            assert_has(sent.header("authorization"), "token-");
            sent.header("authorization").contains("token-2")
        })
        .await;
        self.ask().await;
        assert_eq!(self.token_requests().len(), 2);
        assert_lacks(self.stage.sluice.process.output(), "token-");
        self.token_requests().remove(0)
    }
}

/// Answers prompts, and gives tokens as `issue` writes them from a name and a life in seconds.
async fn issuing(issue: fn(&str, i64) -> String) -> Provider {
    let issued = AtomicUsize::new(0);
    Provider::with(move |call: Call| match call.sent.has("hello") {
        true => say(call, "Paris"),
        false => {
            let number = issued.fetch_add(1, Ordering::Relaxed) + 1;
            let token = issue(&format!("token-{number}"), if number == 1 { 9 } else { 3600 });
            call.respond_with(([("content-type", "application/json"), ("metadata-flavor", "Google")], token));
        }
    })
    .await
}

fn oauth(token: &str, seconds: i64) -> String {
    let kind = "urn:ietf:params:oauth:token-type:access_token";
    json!({"access_token": token, "expires_in": seconds, "ext_expires_in": seconds, "token_type": "Bearer", "issued_token_type": kind}).to_string()
}

/// A request of each cloud in each of its formats.
pub(crate) async fn requests_with_keys() -> Vec<Sent> {
    let mut all = Vec::new();
    let (bedrock, vertex) = (
        "bedrock-runtime.eu-west-1.amazonaws.com",
        "aiplatform.googleapis.com/v1/projects/p/locations/global",
    );
    for (model, name, url, header) in [
        (
            BEDROCK,
            "anthropic.claude-v1:0",
            format!("{bedrock}/model/anthropic.claude-v1:0/invoke"),
            "authorization",
        ),
        (BEDROCK, "openai.gpt-oss", format!("{bedrock}/openai/v1/chat/completions"), "authorization"),
        (
            VERTEX,
            "gemini",
            format!("{vertex}/publishers/google/models/gemini:generateContent"),
            "x-goog-api-key",
        ),
        (
            VERTEX,
            "claude",
            format!("{vertex}/publishers/anthropic/models/claude:rawPredict"),
            "x-goog-api-key",
        ),
        (AZURE, "gpt", "ours.openai.azure.com/openai/v1/responses".into(), "api-key"),
        (AZURE, "claude", "ours.openai.azure.com/anthropic/v1/messages".into(), "x-api-key"),
    ] {
        let keys: Vec<_> = model.split(", ").filter(|key| !key.starts_with("model:")).collect();
        let key = if model == VERTEX { ", apiKey: key" } else { "" };
        let variables = [("AWS_BEARER_TOKEN_BEDROCK", "key"), ("AZURE_OPENAI_API_KEY", "key")];
        let model = format!("{}, model: '{name}'{key}", keys.join(", "));
        let sent = Cloud::start(issuing(oauth).await, &model, &variables, &[]).await.ask().await;
        assert_eq!(
            (
                format!("{}{}", sent.header("host"), sent.path),
                sent.header(header).trim_start_matches("Bearer ")
            ),
            (url, "key")
        );
        all.push(sent);
    }
    all
}

#[tokio::test]
async fn each_cloud_takes_a_key_and_has_claude_in_its_own_way() {
    let sent = requests_with_keys().await;
    for (sent, version) in [(&sent[0], "bedrock-2023-05-31"), (&sent[3], "vertex-2023-10-16")] {
        assert_eq!(
            (&sent.body["anthropic_version"], sent.body.get("model"), sent.body.get("stream")),
            (&json!(version), None, None)
        );
    }
}

#[tokio::test]
async fn bedrock_assumes_the_service_accounts_role_and_refreshes_it() {
    let sts = issuing(|key, seconds| {
        let expires = Timestamp::now() + seconds.seconds();
        format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>{key}</AccessKeyId>\
             <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{expires}</Expiration></Credentials>\
             </AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        )
    });
    let variables = [
        ("AWS_ROLE_ARN", "arn:aws:iam::1:role/r"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "jwt"),
        ("AWS_ENDPOINT_URL_STS", "http://{mock}"),
    ];
    let asked =
        Cloud::start(sts.await, BEDROCK, &variables, &[("jwt", "projected")]).await.assert_refreshes().await;
    assert!(asked.has("WebIdentityToken=projected"));
}

#[tokio::test]
async fn bedrock_takes_a_pods_identity_from_its_agent() {
    let agent = issuing(|key, seconds| {
        let expires = Timestamp::now() + seconds.seconds();
        json!({"AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": expires}).to_string()
    });
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://{mock}/pod"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "jwt"),
    ];
    let asked = Cloud::start(agent.await, BEDROCK, &variables, &[("jwt", "projected")])
        .await
        .assert_refreshes()
        .await;
    assert_eq!(asked.header("authorization"), "projected");
}

#[tokio::test]
async fn vertex_takes_a_token_from_the_node_or_by_federation_and_refreshes_it() {
    let asked = Cloud::start(issuing(oauth).await, VERTEX, &[("GCE_METADATA_HOST", "{mock}")], &[])
        .await
        .assert_refreshes()
        .await;
    assert_has(&asked.path, "service-accounts/default/token");

    let federation = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": "jwt"},
    })
    .to_string();
    let files = [("federation.json", federation.as_str()), ("jwt", "projected")];
    let cloud = Cloud::start(
        issuing(oauth).await,
        VERTEX,
        &[("GOOGLE_APPLICATION_CREDENTIALS", "federation.json")],
        &files,
    );
    let asked = cloud.await.assert_refreshes().await;
    assert!(asked.has("subject_token=projected") && asked.has("cloud-platform"));
}

#[tokio::test]
async fn azure_takes_a_token_for_a_workload_or_a_secret_and_refreshes_it() {
    for (variable, value, shown) in [
        ("AZURE_FEDERATED_TOKEN_FILE", "jwt", "client_assertion=projected"),
        ("AZURE_CLIENT_SECRET", "s", "client_secret=s"),
    ] {
        let variables = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "client"), (variable, value)];
        let asked = Cloud::start(issuing(oauth).await, AZURE, &variables, &[("jwt", "projected")])
            .await
            .assert_refreshes()
            .await;
        assert_eq!(
            (asked.header("host"), asked.path.as_str()),
            ("login.microsoftonline.com", "/tenant/oauth2/v2.0/token")
        );
        assert!(asked.has(shown) && asked.has("cognitiveservices.azure.com"));
    }
}

#[tokio::test]
async fn a_token_service_that_refuses_costs_nothing_and_is_not_quoted() {
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://{mock}/pod"),
        ("GCE_METADATA_HOST", "{mock}"),
        ("IDENTITY_ENDPOINT", "http://{mock}/identity"),
    ];
    for (model, advice) in [(BEDROCK, "AWS gave no"), (VERTEX, "Google gave no"), (AZURE, "Entra ID gave no")]
    {
        let refusing = Provider::with(|call| {
            call.respond(403, json!({"error": "quoted-secret", "Message": "quoted-secret"}))
        });
        let Cloud { mut stage, provider, _internet } =
            Cloud::start(refusing.await, model, &variables, &[]).await;
        assert_has(stage.sampled(prompt("hello")).await, "not set up correctly");
        assert_has(stage.sluice.process.line_with("the provider failed").await, advice);
        assert_lacks(stage.sluice.process.output(), "quoted-secret");
        assert!(!provider.sent().is_empty() && provider.sent().iter().all(|sent| !sent.has("hello")));
        assert_eq!(stage.config.rows(1).await[0]["inputTokens"], json!(null));
    }
}
