//! Builds a prompt from the turns of any API, in the order and the grouping that MCP demands.

use std::collections::HashSet;

use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD_INDIFFERENT};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::members::{invalid, naming};
use crate::domain::{
    Block, Content, Hint, Media, Message, ModelPreferences, Prompt, Reason, Refusal, Role, Tool, ToolChoice,
    ToolMode, ToolResult, ToolUse,
};
use crate::limits::json_cost;

#[derive(Default)]
pub(super) struct Conversation {
    system: Vec<String>,
    /// How many of `system` came before the last message.
    earlier_system: usize,
    messages: Vec<Message>,
    /// Where the results of the assistant's last calls belong.
    after_assistant: usize,
    tools: Vec<Tool>,
    strict_tools: Vec<String>,
    tool_mode: Option<ToolMode>,
    /// In JSON that was written inside strings, where no count of the body's own values saw them.
    inner_values: usize,
}

impl Conversation {
    /// A system message may stand anywhere, and is moved to the front.
    pub(super) fn add(&mut self, role: &str, blocks: Vec<Block>) -> Result<(), Refusal> {
        match role {
            "system" | "developer" => {
                for block in blocks {
                    let Block::Text { text } = block else {
                        return Err(invalid("a system message may hold only text"));
                    };
                    self.system.push(text);
                }
            }
            "user" => self.add_user(blocks),
            "assistant" => self.add_assistant(blocks),
            other => return Err(naming(other, invalid("it has a message of an unknown role"))),
        }
        if matches!(role, "user" | "assistant") {
            self.earlier_system = self.system.len();
        }
        Ok(())
    }

    /// MCP wants all the results of one turn in one message, with nothing else.
    fn add_user(&mut self, mut blocks: Vec<Block>) {
        let results: Vec<_> = blocks.extract_if(.., |block| matches!(block, Block::ToolResult(_))).collect();
        let has_results = !results.is_empty();
        match self.messages.get_mut(self.after_assistant).map(|message| &mut message.content.0) {
            _ if !has_results => {}
            Some(earlier) if matches!(earlier.first(), Some(Block::ToolResult(_))) => earlier.extend(results),
            _ => self
                .messages
                .insert(self.after_assistant, Message { role: Role::User, content: Content(results) }),
        }
        if !has_results || !blocks.is_empty() {
            self.push(Role::User, blocks);
        }
    }

    /// MCP wants all the calls of one turn in its last message.
    fn add_assistant(&mut self, blocks: Vec<Block>) {
        match self.messages.last_mut() {
            Some(Message { role: Role::Assistant, content }) if content.tool_uses().next().is_some() => {
                content.0.extend(blocks)
            }
            _ => self.push(Role::Assistant, blocks),
        }
        self.after_assistant = self.messages.len();
    }

    fn push(&mut self, role: Role, blocks: Vec<Block>) {
        let content = if blocks.is_empty() { Content::from_text("") } else { Content(blocks) };
        self.messages.push(Message { role, content });
    }

    /// `None` if the text is not a `T`.
    pub(super) fn parse_inner<T: DeserializeOwned>(&mut self, json: &[u8]) -> Result<Option<T>, Refusal> {
        self.inner_values += json_cost::count_values(json).unwrap_or(usize::MAX / 2);
        let too_many = || {
            Refusal::new(Reason::TooLarge, "its tool calls have too many JSON values in their `arguments`")
        };
        (self.inner_values <= json_cost::MAX_VALUES).ok_or_else(too_many)?;
        Ok(json_cost::parse(json))
    }

    /// `input` is an object, or its text. OpenAI takes any text there, since its models sometimes write any.
    pub(super) fn call(&mut self, id: String, name: String, input: Value) -> Result<Block, Refusal> {
        let parsed = match input {
            Value::Object(members) => return Ok(Block::ToolUse(ToolUse { id, name, input: members })),
            Value::String(ref text) if !text.trim().is_empty() => self.parse_inner(text.as_bytes())?,
            Value::String(_) | Value::Null => Some(Map::new()),
            _ => None,
        };
        let input = parsed.unwrap_or_else(|| Map::from_iter([("arguments".into(), input)]));
        Ok(Block::ToolUse(ToolUse { id, name, input }))
    }

    pub(super) fn offer(
        &mut self,
        name: String,
        description: Option<String>,
        schema: Option<Map<String, Value>>,
        is_strict: bool,
    ) {
        let mut input_schema = schema.unwrap_or_default();
        input_schema.entry("type").or_insert("object".into());
        self.strict_tools.extend(is_strict.then(|| name.clone()));
        self.tools.push(Tool { name, description, input_schema });
    }

    /// MCP cannot name the tools that may be called, so all but `only` are left out.
    pub(super) fn choose(&mut self, mode: ToolMode, only: Option<Vec<String>>) -> Result<(), Refusal> {
        if let Some(only) = only.map(HashSet::<String>::from_iter) {
            self.tools.retain(|tool| only.contains(&tool.name));
            (self.tools.len() >= only.len())
                .ok_or_else(|| invalid("its tool choice names a tool that it does not offer"))?;
        }
        self.tool_mode = Some(mode).filter(|mode| !self.tools.is_empty() || *mode == ToolMode::Required);
        Ok(())
    }

    /// `model` is a hint among the server's models.
    pub(super) fn into_prompt(mut self, model: Option<String>, max_tokens: Option<i64>) -> Prompt {
        // An instruction after the assistant's last turn asks for a new answer, and not for more of that one.
        if self.messages.last().is_some_and(|last| last.role == Role::Assistant) {
            let late: Vec<_> =
                self.system.drain(self.earlier_system..).map(|text| Block::Text { text }).collect();
            self.messages
                .extend((!late.is_empty()).then_some(Message { role: Role::User, content: Content(late) }));
        }
        self.system.retain(|text| !text.is_empty());
        let mut system_prompt = self.system.into_iter().reduce(|all, next| all + "\n\n" + &next);
        // OpenAI takes a prompt that has only instructions, and MCP does not.
        if let Some(text) = system_prompt.take_if(|_| self.messages.is_empty()) {
            self.messages.push(Message { role: Role::User, content: Content::from_text(text) });
        }
        let hints = model.map(|name| vec![Hint { name: Some(name) }]);
        let mut prompt = Prompt {
            messages: self.messages,
            system_prompt,
            max_tokens: max_tokens.map_or(Prompt::NO_LIMIT, |asked| asked.max(0).cast_unsigned()),
            model_preferences: hints
                .map(|hints| ModelPreferences { hints: Some(hints), ..ModelPreferences::default() }),
            tools: Some(self.tools).filter(|tools| !tools.is_empty()),
            tool_choice: self.tool_mode.map(|mode| ToolChoice { mode: Some(mode) }),
            ..Prompt::default()
        };
        prompt.parameters.strict_tools = self.strict_tools;
        prompt
    }
}

pub(super) fn tool_result(id: String, content: Vec<Block>, is_error: bool) -> Block {
    Block::ToolResult(ToolResult {
        tool_use_id: id,
        content,
        structured_content: None,
        is_error: is_error.then_some(true),
    })
}

/// Google's SDK writes URL-safe base64, and scripts leave line ends in it or padding off it. The gate reads the
/// file's real type from its bytes.
pub(super) fn media(mime_type: String, data: String) -> Media {
    let is_odd = |c: char| matches!(c, '-' | '_') || c.is_ascii_whitespace();
    if data.len().is_multiple_of(4) && !data.contains(is_odd) {
        return Media { data, mime_type };
    }
    let plain: String = data.split_ascii_whitespace().collect::<String>().replace('-', "+").replace('_', "/");
    let file = GeneralPurpose::new(&STANDARD, PAD_INDIFFERENT).decode(plain);
    Media { data: file.map_or(data, |file| BASE64_STANDARD.encode(file)), mime_type }
}
