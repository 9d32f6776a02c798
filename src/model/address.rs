//! Where a model is, and which API it has there.

use anyhow::{Context, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use url::Url;

use crate::config::{Model, Provider, ProviderApi, Template};
use crate::domain::ModelKind;

/// What Anthropic's SDK escapes of a Bedrock model's id, which may be an ARN.
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

/// Finds a variable that is set and not empty.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wire {
    Chat,
    Responses,
    Messages,
    Gemini,
    Ollama,
}

pub(super) struct Address {
    pub(super) wire: Wire,
    pub(super) url: Url,
    /// Where Chat Completions is, if Responses was only the default. It takes some requests that Responses does not.
    pub(super) chat_url: Option<Url>,
    /// The list of models, if there is one.
    pub(super) list_url: Option<Url>,
    /// Whether it is the provider itself, and no gateway or other server.
    pub(super) is_providers_own: bool,
    /// How a cloud's requests differ from those of the API that it serves.
    pub(super) body_patch: Value,
    /// On Bedrock, the region and the service that requests are signed for.
    pub(super) signing: Option<(String, &'static str)>,
}

impl Address {
    pub(super) fn of(model: &Model, environment: Environment<'_>) -> anyhow::Result<Self> {
        let given = model.base_url.as_ref().map(Template::resolve_url).transpose().context("baseUrl")?;
        let name = model.model.as_deref().unwrap_or_default();
        let api = model.api.or(model.max_tokens_field.map(|_| ProviderApi::Chat));
        let is_claude =
            api.map_or_else(|| name.to_lowercase().contains("claude"), |api| api == ProviderApi::Messages);
        let setting = |key: &str, value: &Option<Template>, variables: &[&str]| {
            let value = value.as_ref().map(Template::resolve).transpose().context(key.to_owned())?;
            let value = value.or_else(|| variables.iter().find_map(|name| environment(name)));
            let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
            ensure!(
                value.as_deref().is_none_or(|text| is_plain(text.trim())),
                "{key}: has a character that no {key} has"
            );
            Ok(value.map(|text| text.trim().to_lowercase()))
        };
        match model.provider {
            Provider::Bedrock => Self::on_bedrock(
                given,
                setting("region", &model.region, &["AWS_REGION", "AWS_DEFAULT_REGION"])?,
                name,
                api,
                is_claude,
            ),
            Provider::Vertex => {
                let region = setting("region", &model.region, &["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"])?;
                let project = setting(
                    "project",
                    &model.project,
                    &["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"],
                )?;
                Self::on_vertex(given, region.as_deref().unwrap_or("global"), project, name, api, is_claude)
            }
            Provider::Azure => {
                let endpoint =
                    || Template::literal(environment("AZURE_OPENAI_ENDPOINT")?).resolve_url().into();
                let base =
                    given.map(Ok).or_else(endpoint).context("needs `baseUrl`, or AZURE_OPENAI_ENDPOINT")?;
                let base = base.context("AZURE_OPENAI_ENDPOINT")?;
                // The portal shows a resource's address with and without these.
                let root = ["/openai", "/anthropic"].iter().find_map(|rest| base.path().split_once(rest));
                let root = with_path(&base, root.map_or(base.path(), |(root, _)| root));
                Ok(match is_claude {
                    true => Self::new(Wire::Messages, under(&root, "/anthropic/v1/messages")),
                    false => Self::like_openai(
                        &under(&root, "/openai/v1"),
                        model.kind,
                        api,
                        ProviderApi::Responses,
                    ),
                })
            }
            provider => {
                let own = Url::parse(provider.own_url().context("has no API")?)?;
                let base = given.unwrap_or_else(|| own.clone());
                let is_providers_own = base.origin() == own.origin();
                Ok(Self { is_providers_own, ..Self::of_maker(model, &base, api, is_providers_own) })
            }
        }
    }

    fn new(wire: Wire, url: Url) -> Self {
        Self {
            wire,
            url,
            chat_url: None,
            list_url: None,
            is_providers_own: true,
            body_patch: json!({}),
            signing: None,
        }
    }

    fn of_maker(model: &Model, base: &Url, api: Option<ProviderApi>, is_own: bool) -> Self {
        let (path, embeds) = (base.path().trim_end_matches('/'), model.kind == ModelKind::Embedding);
        let (wire, root, rest, list) = match model.provider {
            Provider::Anthropic => {
                (Wire::Messages, path.trim_end_matches("/v1").into(), "/v1/messages".into(), "/v1/models")
            }
            Provider::Gemini => {
                let name = model.model.as_deref().unwrap_or_default();
                let collection = if name.contains('/') { "" } else { "models/" };
                let method = if embeds { "batchEmbedContents" } else { "generateContent" };
                (Wire::Gemini, versioned(path, "/v1beta"), format!("/{collection}{name}:{method}"), "/models")
            }
            Provider::Ollama => {
                let root = path.trim_end_matches("/v1").trim_end_matches("/api").into();
                (Wire::Ollama, root, if embeds { "/api/embed" } else { "/api/chat" }.into(), "/api/tags")
            }
            _ => {
                let usual = if is_own { ProviderApi::Responses } else { ProviderApi::Chat };
                return Self::like_openai(base, model.kind, api, usual);
            }
        };
        let root = with_path(base, &root);
        Self { list_url: Some(under(&root, list)), ..Self::new(wire, under(&root, &rest)) }
    }

    fn like_openai(base: &Url, kind: ModelKind, api: Option<ProviderApi>, usual: ProviderApi) -> Self {
        let chat = under(base, "/chat/completions");
        let address = match (kind, api.unwrap_or(usual)) {
            (ModelKind::Embedding, _) => Self::new(Wire::Chat, under(base, "/embeddings")),
            (_, ProviderApi::Responses) => Self {
                chat_url: api.is_none().then_some(chat),
                ..Self::new(Wire::Responses, under(base, "/responses"))
            },
            _ => Self::new(Wire::Chat, chat),
        };
        Self { list_url: Some(under(base, "/models")), ..address }
    }

    fn on_bedrock(
        given: Option<Url>,
        region: Option<String>,
        name: &str,
        api: Option<ProviderApi>,
        is_claude: bool,
    ) -> anyhow::Result<Self> {
        let host = given.as_ref().and_then(Url::domain).unwrap_or_default();
        let mut labels = host.split('.').skip_while(|label| !label.starts_with("bedrock-"));
        let is_mantle = labels.next() == Some("bedrock-mantle");
        let region = labels.next().map(String::from).filter(|label| label.contains('-')).or(region);
        let region = region.context("needs `region`, or AWS_REGION")?;
        let base = given
            .map_or_else(|| Url::parse(&format!("https://bedrock-runtime.{region}.amazonaws.com")), Ok)?;
        let root = base.path().trim_end_matches('/').trim_end_matches("/v1");
        let root = with_path(&base, root.trim_end_matches("/openai").trim_end_matches("/anthropic"));
        let address = match (is_claude, is_mantle) {
            (true, true) => Self {
                body_patch: json!({"service_tier": null}),
                ..Self::new(Wire::Messages, under(&root, "/anthropic/v1/messages"))
            },
            (true, false) => {
                let path = format!("/model/{}/invoke", utf8_percent_encode(name, IN_SEGMENT));
                Self {
                    body_patch: claude_in_path("bedrock-2023-05-31"),
                    ..Self::new(Wire::Messages, under(&root, &path))
                }
            }
            (false, _) => {
                Self::like_openai(&under(&root, "/openai/v1"), ModelKind::Completion, api, ProviderApi::Chat)
            }
        };
        let service = if is_mantle { "bedrock-mantle" } else { "bedrock" };
        Ok(Self { signing: Some((region, service)), list_url: None, ..address })
    }

    fn on_vertex(
        given: Option<Url>,
        region: &str,
        project: Option<String>,
        name: &str,
        api: Option<ProviderApi>,
        is_claude: bool,
    ) -> anyhow::Result<Self> {
        let Some(project) = project else { bail!("needs `project`, or GOOGLE_CLOUD_PROJECT") };
        let host = match region {
            "global" => "aiplatform".into(),
            "us" | "eu" => format!("aiplatform.{region}.rep"),
            _ => format!("{region}-aiplatform"),
        };
        let base = given.map_or_else(|| Url::parse(&format!("https://{host}.googleapis.com")), Ok)?;
        let root = versioned(base.path().trim_end_matches('/'), "/v1");
        let root = with_path(&base, &format!("{root}/projects/{project}/locations/{region}"));
        Ok(if is_claude {
            let url = under(&root, &format!("/publishers/anthropic/models/{name}:rawPredict"));
            Self { body_patch: claude_in_path("vertex-2023-10-16"), ..Self::new(Wire::Messages, url) }
        } else if api.is_some() || name.contains('/') {
            let address = Self::like_openai(
                &under(&root, "/endpoints/openapi"),
                ModelKind::Completion,
                api,
                ProviderApi::Chat,
            );
            Self { list_url: None, body_patch: json!({"service_tier": null}), ..address }
        } else {
            Self::new(
                Wire::Gemini,
                under(&root, &format!("/publishers/google/models/{name}:generateContent")),
            )
        })
    }
}

/// These versions are the ones that every Claude model there takes.
fn claude_in_path(version: &str) -> Value {
    json!({"anthropic_version": version, "model": null, "stream": null, "service_tier": null})
}

fn versioned(path: &str, version: &str) -> String {
    let has_version = path.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
    [path, if has_version { "" } else { version }].concat()
}

/// The query is kept.
fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url
}

fn under(base: &Url, rest: &str) -> Url {
    with_path(base, &[base.path().trim_end_matches('/'), rest].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_provider_has_its_sdks_address() {
        let vertex = "googleapis.com/v1/projects/p/locations";
        let arn = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a";
        for (keys, url) in [
            (json!({"provider": "openai"}), "api.openai.com/v1/responses".to_owned()),
            (json!({"provider": "openai", "api": "chat"}), "api.openai.com/v1/chat/completions".into()),
            (
                json!({"provider": "openai", "maxTokensField": "max_tokens"}),
                "api.openai.com/v1/chat/completions".into(),
            ),
            (
                json!({"provider": "openai", "baseUrl": "https://a.invalid/v1"}),
                "a.invalid/v1/chat/completions".into(),
            ),
            (json!({"provider": "anthropic"}), "api.anthropic.com/v1/messages".into()),
            (
                json!({"provider": "gemini"}),
                "generativelanguage.googleapis.com/v1beta/models/m:generateContent".into(),
            ),
            (
                json!({"provider": "bedrock", "model": "us.anthropic.claude-v1:0"}),
                "bedrock-runtime.eu-west-1.amazonaws.com/model/us.anthropic.claude-v1:0/invoke".into(),
            ),
            (
                json!({"provider": "bedrock", "model": arn, "api": "messages", "region": "us-east-1"}),
                format!("bedrock-runtime.us-east-1.amazonaws.com/model/{}/invoke", arn.replace('/', "%2F")),
            ),
            (
                json!({"provider": "bedrock"}),
                "bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/chat/completions".into(),
            ),
            (
                json!({"provider": "bedrock", "model": "claude", "baseUrl": "https://bedrock-mantle.us-east-1.api.aws/anthropic"}),
                "bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages".into(),
            ),
            (
                json!({"provider": "vertex"}),
                format!("aiplatform.{vertex}/global/publishers/google/models/m:generateContent"),
            ),
            (
                json!({"provider": "vertex", "model": "claude@1", "region": "eu"}),
                format!("aiplatform.eu.rep.{vertex}/eu/publishers/anthropic/models/claude@1:rawPredict"),
            ),
            (
                json!({"provider": "vertex", "model": "a/b-maas", "region": "us-east5"}),
                format!("us-east5-aiplatform.{vertex}/us-east5/endpoints/openapi/chat/completions"),
            ),
            (json!({"provider": "azure"}), "r.openai.azure.com/openai/v1/responses".into()),
            (
                json!({"provider": "azure", "baseUrl": "https://a.invalid/openai/v1/"}),
                "a.invalid/openai/v1/responses".into(),
            ),
            (
                json!({"provider": "azure", "model": "claude"}),
                "r.openai.azure.com/anthropic/v1/messages".into(),
            ),
        ] {
            let mut model = json!({"model": "m"});
            crate::codec::merge(&mut model, &keys);
            let environment = |name: &str| match name {
                "AWS_REGION" => Some("eu-west-1".into()),
                "GOOGLE_CLOUD_PROJECT" => Some("p".into()),
                "AZURE_OPENAI_ENDPOINT" => Some("https://r.openai.azure.com/".into()),
                _ => None,
            };
            let address = Address::of(&serde_json::from_value(model).unwrap(), &environment).unwrap();
            assert_eq!(address.url.as_str(), format!("https://{url}"));
        }
    }
}
