//! Where a model is, and the key that may go there.

use anyhow::{Context, bail};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use url::Url;

use crate::codec::Format;
use crate::config::{Model, Template, resolve_headers};

pub(super) struct Address {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) is_providers_own: bool,
}

impl Address {
    pub(super) fn of(
        model: &Model,
        format: &dyn Format,
        environment: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let access = format.access();
        let own = Template::literal(access.base_url);
        let mut url = model.base_url.as_ref().unwrap_or(&own).resolve_url().context("baseUrl")?;
        let is_providers_own = url.origin() == own.resolve_url()?.origin();
        url.set_path(
            &format.path(url.path().trim_end_matches('/'), model.model.as_deref().unwrap_or_default()),
        );

        let (mut headers, (key_header, scheme)) = (resolve_headers(&model.headers)?, access.key_header);
        let key = match (&model.api_key, access.key_variables) {
            (Some(key), _) => Some(key.resolve().context("apiKey")?),
            // The usual variable is for the provider alone, never for whatever `baseUrl` names.
            (None, names @ [_, ..]) if is_providers_own && !headers.contains_key(key_header) => {
                match names.iter().filter_map(|name| environment(name)).find(|key| !key.is_empty()) {
                    None => bail!("apiKey: the environment variable {} is not set", names.join(" or ")),
                    key => key,
                }
            }
            (None, _) => None,
        };
        if let Some(key) = key {
            let mut value = HeaderValue::try_from([scheme, key.trim()].concat()).context("apiKey")?;
            value.set_sensitive(true);
            headers.insert(key_header, value);
        }
        for (name, value) in access.headers {
            headers.entry(*name).or_insert(HeaderValue::from_static(value));
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(Self { url, headers, is_providers_own })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::codec::{Anthropic, Gemini, Ollama, OpenAi};

    /// The URL, and the headers that hold a key, where each variable's value is its name.
    fn address(format: &dyn Format, base_url: Option<&str>) -> (String, Vec<Value>) {
        let model = json!({"provider": "openai", "model": "m", "baseUrl": base_url});
        let address =
            Address::of(&serde_json::from_value(model).unwrap(), format, |name| Some(name.into())).unwrap();
        let keys = address.headers.iter().filter(|(_, value)| value.is_sensitive());
        (
            address.url.into(),
            keys.map(|(name, value)| json!([name.as_str(), value.to_str().unwrap()])).collect(),
        )
    }

    #[test]
    fn the_usual_variable_goes_to_the_providers_own_origin_alone() {
        let gemini = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent";
        for (format, url, key) in [
            (
                &OpenAi as &dyn Format,
                "https://api.openai.com/v1/chat/completions",
                ["authorization", "Bearer OPENAI_API_KEY"],
            ),
            (&Anthropic, "https://api.anthropic.com/v1/messages", ["x-api-key", "ANTHROPIC_API_KEY"]),
            (&Gemini, gemini, ["x-goog-api-key", "GOOGLE_API_KEY"]),
        ] {
            assert_eq!(address(format, None), (url.into(), vec![json!(key)]));
            for other in [url.replace("https", "http"), url.replace(".com", ".com.invalid")] {
                assert!(address(format, Some(&other)).1.is_empty(), "{other}");
            }
        }
        assert_eq!(address(&Ollama, None), ("http://127.0.0.1:11434/api/chat".into(), vec![]));
    }
}
