//! Finds whom an unreadable message was for, so that one request fails and none is left waiting.

use super::json::Object;

/// All that is known of a message that could not be read. Ids are JSON text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageId {
    Request(String),
    Response(String),
    Unknown,
}

/// Keeps the top level of a JSON object, with `0` for each nested value. It takes the message in
/// pieces and in constant memory, because an oversized one is never held whole.
#[derive(Default)]
pub struct Outline {
    top: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    const LIMIT: usize = 4096;

    pub fn of(bytes: &[u8]) -> MessageId {
        let mut outline = Self::default();
        outline.feed(bytes);
        outline.finish()
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let outer = self.depth;
            match byte {
                // What stands outside the object, such as SSE fields, is not JSON.
                _ if outer == 0 && byte != b'{' => continue,
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if outer <= 1 && self.top.len() < Self::LIMIT {
                self.top.push(if self.depth > 1 { b'0' } else { byte });
            }
        }
    }

    pub fn finish(self) -> MessageId {
        let top = Object::or_empty(str::from_utf8(&self.top).ok());
        match top.get("id").map(str::to_owned) {
            Some(id) if top.get("method").is_some() => MessageId::Request(id),
            // A child's stray print may have an id too.
            Some(id) if top.get("result").or(top.get("error")).is_some() => MessageId::Response(id),
            _ => MessageId::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_level_id_is_found_wherever_it_stands() {
        let broken = br#"{"result":{"id":1,"text":"}\"{","n":[NaN]},"jsonrpc":"2.0","id":"a"}"#;
        assert_eq!(Outline::of(broken), MessageId::Response("\"a\"".into()));
        assert_eq!(Outline::of(br#"{"id":7,"method":"a","method":"b"}"#), MessageId::Request("7".into()));
        assert_eq!(Outline::of(b"Server started"), MessageId::Unknown);
    }
}
