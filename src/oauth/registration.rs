//! Who Sluice is to an authorization server: a registered client, a metadata document, or a new registration.

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::challenge::Scopes;
use super::discovery::{Metadata, lists};
use super::endpoints::post;
use super::resource::Resource;
use super::text;

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const NONE: &str = "none";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Client {
    pub(super) id: String,
    pub(super) secret: Option<String>,
    /// Else it goes in a Basic header.
    pub(super) secret_in_body: bool,
}

impl Client {
    pub(super) fn new(id: String, secret: Option<String>, metadata: &Metadata) -> Self {
        let methods = &metadata.token_endpoint_auth_methods_supported;
        Self { id, secret, secret_in_body: lists(methods, POST) && !lists(methods, BASIC) }
    }
}

/// In the specification's order. A client that is registered here serves one login, whose port it names.
pub(super) async fn client_for_login(
    resource: &Resource,
    metadata: &Metadata,
    redirect_uri: &str,
    scopes: &Scopes,
) -> anyhow::Result<Client> {
    if let Some((id, secret)) = resource.settings.resolve_client()? {
        resource.check_issuer(&id, &metadata.issuer, None)?;
        return Ok(Client::new(id, secret, metadata));
    }
    let takes_documents = metadata.client_id_metadata_document_supported == Some(true);
    if let Some(url) = resource.settings.resolve_client_metadata_url()?.filter(|_| takes_documents) {
        return Ok(Client::new(url, None, metadata));
    }
    let registered = register(resource, metadata, redirect_uri, scopes).await;
    let other_way = if takes_documents { ", or set `oauth.clientMetadataUrl`" } else { "" };
    registered.map_err(|error| {
        anyhow::anyhow!(
            "{error:#}\nRegister a client there yourself and set the server's `oauth.clientId`{other_way}."
        )
    })
}

/// RFC 7591.
async fn register(
    resource: &Resource,
    metadata: &Metadata,
    redirect_uri: &str,
    scopes: &Scopes,
) -> anyhow::Result<Client> {
    let endpoint = metadata.registration_endpoint.as_ref();
    let endpoint = endpoint.context("the authorization server lets no client register itself")?.parse()?;
    let methods = &metadata.token_endpoint_auth_methods_supported;
    let method = [NONE, BASIC, POST].into_iter().find(|method| lists(methods, method)).unwrap_or(BASIC);
    let grants = &metadata.grant_types_supported;
    let refresh = (grants.is_none() || lists(grants, "refresh_token")).then_some("refresh_token");
    let mut request = json!({
        "client_name": "Sluice",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": (["authorization_code"].into_iter().chain(refresh).collect::<Vec<_>>()),
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    if !scopes.is_empty() {
        request["scope"] = scopes.to_string().into();
    }
    let response = resource.endpoints.send(&endpoint, post(&request)).await?;
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let member = |name: &str| body[name].as_str().filter(|value| !value.is_empty());
    if !response.status().is_success() {
        let error = member("error").map(|code| text::error(code, member("error_description"), &[]));
        bail!(
            "the authorization server refused to register Sluice: {}",
            error.unwrap_or_else(|| format!("HTTP {}", response.status()))
        );
    }
    let method = member("token_endpoint_auth_method").unwrap_or(method);
    ensure!([NONE, BASIC, POST].contains(&method), "the authorization server wants {}", text::quoted(method));
    let id = member("client_id").context("the authorization server's registration has no `client_id`")?;
    // Some servers give a secret to a client that asked for none, and then want it.
    let client = Client::new(id.into(), member("client_secret").map(String::from), metadata);
    Ok(Client { secret_in_body: method != BASIC, ..client })
}
