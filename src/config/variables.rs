//! The environment variables that settings depend on.

use std::collections::{BTreeSet, HashSet};

use super::{Callout, Config, Console, Endpoint, Model, Nats, Provider, Server, Template};

/// Where providers' own tools look for a key. Each provider's usual one comes first.
const KEY_VARIABLES: [(Provider, &str); 5] = [
    (Provider::OpenAi, "OPENAI_API_KEY"),
    (Provider::OpenAi, "AZURE_OPENAI_API_KEY"),
    (Provider::Anthropic, "ANTHROPIC_API_KEY"),
    (Provider::Gemini, "GOOGLE_API_KEY"),
    (Provider::Gemini, "GEMINI_API_KEY"),
];

impl Config {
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
            .chain(&self.listen_token)
            .flat_map(Template::variables);
        named.chain(KEY_VARIABLES.map(|(_, name)| name)).map(String::from).collect()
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
            for (_, model) in self.models.iter().filter(|(name, _)| server.rules.uses(name)) {
                templates.extend(model.secrets());
                usual_keys.extend(usual_key(model));
            }
        }
        templates.into_iter().flat_map(Template::variables).chain(usual_keys).collect()
    }
}

fn usual_key(model: &Model) -> Option<&'static str> {
    let (_, name) = KEY_VARIABLES.iter().find(|(provider, _)| *provider == model.provider)?;
    (model.api_key.is_none() && model.base_url.is_none()).then_some(*name)
}
