//! What a peer's JSON costs once it is parsed. That depends on its shape: `[],` is three bytes, and
//! becomes hundreds.

use serde::de::DeserializeOwned;

use crate::mcp::replace_lone_surrogates;

/// In one prompt or answer.
pub const MAX_VALUES: usize = 65_536;
/// A prompt is held as it came, with Sluice's system prompt, and in a worker's or a provider's format.
const COST_PER_BYTE: usize = 6;
/// The dearest value is an object with one member, in each of those copies.
const COST_PER_VALUE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("has more than {MAX_VALUES} JSON values")]
pub struct TooManyValues;

/// The most memory that `json` takes from now until its answer. It is found without parsing.
pub fn of(json: &[u8]) -> Result<usize, TooManyValues> {
    Ok(json.len() * COST_PER_BYTE + count_values(json)? * COST_PER_VALUE)
}

/// As `of`, for a job. It may have an answer beside its prompt, and so more values than either.
pub fn of_job(json: &[u8]) -> usize {
    json.len() * COST_PER_BYTE + values(json).count() * COST_PER_VALUE
}

/// As `of_job`, for a prompt beside its row and its rules. Their values are plain fields once parsed.
pub fn of_submission(json: &[u8]) -> usize {
    const PLAIN_VALUES: usize = 40;
    of_job(json).saturating_sub(PLAIN_VALUES * COST_PER_VALUE).max(json.len() * COST_PER_BYTE)
}

pub fn has_more_values(json: &[u8], count: usize) -> bool {
    values(json).nth(count).is_some()
}

/// `None` if it is not a `T`, or has too many values.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    count_values(json).ok()?;
    serde_json::from_str(&replace_lone_surrogates(simdutf8::basic::from_utf8(json).ok()?)).ok()
}

pub fn count_values(json: &[u8]) -> Result<usize, TooManyValues> {
    Some(values(json).take(MAX_VALUES + 1).count()).filter(|count| *count <= MAX_VALUES).ok_or(TooManyValues)
}

/// Where each value begins, roughly: all but the outermost follow a bracket or a comma.
fn values(json: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), |&(mut at)| {
        loop {
            match json.get(at)? {
                b'[' | b'{' | b',' => return Some(at + 1),
                b'"' => at = end_of_string(json, at + 1),
                _ => at += 1,
            }
        }
    })
}

/// Just past the quote that ends the string whose text begins at `start`.
fn end_of_string(json: &[u8], start: usize) -> usize {
    let text = &json[start..];
    let is_escaped =
        |quote: &usize| text[..*quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', text)
        .find(|quote| !is_escaped(quote))
        .map_or(json.len(), |quote| start + quote + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_and_the_text_of_strings_is_not() {
        for (json, values) in
            [(r#"{"a":[1,2,{"b":null}]}"#, 6), (r#"["[{,\",[", "\\", 1]"#, 4), (r#""never ends, ever"#, 1)]
        {
            assert_eq!(count_values(json.as_bytes()), Ok(values), "{json}");
        }
        let zeros = |count| format!("[{}]", vec!["0"; count].join(","));
        assert_eq!(count_values(zeros(MAX_VALUES - 1).as_bytes()), Ok(MAX_VALUES));
        assert_eq!(parse::<Vec<u8>>(zeros(MAX_VALUES).as_bytes()), None);
    }
}
