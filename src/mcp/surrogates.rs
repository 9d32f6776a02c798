//! Half of a surrogate pair, as is left where a program cuts a UTF-16 string inside an emoji. JSON's grammar
//! allows it, and no Rust string can hold it.

use std::borrow::Cow;

const ESCAPE_LENGTH: usize = 6;

/// `json`, with U+FFFD in place of each such half.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    let (bytes, mut mended, mut pair_end) = (json.as_bytes(), Cow::Borrowed(json), 0);
    let unit_at =
        |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE_LENGTH)?.strip_prefix("\\u")?, 16).ok();
    for at in memchr::memmem::find_iter(bytes, b"\\u") {
        let Some(unit @ 0xd800..=0xdfff) = unit_at(at).filter(|_| at >= pair_end) else { continue };
        if bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1 {
            continue;
        }
        if unit < 0xdc00 && matches!(unit_at(at + ESCAPE_LENGTH), Some(0xdc00..=0xdfff)) {
            pair_end = at + 2 * ESCAPE_LENGTH;
        } else {
            mended.to_mut().replace_range(at..at + ESCAPE_LENGTH, "\\ufffd");
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_half_without_its_partner_is_replaced() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00\ud83d\ud83d\ude00""#, "\u{fffd}\u{fffd}😀"),
            (r#""\\ud83d \\\ud83d\n\u00e9""#, "\\ud83d \\\u{fffd}\né"),
            (r#""\\ud83d\ude00""#, "\\ud83d\u{fffd}"),
        ] {
            assert_eq!(serde_json::from_str::<String>(&replace_lone_surrogates(json)).unwrap(), text);
        }
        assert_eq!(replace_lone_surrogates(r#""\ud83é\u"#), r#""\ud83é\u"#);
    }
}
