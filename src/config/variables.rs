//! The environment variables that settings depend on.

use std::collections::{BTreeSet, HashSet};

use super::{Callout, Config, Console, Endpoint, Hook, Model, Nats, Provider, Server, Template};

/// Where providers' SDKs and the common frameworks look for a credential.
const KEY_VARIABLES: [&str; 19] = [
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_ENVIRONMENT_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_IDENTITY_TOKEN_FILE",
    "AWS_BEARER_TOKEN_BEDROCK",
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GOOGLE_GENAI_API_KEY",
    "GOOGLE_GENAI_ACCESS_TOKEN",
    "GOOGLE_GENAI_DEFAULT_HEADERS",
    "OLLAMA_API_KEY",
];

/// How the variables of those who sell models begin, and how those end that hold a key or choose an endpoint.
const SELLERS: &[&str] = &[
    "OPENAI_",
    "AZURE_OPENAI_",
    "AZURE_API_",
    "AZURE_AI_",
    "AZURE_AD_",
    "ANTHROPIC_",
    "CLAUDE_",
    "GEMINI_",
    "GOOGLE_GENAI_",
    "GOOGLE_GEMINI_",
    "GOOGLE_VERTEX_",
    "OLLAMA_",
    "OPENROUTER_",
    "GROQ_",
    "MISTRAL_",
    "DEEPSEEK_",
    "XAI_",
    "COHERE_",
    "CO_API_",
    "TOGETHER",
    "PERPLEXITY",
    "PPLX_",
    "CEREBRAS_",
    "MOONSHOT_",
    "DASHSCOPE_",
    "NVIDIA_API_",
    "NVIDIA_NIM_",
    "JINA_",
    "ZAI_",
    "ZHIPU",
    "MINIMAX_",
    "SAMBANOVA_",
    "DEEPINFRA_",
    "NEBIUS_",
    "FIREWORKS_",
    "VOYAGE_",
    "AI_GATEWAY_",
    "LITELLM_",
];
const ROUTES: [&str; 14] = [
    "_KEY",
    "_TOKEN",
    "_URL",
    "_BASE",
    "_HOST",
    "_ENDPOINT",
    "_PROXY",
    "_PROFILE",
    "_API_TYPE",
    "_API_VERSION",
    "_USE_VERTEXAI",
    "_USE_ENTERPRISE",
    "_USE_VERTEX",
    "_USE_BEDROCK",
];

/// Frameworks' own gateways, which any variable that begins so may turn on.
const GATEWAYS: [&str; 3] = ["LANGSMITH_GATEWAY", "PYDANTIC_AI_GATEWAY", "PAIG_"];

/// Whether a child that has the direct door could reach a model by this variable, or be sent to one.
pub fn leads_round_the_door(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // People keep spare keys under names such as OPENAI_API_KEY_2.
    let is_route = name.contains("API_KEY") || ROUTES.iter().any(|end| name.ends_with(end));
    GATEWAYS.iter().any(|start| name.starts_with(start))
        || is_route && SELLERS.iter().any(|start| name.starts_with(start))
}

/// What points the SDKs and the common frameworks at the direct door. `origin` has no path.
pub fn door_variables(origin: &str, token: &str) -> Vec<(&'static str, String)> {
    let url = |path: &str| format!("{origin}{path}");
    let keys = [
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GOOGLE_API_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_GENERATIVE_AI_API_KEY",
    ];
    let urls = [
        ("OPENAI_BASE_URL", url("/v1")),
        ("OPENAI_API_BASE", url("/v1")),
        ("ANTHROPIC_BASE_URL", url("")),
        ("ANTHROPIC_API_URL", url("")),
        ("ANTHROPIC_API_BASE", url("")),
        ("GOOGLE_GEMINI_BASE_URL", url("")),
        ("GEMINI_API_BASE", url("/v1beta")),
    ];
    keys.into_iter().map(|name| (name, token.into())).chain(urls).collect()
}

/// A cloud's identity does more than call models, so it is Sluice's own only where a model uses it.
fn identity_variables(model: &Model) -> &'static [&'static str] {
    match model.provider {
        _ if model.api_key.is_some() || model.api_key_file.is_some() => &[],
        Provider::Bedrock => &[
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        ],
        Provider::Vertex => &["GOOGLE_APPLICATION_CREDENTIALS"],
        Provider::Azure => &["AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE", "IDENTITY_HEADER"],
        _ => &[],
    }
}

impl Config {
    /// Whether a child is denied this variable for its name alone, as one that lets it use a provider or a
    /// collector of traces.
    pub fn is_credential(&self, name: &str) -> bool {
        KEY_VARIABLES.contains(&name)
            || name.ends_with("_CUSTOM_HEADERS")
            || name.starts_with("OTEL_") && name.ends_with("_HEADERS")
            || self.models.values().any(|model| identity_variables(model).contains(&name))
    }

    /// The variables that may hold a key or a password, which no server's process may inherit.
    pub fn secret_variables(&self) -> HashSet<String> {
        let of_models = self.models.values().flat_map(Model::secrets);
        let of_servers = self.servers.values().flat_map(|server| server.secrets());
        let of_nats =
            self.nats.iter().flat_map(Nats::secrets).chain(self.callout.iter().flat_map(Callout::secrets));
        let of_console = self.console.iter().flat_map(Console::secrets);
        let named = of_models
            .chain(of_servers)
            .chain(of_nats)
            .chain(of_console)
            .chain(self.hooks.values().flat_map(Hook::secrets))
            .chain(&self.listen_token)
            .flat_map(Template::variables);
        let of_clouds = self.models.values().flat_map(identity_variables).map(|name| &**name);
        named.chain(KEY_VARIABLES).chain(of_clouds).map(String::from).collect()
    }

    /// The variables that a proxy of this one server reads.
    pub fn variables_of_proxy<'a>(&'a self, server: &'a Server) -> BTreeSet<&'a str> {
        let mut templates: Vec<_> = server.secrets().chain([&self.namespace, &self.agent]).collect();
        if let Endpoint::Command(command) = &server.endpoint {
            templates.push(&command.program);
        }
        let mut usual_keys = Vec::new();
        if let Some(nats) = &self.nats {
            templates.extend(nats.secrets());
        } else {
            templates.extend(self.console.iter().flat_map(|console| console.secrets().chain(&console.url)));
            templates.extend(self.hooks.values().flat_map(Hook::secrets));
            for (_, model) in self.models.iter().filter(|(name, _)| server.rules.uses(name)) {
                templates.extend(model.secrets().chain(&model.region).chain(&model.project));
                usual_keys.extend(usual_variable(model));
            }
        }
        templates.into_iter().flat_map(Template::variables).chain(usual_keys).collect()
    }
}

/// The variable without which the model cannot be set up.
fn usual_variable(model: &Model) -> Option<&'static str> {
    match model.provider {
        _ if model.base_url.is_some() => None,
        Provider::Bedrock => model.region.is_none().then_some("AWS_REGION"),
        Provider::Vertex => model.project.is_none().then_some("GOOGLE_CLOUD_PROJECT"),
        Provider::Azure => Some("AZURE_OPENAI_ENDPOINT"),
        _ if model.api_key.is_some() || model.api_key_file.is_some() => None,
        provider => provider.key_variables().first().copied(),
    }
}
