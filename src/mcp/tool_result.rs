//! The result of a tool call.

use super::json::{self, Object};

/// `result` with one more block of text at its end. `None` unless it is a final result, and a success.
pub fn with_text(result: &str, text: &str) -> Option<String> {
    let result = Object::parse(result)?;
    let is_final =
        result.string("resultType").is_none_or(|kind| kind == "complete") && result.object("task").is_none();
    if !is_final || result.get("isError") == Some("true") {
        return None;
    }
    // The list is not parsed, so its length does not matter.
    let blocks = result
        .get("content")
        .filter(|content| *content != "null")
        .unwrap_or("[]")
        .strip_circumfix('[', ']')?;
    let comma = if blocks.trim().is_empty() { "" } else { "," };
    let block = json::object([("type", "\"text\""), ("text", &json::quote(text))]);
    Some(result.with(&[("content", Some(&format!("[{blocks}{comma}{block}]")))]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_gains_a_block_and_keeps_its_other_bytes() {
        let block = r#"{"type":"text","text":"note"}"#;
        for (result, expected) in [
            (r#"{"content":[1.50 ], "n":1e2}"#, format!(r#"{{"content":[1.50 ,{block}], "n":1e2}}"#)),
            (r#"{"content":[ ],"isError":false}"#, format!(r#"{{"content":[ {block}],"isError":false}}"#)),
            (r#"{"structuredContent":{}}"#, format!(r#"{{"structuredContent":{{}},"content":[{block}]}}"#)),
        ] {
            assert_eq!(with_text(result, "note"), Some(expected));
        }
        for result in
            [r#"{"isError":true}"#, r#"{"resultType":"task"}"#, r#"{"task":{}}"#, r#"{"content":"x"}"#, "7"]
        {
            assert_eq!(with_text(result, "note"), None, "{result}");
        }
    }
}
