//! A prompt in the shape that every provider wants, so that a format only has to encode it.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::dialect::{Dialect, Feature};
use super::seal::Seal;
use super::tool_call::wire_name;
use super::turn::{BETWEEN_MESSAGES, EMPTY, Part, Turn, turns};
use crate::domain::{Parameters, Prompt, Reasoning, ResponseFormat, Role, ToolMode};

/// OpenAI's limit, which is the lowest.
const MAX_STOPS_SENT: usize = 4;
const MAX_TEMPERATURE: f64 = 2.0;
const CONTINUE: &str = "Continue from where you stopped.";
const CALL_A_TOOL: &str = "You must answer by calling one of the tools.";

/// The model that a request is for.
pub struct Target {
    pub model: String,
    pub reasoning: Option<Reasoning>,
    pub context_tokens: Option<u32>,
    pub seal: Seal,
}

/// What a format demands of every conversation.
pub struct Demands {
    pub takes_id: fn(&str) -> bool,
    pub starts_with_user: bool,
    pub ends_with_user: bool,
    pub has_tool_choice: bool,
    /// Whether it can be asked for JSON without a schema.
    pub has_json_mode: bool,
}

pub struct Chat<'a> {
    pub target: &'a Target,
    pub dialect: &'a Dialect,
    pub system: Option<String>,
    /// The roles alternate, as many chat templates demand, and none is empty.
    pub turns: Vec<Turn<'a>>,
    pub max_tokens: u64,
    pub temperature: Option<f64>,
    pub stop: Vec<&'a String>,
    pub tools: Vec<Function<'a>>,
    /// Only beside tools.
    pub tool_mode: Option<ToolMode>,
    pub response_format: Option<&'a ResponseFormat>,
    parameters: &'a Parameters,
}

pub struct Function<'a> {
    pub name: String,
    pub description: &'a str,
    schema: &'a Map<String, Value>,
    pub is_strict: bool,
}

impl<'a> Chat<'a> {
    pub fn new(prompt: &'a Prompt, target: &'a Target, dialect: &'a Dialect, demands: &Demands) -> Self {
        let (takes, parameters) = (|feature| dialect.takes(feature), &prompt.parameters);
        let asked_mode =
            prompt.tool_choice.filter(|_| !prompt.tools().is_empty()).map(|_| prompt.tool_mode());
        let must_ask_for_call = asked_mode == Some(ToolMode::Required)
            && !(demands.has_tool_choice && takes(Feature::ForcedTool));
        let asked_format = parameters.response_format.as_ref();
        let response_format = asked_format.filter(|format| {
            takes(Feature::ResponseFormat) && (format.schema.is_some() || demands.has_json_mode)
        });
        // OpenAI's JSON mode too wants to be asked in words.
        let must_ask_for_json =
            asked_format.filter(|format| response_format.is_none() || format.schema.is_none());
        let instructions = (prompt.system_prompt.iter().cloned())
            .chain(must_ask_for_json.map(ResponseFormat::instruction))
            .chain(must_ask_for_call.then(|| CALL_A_TOOL.into()));
        let mut system = instructions.reduce(|all, next| all + BETWEEN_MESSAGES + &next);

        let mut turns = turns(prompt, &target.model, &target.seal, dialect, demands.takes_id);
        // There is nothing in it to continue.
        if turns.len() > 1 {
            turns
                .pop_if(|last| last.role == Role::Assistant && last.calls.is_empty() && last.text() == EMPTY);
        }
        let folded = system.take_if(|_| !takes(Feature::SystemRole));
        if turns.first().is_some_and(|turn| turn.role != Role::User)
            && (demands.starts_with_user || folded.is_some())
        {
            turns.insert(0, Turn::of_user(EMPTY));
        }
        if let Some((system, Turn { parts, .. })) = folded.zip(turns.first_mut()) {
            match parts.first_mut() {
                Some(Part::Text(text)) => text.insert_str(0, &(system + BETWEEN_MESSAGES)),
                _ => parts.insert(0, Part::Text(system)),
            }
        }
        if turns.last().is_some_and(|turn| turn.role != Role::User)
            && (demands.ends_with_user || !takes(Feature::Prefill))
        {
            turns.push(Turn::of_user(CONTINUE));
        }

        // Providers refuse blank sequences. All of them are applied to the reply in any case.
        let stop = prompt
            .stop_sequences
            .iter()
            .flatten()
            .filter(|stop| takes(Feature::Stop) && !stop.trim().is_empty());
        let temperature = prompt.temperature.filter(|_| takes(Feature::Temperature));
        let strict: HashSet<_> =
            parameters.strict_tools.iter().filter(|_| takes(Feature::StrictTools)).collect();
        let tools = prompt.tools().iter().map(|tool| Function {
            name: wire_name(&tool.name),
            description: tool.description.as_deref().unwrap_or_default(),
            schema: &tool.input_schema,
            is_strict: strict.contains(&tool.name),
        });
        Self {
            target,
            dialect,
            system,
            turns,
            max_tokens: prompt.max_tokens,
            temperature: temperature.map(|temperature| temperature.clamp(0.0, MAX_TEMPERATURE)),
            stop: stop.take(MAX_STOPS_SENT).collect(),
            tools: tools.collect(),
            tool_mode: if must_ask_for_call { Some(ToolMode::Auto) } else { asked_mode },
            response_format,
            parameters,
        }
    }

    /// One of the parameters that a model may do without.
    pub fn tuning<T>(&self, feature: Feature, parameter: impl Fn(&Parameters) -> Option<T>) -> Option<T> {
        self.if_taken(feature, self.parameters).and_then(parameter)
    }

    pub fn wants_single_call(&self) -> bool {
        !self.tools.is_empty() && self.parameters.single_tool_call && self.dialect.takes(Feature::SingleCall)
    }

    /// `value`, unless the endpoint refuses the feature.
    pub fn if_taken<T>(&self, feature: Feature, value: T) -> Option<T> {
        self.dialect.takes(feature).then_some(value)
    }
}

impl Function<'_> {
    /// MCP lets a tool without parameters leave out `properties`, and OpenAI does not.
    pub fn schema(&self) -> Value {
        let mut schema = self.schema.clone();
        schema.entry("properties").or_insert_with(|| Map::new().into());
        schema.into()
    }

    /// Formats differ only in what they call the schema.
    pub fn with_schema_as(&self, key: &str) -> Value {
        Value::from_iter([
            ("name", self.name.as_str().into()),
            ("description", self.description.into()),
            (key, self.schema()),
        ])
    }
}
