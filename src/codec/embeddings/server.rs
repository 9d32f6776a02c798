//! A request for embeddings as a prompt, and vectors as its reply.

use serde_json::{Value, json};

use crate::codec::members::{
    check_known, foreign_content, invalid, many, optional, required, take, to_camel_case, whole,
};
use crate::domain::{Answer, Content, Embedding, Message, Prompt, Reason, Refusal, Role, Vector};
use crate::limits::json_cost;
use crate::mcp::json::{self, Object};

/// What token ids may stand for, which is the most that a prompt may have.
const MAX_DECODED_BYTES: usize = 4 << 20;

/// How the vectors are to be written.
#[derive(Clone, Copy, Default)]
pub enum Layout {
    #[default]
    OpenAiFloats,
    OpenAiBase64,
    GeminiBatch,
    GeminiSingle,
}

/// From the body's text, since a list of token ids may have far more values than a tree should.
pub fn decode_openai(body: &str) -> Result<(Prompt, Layout), Refusal> {
    let members = Object::parse(body).ok_or_else(|| invalid("the body is not a JSON object"))?;
    let rest = json_cost::parse(members.with(&[("input", None)]).as_bytes());
    let request = &mut rest.ok_or_else(|| invalid("the body has too many JSON values"))?;
    check_known(request, &[&["model", "dimensions", "encoding_format", "user"]])?;
    let layout = match optional::<String>(request, "encoding_format")?.as_deref() {
        None | Some("" | "float") => Layout::OpenAiFloats,
        Some("base64") => Layout::OpenAiBase64,
        Some(_) => return Err(invalid("its `encoding_format` is neither `float` nor `base64`")),
    };
    let input = members.get("input").ok_or_else(|| invalid("it lacks an `input`"))?;
    let is_one = input
        .strip_prefix('[')
        .is_none_or(|list| list.trim_start().starts_with(|c: char| c.is_ascii_digit()));
    let inputs = if is_one { Some(vec![input]) } else { json::items(input) };
    let inputs = inputs.filter(|inputs| inputs.len() <= Embedding::MAX_TEXTS).ok_or_else(too_many)?;
    let mut room = MAX_DECODED_BYTES;
    let texts = inputs.into_iter().map(|input| match json::string(input) {
        Some(text) => Ok(text.into_owned()),
        None => text_of_tokens(input, &mut room),
    });
    let asked = Embedding {
        model: required(request, "model")?,
        dimensions: dimensions(request, "dimensions")?,
        ..Embedding::default()
    };
    Ok((prompt(texts.collect::<Result<_, _>>()?, asked), layout))
}

/// LangChain sends OpenAI's token ids. No screen or approver could read those, nor could another model.
fn text_of_tokens(input: &str, room: &mut usize) -> Result<String, Refusal> {
    let unreadable = || invalid("each of its inputs must be text, or token ids of `cl100k_base`");
    let (ids, mut bytes) = (serde_json::from_str::<Vec<u32>>(input).map_err(|_| unreadable())?, Vec::new());
    for ids in ids.chunks(1024) {
        let part = tiktoken_rs::cl100k_base_singleton().decode_bytes(ids).map_err(|_| unreadable())?;
        *room = room
            .checked_sub(part.len())
            .ok_or_else(|| Refusal::new(Reason::TooLarge, "its texts are over 4 MiB"))?;
        bytes.extend(part);
    }
    // A text may have been cut inside a character.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// `model` is from the path.
pub fn decode_gemini(mut request: Value, model: String) -> Result<(Prompt, Layout), Refusal> {
    to_camel_case(&mut request);
    let (requests, layout) = match take(&mut request, "requests") {
        Value::Null => (vec![request], Layout::GeminiSingle),
        requests => (many(requests), Layout::GeminiBatch),
    };
    (requests.len() <= Embedding::MAX_TEXTS).ok_or_else(too_many)?;
    let (mut texts, mut first) = (Vec::new(), None);
    for request in &mut { requests } {
        check_known(request, &[&["model", "content", "taskType", "title", "outputDimensionality"]])?;
        let (task_type, title) = (optional(request, "taskType")?, optional(request, "title")?);
        let asked = Embedding {
            model: String::new(),
            dimensions: dimensions(request, "outputDimensionality")?,
            task_type,
            title,
        };
        if *first.get_or_insert_with(|| asked.clone()) != asked {
            return Err(invalid("all its requests must have the same task type, title and dimensions"));
        }
        let text = |mut part: Value| match part {
            Value::String(text) => Ok(text),
            _ => match part.as_object().into_iter().flatten().find(|(name, _)| *name != "text") {
                Some((name, _)) => Err(foreign_content(name)),
                None => required::<String>(&mut part, "text"),
            },
        };
        let parts = many(take(&mut take(request, "content"), "parts"));
        (!parts.is_empty()).ok_or_else(|| invalid("its `content` must be an object with `parts`"))?;
        let parts = parts.into_iter().map(text);
        texts.push(parts.collect::<Result<Vec<_>, _>>()?.join("\n"));
    }
    Ok((prompt(texts, Embedding { model, ..first.unwrap_or_default() }), layout))
}

fn dimensions(request: &mut Value, name: &str) -> Result<Option<u32>, Refusal> {
    // The gate refuses 0, and says what the range is.
    Ok(whole(request, name)?.map(|count| count.try_into().unwrap_or(0)))
}

fn too_many() -> Refusal {
    Refusal::new(Reason::TooLarge, format!("it has more than {} texts", Embedding::MAX_TEXTS))
}

fn prompt(texts: Vec<String>, asked: Embedding) -> Prompt {
    let messages =
        texts.into_iter().map(|text| Message { role: Role::User, content: Content::from_text(text) });
    let mut prompt = Prompt { messages: messages.collect(), ..Prompt::default() };
    prompt.parameters.embedding = Some(asked);
    prompt
}

impl Layout {
    /// In parts, each written when it is asked for: as text, the whole would take several times the vectors' memory.
    pub fn encode(
        self,
        Answer { embeddings, model, .. }: Answer,
        tokens: u64,
    ) -> impl Iterator<Item = Vec<u8>> + Send {
        let (start, end) = match self {
            Self::OpenAiFloats | Self::OpenAiBase64 => {
                let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
                (
                    r#"{"object":"list","data":["#,
                    format!(r#"],"model":{},"usage":{usage}}}"#, json::quote(&model)),
                )
            }
            Self::GeminiBatch => (r#"{"embeddings":["#, "]}".into()),
            Self::GeminiSingle => (r#"{"embedding":"#, "}".into()),
        };
        let items = embeddings.into_iter().enumerate().map(move |(index, vector)| self.item(index, &vector));
        [start.into()].into_iter().chain(items).chain([end.into()])
    }

    fn item(self, index: usize, vector: &Vector) -> Vec<u8> {
        let comma = if index == 0 { "" } else { "," };
        let mut item = Vec::from(match self {
            Self::OpenAiFloats | Self::OpenAiBase64 => {
                format!(r#"{comma}{{"object":"embedding","index":{index},"embedding":"#)
            }
            Self::GeminiBatch | Self::GeminiSingle => format!(r#"{comma}{{"values":"#),
        });
        let _ = match self {
            Self::OpenAiBase64 => serde_json::to_writer(&mut item, vector),
            _ => serde_json::to_writer(&mut item, &vector.0),
        };
        item.push(b'}');
        item
    }
}
