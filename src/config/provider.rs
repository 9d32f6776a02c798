//! Who answers for a model, and by which API.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::AskKind;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
    Ollama,
    Bedrock,
    Vertex,
    Azure,
    Mcp,
    External,
    Echo,
    Agent,
    Envelope,
    Server,
}

impl Provider {
    /// These have a model of their own name without being configured.
    pub(super) const BUILT_IN: [Self; 3] = [Self::Agent, Self::Envelope, Self::Server];

    /// How the gate reaches it, if it is a peer of the request and no worker.
    pub fn ask_kind(self) -> Option<AskKind> {
        match self {
            Self::Agent => Some(AskKind::Sampling),
            Self::Envelope => Some(AskKind::Envelope),
            Self::Server => Some(AskKind::Server),
            _ => None,
        }
    }

    /// Whether Sluice itself writes its requests, in a provider's API.
    pub fn has_api(self) -> bool {
        self.is_cloud() || matches!(self, Self::OpenAi | Self::Anthropic | Self::Gemini | Self::Ollama)
    }

    pub fn is_cloud(self) -> bool {
        matches!(self, Self::Bedrock | Self::Vertex | Self::Azure)
    }

    /// The `baseUrl` that its SDK has by default, if that is the same for everyone.
    pub fn own_url(self) -> Option<&'static str> {
        match self {
            Self::OpenAi => Some("https://api.openai.com/v1"),
            Self::Anthropic => Some("https://api.anthropic.com"),
            Self::Gemini => Some("https://generativelanguage.googleapis.com"),
            Self::Ollama => Some("http://127.0.0.1:11434"),
            _ => None,
        }
    }

    /// Where its SDK looks for a key. The first that is set counts.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi => &["OPENAI_API_KEY"],
            Self::Anthropic => &["ANTHROPIC_API_KEY"],
            Self::Gemini => &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
            Self::Bedrock => &["AWS_BEARER_TOKEN_BEDROCK"],
            Self::Azure => &["AZURE_OPENAI_API_KEY"],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ProviderApi {
    Responses,
    Chat,
    Messages,
}
