//! The direct door's decoders. Whatever one makes of a body must be a prompt that the gate can read back, that
//! is no larger than the body accounts for, and whose answer can be written in the same API.

use sluice::direct::{Encoding, decode};
use sluice::domain::*;
use sluice::limits::Account;

/// The most text that a byte of the body stands for: a token id of two bytes can be 128 long.
const GROWTH: usize = 128;

pub(crate) fn check(api: Api, body: &[u8]) {
    let Ok((prompt, encoding)) = decode(api, body, Some("m".into()), &Account::unlimited()) else {
        return;
    };
    let params = serde_json::to_string(&prompt).unwrap();
    assert!(params.len() <= GROWTH * (body.len() + 2), "{params}");
    assert_eq!(prompt.kind(), api.kind());
    let read: Prompt = serde_json::from_str(&params).unwrap();
    assert_eq!(read.messages.len(), prompt.messages.len());
    assert!(read.worst_tokens().input >= read.bytes());

    match encoding {
        Encoding::Completion(format, delivery) => {
            let last = prompt.messages.last().map(|message| &message.content);
            let calls = last.into_iter().flat_map(Content::tool_uses).cloned().collect();
            let answer = Answer::new(
                Content::from_reply(last.map(Content::text).unwrap_or_default(), calls),
                "m".into(),
                None,
            );
            let events =
                format.encode_events(format.encode_answer(&answer, Tokens::default(), &delivery), &delivery);
            // No text of the answer can end an event or begin another.
            for line in events
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with("event: ") && *line != "data: [DONE]")
            {
                serde_json::from_str::<serde::de::IgnoredAny>(line.strip_prefix("data: ").unwrap()).unwrap();
            }
        }
        // The gate refuses a request without a text.
        Encoding::Vectors(layout) if !prompt.messages.is_empty() => {
            let answer = Answer::of_vectors(vec![Vector(vec![0.5]); prompt.messages.len()], "m".into());
            serde_json::from_slice::<serde::de::IgnoredAny>(
                &layout.encode(answer, 1).flatten().collect::<Vec<_>>(),
            )
            .unwrap();
        }
        Encoding::Vectors(_) => {}
    }
}
