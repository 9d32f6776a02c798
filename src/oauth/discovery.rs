//! Finds a server's authorization server (RFC 9728), and that one's endpoints (RFC 8414, OpenID Connect).

use anyhow::{Context, anyhow, bail, ensure};
use http::header::{ACCEPT, LOCATION};
use http::{HeaderValue, Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use url::Url;

use super::challenge::{Challenge, Scopes};
use super::endpoints::{Endpoints, is_secure, post};
use super::resource::is_same_issuer;
use super::text::quoted;

const MAX_REDIRECTS: usize = 3;

pub(super) struct Discovery {
    /// The `resource` parameter, as the server spells it.
    pub(super) resource: String,
    /// What the server suggests when its challenge names none.
    pub(super) scopes: Scopes,
    pub(super) metadata: Metadata,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

/// An authorization server's. Its issuer and each of its endpoints have been checked.
#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) registration_endpoint: Option<String>,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) scopes_supported: Option<Vec<String>>,
    pub(super) grant_types_supported: Option<Vec<String>>,
    pub(super) code_challenge_methods_supported: Option<Vec<String>>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) client_id_metadata_document_supported: Option<bool>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) fn lists(list: &Option<Vec<String>>, wanted: &str) -> bool {
    list.iter().flatten().any(|entry| entry == wanted)
}

/// Asks the server with no token, by a request that changes nothing and opens no session.
pub(super) async fn probe(endpoints: &Endpoints) -> anyhow::Result<Challenge> {
    check_server(endpoints)?;
    let mut url = endpoints.server.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = post(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}));
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let response = endpoints.head_of(&url, request).await?;
        match within_origin(&url, &response) {
            Some(moved) => url = moved,
            None => return Ok(Challenge::of(response.status(), response.headers()).unwrap_or_default()),
        }
    }
    bail!("the server redirects more than {MAX_REDIRECTS} times")
}

pub(super) async fn discover(endpoints: &Endpoints, metadata_url: Option<&str>) -> anyhow::Result<Discovery> {
    let server = &endpoints.server;
    check_server(endpoints)?;
    let Some(found) = resource_metadata(endpoints, metadata_url).await? else {
        // The revision of 2025-03-26 has no such document, and the server's origin is its issuer.
        let issuer = endpoints.issuer.clone().unwrap_or_else(|| server.origin().ascii_serialization());
        let metadata = issuer_metadata(endpoints, &issuer).await;
        let metadata = metadata.context("the server publishes no OAuth metadata, so it may not use OAuth")?;
        let resource = server[..url::Position::AfterPath].trim_end_matches('/').into();
        return Ok(Discovery { resource, scopes: Scopes::default(), metadata });
    };
    ensure!(
        covers(&found.resource, server),
        "the server's metadata is for another resource, {}",
        quoted(&found.resource)
    );
    let first = found.authorization_servers.first().context("the server names no authorization server")?;
    let issuer = match &endpoints.issuer {
        None => first,
        Some(own) => {
            found.authorization_servers.iter().find(|named| is_same_issuer(named, own)).with_context(
                || {
                    format!(
                        "the server names the authorization server {}, which is not `oauth.issuer`",
                        quoted(first)
                    )
                },
            )?
        }
    };
    let metadata = issuer_metadata(endpoints, issuer).await?;
    Ok(Discovery {
        scopes: found.scopes_supported.iter().flatten().collect(),
        resource: found.resource,
        metadata,
    })
}

/// Whoever can change a plain HTTP response could otherwise choose who gets the secret.
fn check_server(endpoints: &Endpoints) -> anyhow::Result<()> {
    ensure!(
        is_secure(&endpoints.server) || endpoints.issuer.is_some(),
        "the server's URL is not HTTPS; use its HTTPS URL or, on a network that you trust, set `oauth.issuer`"
    );
    Ok(())
}

async fn resource_metadata(
    endpoints: &Endpoints,
    named: Option<&str>,
) -> anyhow::Result<Option<ResourceMetadata>> {
    const WHAT: &str = "the server's metadata";
    let server = &endpoints.server;
    if let Some(named) = named {
        let own = Url::parse(named).ok().filter(|url| url.origin() == server.origin());
        let url = own.map_or_else(|| endpoints.check(WHAT, named), Ok)?;
        return first_document(endpoints, WHAT, vec![url]).await?.map(Some).map_err(anyhow::Error::msg);
    }
    let mut at_path = well_known(server, "oauth-protected-resource", server.path());
    at_path.set_query(server.query());
    let at_root = well_known(server, "oauth-protected-resource", "");
    Ok(first_document(endpoints, WHAT, vec![at_path, at_root]).await?.ok())
}

async fn issuer_metadata(endpoints: &Endpoints, issuer: &str) -> anyhow::Result<Metadata> {
    let url = endpoints.check("the authorization server", issuer)?;
    ensure!(url.query().is_none(), "the authorization server {} has a query", quoted(issuer));
    let mut appended = url.clone();
    appended.set_path(&format!("{}/.well-known/openid-configuration", url.path().trim_end_matches('/')));
    let inserted = |name| well_known(&url, name, url.path());
    let places = vec![inserted("oauth-authorization-server"), inserted("openid-configuration"), appended];
    let what = format!("the metadata of {}", quoted(issuer));
    let metadata: Metadata = first_document(endpoints, &what, places).await?.map_err(anyhow::Error::msg)?;
    ensure!(
        is_same_issuer(&metadata.issuer, issuer),
        "{what} is for another issuer, {}",
        quoted(&metadata.issuer)
    );
    let named = [
        ("the token endpoint", Some(&metadata.token_endpoint)),
        ("the authorization endpoint", metadata.authorization_endpoint.as_ref()),
        ("the registration endpoint", metadata.registration_endpoint.as_ref()),
        ("the revocation endpoint", metadata.revocation_endpoint.as_ref()),
    ];
    for (what, url) in named {
        url.map(|url| endpoints.check(what, url)).transpose()?;
    }
    Ok(metadata)
}

fn well_known(base: &Url, name: &str, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("/.well-known/{name}{}", path.trim_end_matches('/')));
    url.set_query(None);
    url
}

/// The inner error says that no place has a document. One that is there and is wrong ends the search.
async fn first_document<T: DeserializeOwned>(
    endpoints: &Endpoints,
    what: &str,
    mut places: Vec<Url>,
) -> anyhow::Result<Result<T, String>> {
    places.dedup();
    let mut absence = None;
    for url in places {
        match document(endpoints, url).await.with_context(|| format!("{what} cannot be read"))? {
            Ok(object) => {
                let invalid =
                    |error: serde_json::Error| anyhow!("{what} is not valid: {}", quoted(&error.to_string()));
                return T::deserialize(object).map(Ok).map_err(invalid);
            }
            Err(cause) => absence = absence.or(Some(cause)),
        }
    }
    Ok(Err(format!("{what} was not found: {}", absence.unwrap_or_default())))
}

async fn document(endpoints: &Endpoints, mut url: Url) -> anyhow::Result<Result<Map<String, Value>, String>> {
    for _ in 0..=MAX_REDIRECTS {
        let response = endpoints.send(&url, Request::default()).await?;
        if let Some(moved) = within_origin(&url, &response) {
            url = moved;
            continue;
        }
        return Ok(match response.status() {
            // Some sites answer every path with their front page.
            StatusCode::OK => {
                serde_json::from_slice(response.body()).map_err(|_| "it is not a JSON object".into())
            }
            status if status.is_redirection() => Err("it redirects to another origin".into()),
            status if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => {
                Err(format!("HTTP {status}"))
            }
            status => bail!("HTTP {status}"),
        });
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

fn within_origin<B>(url: &Url, response: &http::Response<B>) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    url.join(location.to_str().ok()?).ok().filter(|moved| moved.origin() == url.origin())
}

/// Whether a token for `resource` is one for `server`. As in the official clients, it may name a path above the server's.
fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        (resource.scheme(), resource.authority()) == (server.scheme(), server.authority())
            && folder(server).starts_with(&folder(&resource))
            && (resource.query().is_none() || resource.query() == server.query())
            && resource.fragment().is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_its_own_url_and_those_below_it() {
        let server = "https://mcp.invalid/teams/a?x=1".parse().unwrap();
        for resource in
            ["HTTPS://MCP.invalid:443", "https://mcp.invalid/teams/", "https://mcp.invalid/teams/a?x=1"]
        {
            assert!(covers(resource, &server), "{resource}");
        }
        for path in
            ["/team", "/teams/b", "/teams/a/b", "/teams/a?x=2", "/teams/a#x", ":444/teams/a", ".b/teams/a"]
        {
            assert!(!covers(&format!("https://mcp.invalid{path}"), &server), "{path}");
        }
        assert!(!covers("http://mcp.invalid/teams/a", &server));
    }
}
