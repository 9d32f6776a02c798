//! The end of each command's help. A test parses every line that begins with `sluice`.
//!
//! Lines fit 80 columns, since one that is folded cannot be pasted.

pub(super) const SLUICE: &str = "\
Examples:
  Answer a server's sampling requests with OpenAI:
    sluice proxy --sampling auto --model openai/gpt-6-luna -- npx some-server

  Govern a server that calls a provider's SDK, and give it no key:
    sluice proxy --direct --sampling auto --model openai/gpt-6-luna \\
      -- npx some-server

  See what it asked for:
    sluice audit

  Read about one command:
    sluice help wrap";

pub(super) const PROXY: &str = "\
Examples:
  Answer a stdio server with OpenAI, at http://127.0.0.1:8642/mcp:
    sluice proxy --sampling auto --model openai/gpt-6-luna -- npx some-server

  Answer a server that calls a provider's SDK, embeddings too:
    sluice proxy --direct --sampling auto --model openai/gpt-6-luna \\
      --embedding-model openai/text-embedding-3-small -- npx some-server

  Stand in for a remote server on stdio, and ask you before each request:
    sluice proxy --stdio --sampling approve --model openai/gpt-6-luna \\
      --upstream https://example.com/mcp

  Take everything from a file:
    sluice proxy -c sluice.yaml";

pub(super) const WRAP: &str = "\
The entry has full paths and this shell's PATH, since a desktop agent has neither. Keys are left blank.

Examples:
  One server, each of whose requests is put to you:
    sluice wrap --server docs --sampling approve --model openai/gpt-6-luna \\
      -- npx some-server

  Every server of a file:
    sluice wrap -c sluice.yaml";

pub(super) const IMPORT: &str = "\
It knows Claude Desktop, Claude Code, Cursor, VS Code, Codex, Gemini CLI and Windsurf.

Examples:
  Find their files, and show what would change:
    sluice import

  Wrap every server of one file, and put each of their requests to you:
    sluice import ~/.cursor/mcp.json --write --sampling approve \\
      --model openai/gpt-6-luna

  Also take the providers' keys from one server:
    sluice import --write --direct notes --sampling auto -c sluice.yaml

  Take Sluice out again:
    sluice import --undo";

pub(super) const CONSOLE: &str = "\
A proxy serves the console while it runs, if its file has `console: {}`.

Examples:
  sluice console
  sluice console -c sluice.yaml --no-browser";

pub(super) const SERVE: &str = "\
Examples:
  Run all that the file calls for:
    sluice serve -c sluice.yaml

  Run one more model worker, with metrics:
    sluice serve model -c sluice.yaml --admin 127.0.0.1:9643

  Run the direct door alone, for servers that many agents share:
    sluice serve direct -c sluice.yaml";

pub(super) const CHECK: &str = "\
Examples:
  Read the file and its policy, and say what they mean:
    sluice check -c sluice.yaml

  Also find out what is not running:
    sluice check -c sluice.yaml --connect";

pub(super) const STATUS: &str = "\
Examples:
  sluice status -c sluice.yaml
  sluice status -c sluice.yaml --json";

pub(super) const AUDIT: &str = "\
Examples:
  sluice audit --outcome refused --since 2h
  sluice audit --server docs --follow
  sluice audit -c sluice.yaml --since 2027-01-01 --csv > audit.csv";

pub(super) const USAGE: &str = "\
Examples:
  sluice usage --since 7d --by day
  sluice usage --month 2027-01 --by label:costCenter,model --csv";

pub(super) const REPLAY: &str = "\
It reads the store that the file names, writes nothing, and calls no model.

Examples:
  sluice replay -c new.yaml --since 7d
  sluice replay -c new.yaml --since 2027-01-01 --json";

pub(super) const ADVISE: &str = "\
Examples:
  sluice advise --since 7d
  sluice advise -c sluice.yaml --since 2027-01-01";

pub(super) const STOP: &str = "\
Examples:
  sluice stop --all
  sluice stop -c sluice.yaml --server docs --reason 'runaway loop'
  sluice stop --namespace support --for 2h";

pub(super) const RESUME: &str = "\
Examples:
  sluice resume --all
  sluice resume -c sluice.yaml --server docs";

pub(super) const MODE: &str = "\
Examples:
  sluice mode approve --server docs --for 2h
  sluice mode --clear --server docs";

pub(super) const STORE: &str = "\
Examples:
  sluice store backup -c sluice.yaml sluice-2027-01-31.backup
  sluice store restore -c sluice.yaml sluice-2027-01-31.backup
  sluice store accept -c sluice.yaml --reason 'no backup'";

pub(super) const ISSUER: &str = "\
Examples:
  sluice issuer callout-seed
  sluice issuer callout-seed --out issuer.conf";

pub(super) const SCHEMA: &str = "\
Examples:
  sluice schema > sluice.schema.json
  sluice schema --cedar > sluice.cedarschema";

pub(super) const COMPLETIONS: &str = "\
Examples:
  sluice completions bash > ~/.local/share/bash-completion/completions/sluice
  sluice completions zsh > ~/.zfunc/_sluice
  sluice completions fish > ~/.config/fish/completions/sluice.fish";
