//! Finds every text that a model or a server would read, in MCP's JSON.

use serde_json::Value;

type Visitor<'a> = dyn FnMut(&mut String) + 'a;

/// Where a value stands. Only its place makes it media: a tool's input may look like a block too.
#[derive(Clone, Copy)]
enum Place {
    /// A prompt, one of its messages, or an answer.
    Envelope,
    Block,
    Resource,
    Other,
}

/// Visits the strings of a prompt or an answer, keys included, but for base64 media.
pub(super) fn visit(subject: &mut Value, visitor: &mut Visitor) {
    walk(subject, Place::Envelope, visitor);
}

/// The parser has bounded the depth.
fn walk(value: &mut Value, place: Place, visitor: &mut Visitor) {
    match value {
        Value::String(text) => visitor(text),
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, place, visitor)),
        Value::Object(members) => {
            let kind = members.get("type").and_then(Value::as_str).unwrap_or_default().to_owned();
            for (mut key, mut member) in std::mem::take(members) {
                match (place, kind.as_str(), key.as_str()) {
                    (Place::Block, "image" | "audio", "data") | (Place::Resource, _, "blob") => {}
                    // MCP's own words, which a broad pattern must not break.
                    (Place::Envelope, _, "role") | (Place::Block, _, "type") => {}
                    (Place::Envelope, _, "messages") => walk(&mut member, Place::Envelope, visitor),
                    (Place::Envelope, _, "content") | (Place::Block, "tool_result", "content") => {
                        walk(&mut member, Place::Block, visitor);
                    }
                    (Place::Block, "resource", "resource") => walk(&mut member, Place::Resource, visitor),
                    (Place::Other, ..) => {
                        visitor(&mut key);
                        walk(&mut member, Place::Other, visitor);
                    }
                    _ => walk(&mut member, Place::Other, visitor),
                }
                members.insert(key, member);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_text_is_visited_and_no_media() {
        let prompt = |text: &str| {
            let image = json!({"type": "image", "data": "x", "mimeType": "image/png"});
            let resource = json!({"type": "resource", "resource": {"uri": text, "blob": "x"}});
            let blocks = json!([
                image,
                {"type": "audio", "data": "x"},
                {"type": "tool_use", "name": text, "input": {"type": "image", "data": text, text: 1}},
                {"type": "tool_result", "content": [{"type": "text", "text": text}, image, resource], "structuredContent": {"blob": text}},
            ]);
            let tool = json!({"description": text, "inputSchema": {"properties": {text: {"enum": [text]}}}});
            json!({"systemPrompt": text, "stopSequences": [text], "messages": [{"role": "user", "content": blocks}], "tools": [tool]})
        };
        let mut visited = prompt("x");
        visit(&mut visited, &mut |text| {
            if text == "x" {
                *text = "seen".into();
            }
        });
        assert_eq!(visited, prompt("seen"));
    }
}
