//! Walks the outer levels of JSON text, and leaves the syntax of every key and value to serde_json.
//!
//! `RawValue` would do the same, but reads each value twice, which doubles the cost of a large message.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// A method gives `None` where the text is not JSON, or not of the kind that was asked for.
pub(super) struct Reader<'a> {
    rest: &'a str,
}

/// A string that borrows from the input unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Reader<'a> {
    /// `read` must take all of `text`.
    pub(super) fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut reader = Self { rest: text };
        read(&mut reader).filter(|_| reader.peek().is_none())
    }

    /// The first byte of the next token.
    pub(super) fn peek(&mut self) -> Option<u8> {
        let blanks = self.rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t'));
        self.rest = &self.rest[blanks.count()..];
        self.rest.bytes().next()
    }

    /// The text of the next value.
    pub(super) fn value(&mut self) -> Option<&'a str> {
        self.taken_by(|reader| reader.next::<IgnoredAny>().map(drop))
    }

    /// The text that `read` takes.
    pub(super) fn taken_by(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        self.peek()?;
        let before = self.rest;
        read(self)?;
        Some(&before[..before.len() - self.rest.len()])
    }

    pub(super) fn string(&mut self) -> Option<Cow<'a, str>> {
        self.next().map(|Text(text)| text)
    }

    /// `each` is given a member's key, and must read its value.
    pub(super) fn members(
        &mut self,
        mut each: impl FnMut(&mut Self, Cow<'a, str>) -> Option<()>,
    ) -> Option<()> {
        self.list(b'{', b'}', |reader| {
            let key = reader.string()?;
            reader.pass(b':')?;
            each(reader, key)
        })
    }

    pub(super) fn items(&mut self, each: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.list(b'[', b']', each)
    }

    fn list(&mut self, open: u8, close: u8, mut each: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.pass(open)?;
        if self.peek()? != close {
            each(self)?;
            while self.pass(b',').is_some() {
                each(self)?;
            }
        }
        self.pass(close)
    }

    fn pass(&mut self, mark: u8) -> Option<()> {
        (self.peek()? == mark).then(|| self.rest = &self.rest[1..])
    }

    fn next<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok()?;
        self.rest = self.rest.get(values.byte_offset()..)?;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOKENS: &[&str] = &[
        "{",
        "}",
        "[",
        "]",
        ":",
        ",",
        "\"a\"",
        "\"é\\n\"",
        "\"a\":",
        "\"",
        "1",
        "-",
        "0.5e1",
        "null",
        "tru",
        " ",
        "\n",
        "\u{c}",
        "{}",
        "\"b\":[1]",
    ];

    fn walk(reader: &mut Reader<'_>) -> Option<()> {
        match reader.peek()? {
            b'{' => reader.members(|reader, _| walk(reader)),
            b'[' => reader.items(walk),
            _ => reader.value().map(drop),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_takes_just_what_serde_json_takes(tokens in prop::collection::vec(prop::sample::select(TOKENS), 0..5)) {
            let inner = tokens.concat();
            for text in [format!("{{{inner}}}"), format!("[{inner}]"), inner] {
                let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
                prop_assert_eq!(Reader::whole(&text, walk).is_some(), is_json, "{}", text);
            }
        }
    }
}
