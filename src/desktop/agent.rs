//! The agents that Sluice knows: where each keeps its servers, and which variables it hands them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(super) enum Agent {
    #[strum(to_string = "Claude Desktop")]
    ClaudeDesktop,
    #[strum(to_string = "Claude Code")]
    ClaudeCode,
    Cursor,
    #[strum(to_string = "VS Code")]
    VsCode,
    Codex,
    #[strum(to_string = "Gemini CLI")]
    Gemini,
    Windsurf,
    /// Many more programs have a file with `mcpServers`.
    #[strum(to_string = "the agent")]
    Other,
}

/// How a variable of the agent's own environment reaches a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Environment {
    /// Every server inherits all of them.
    Inherited,
    /// What looks like a secret is withheld, unless the entry's `env` has it as `${NAME}`.
    ByReference,
    /// The entry lists it under `env_vars`.
    ByName,
    /// It cannot, so the entry's `env` must hold the value.
    Closed,
}

impl Agent {
    /// By the file's name and folder.
    pub(super) fn by_path(path: &Path) -> Option<Self> {
        let folder = path.parent().and_then(Path::file_name).and_then(OsStr::to_str).unwrap_or_default();
        match (folder, path.file_name()?.to_str()?.to_lowercase().as_str()) {
            (_, "claude_desktop_config.json") => Some(Self::ClaudeDesktop),
            (_, ".claude.json" | ".mcp.json") => Some(Self::ClaudeCode),
            (".cursor", "mcp.json") => Some(Self::Cursor),
            (".vscode" | "User", "mcp.json" | "settings.json") => Some(Self::VsCode),
            (".gemini", "settings.json") => Some(Self::Gemini),
            (_, "mcp_config.json") => Some(Self::Windsurf),
            (_, name) if name.ends_with(".toml") => Some(Self::Codex),
            (_, name) if name.ends_with(".code-workspace") => Some(Self::VsCode),
            _ => None,
        }
    }

    /// For a JSON file with any other name. Sluice's own file has `servers` too, beside other keys.
    pub(super) fn by_content(root: &Value) -> Self {
        let mut keys = root.as_object().into_iter().flat_map(|root| root.keys());
        let is_vs_code = root["servers"].is_object()
            && keys.all(|key| ["servers", "inputs", "sandbox", "$schema"].contains(&key.as_str()));
        if is_vs_code || root["mcp"]["servers"].is_object() { Self::VsCode } else { Self::Other }
    }

    /// The keys that lead to each set of servers. `*` is every key.
    pub(super) fn sections(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Codex => &[&["mcp_servers"]],
            Self::VsCode => &[&["servers"], &["mcp", "servers"], &["settings", "mcp", "servers"]],
            _ => &[&["mcpServers"], &["projects", "*", "mcpServers"]],
        }
    }

    pub(super) fn environment(self) -> Environment {
        match self {
            Self::ClaudeDesktop => Environment::Closed,
            Self::Codex => Environment::ByName,
            Self::Gemini => Environment::ByReference,
            Self::ClaudeCode | Self::Cursor | Self::VsCode | Self::Windsurf | Self::Other => {
                Environment::Inherited
            }
        }
    }
}

/// The files that exist, of this user and of the project in the working directory. Each is named once,
/// however many links lead to it.
pub fn usual_files() -> Vec<PathBuf> {
    let mut seen = std::collections::HashSet::new();
    let all = user_files().into_iter().flatten().chain(project_files());
    all.filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

/// Whether a project keeps this file, so that other people may use it too.
pub(super) fn is_of_project(path: &Path) -> bool {
    PROJECT_FILES.iter().any(|end| path.ends_with(end))
        && !user_files().into_iter().flatten().any(|own| own == path)
}

const PROJECT_FILES: [&str; 5] =
    [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".codex/config.toml", ".gemini/settings.json"];

fn project_files() -> impl Iterator<Item = PathBuf> {
    PROJECT_FILES.iter().filter_map(|path| std::path::absolute(path).ok())
}

fn user_files() -> Option<Vec<PathBuf>> {
    let home = std::env::home_dir()?;
    let folder = |variable: &str, usual: PathBuf| {
        std::env::var_os(variable).filter(|path| !path.is_empty()).map_or(usual, PathBuf::from)
    };
    let config = folder("XDG_CONFIG_HOME", home.join(".config"));
    let mut files = vec![
        folder("CLAUDE_CONFIG_DIR", home.clone()).join(".claude.json"),
        home.join(".cursor/mcp.json"),
        folder("CODEX_HOME", home.join(".codex")).join("config.toml"),
        folder("GEMINI_CLI_HOME", home.clone()).join(".gemini/settings.json"),
        home.join(".codeium/windsurf/mcp_config.json"),
        // Windsurf's later name is Devin Desktop.
        config.join("devin/mcp_config.json"),
    ];
    for applications in [config, home.join("Library/Application Support")] {
        files.push(applications.join("Claude/claude_desktop_config.json"));
        for user in ["Code/User", "Code - Insiders/User"].map(|user| applications.join(user)) {
            files.extend(["mcp.json", "settings.json"].map(|name| user.join(name)));
            let profiles = user.join("profiles").read_dir().into_iter().flatten().flatten();
            files.extend(profiles.map(|profile| profile.path().join("mcp.json")));
        }
    }
    Some(files)
}
