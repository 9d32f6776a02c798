//! What `scripts/fuzz` checks, run here on its seeds. An input that once failed is among them.
//!
//! `fuzz/targets` includes these files, so they use nothing of the harness.

mod direct;
mod framing;
mod message;
mod replies;

use sluice::domain::Api;

use crate::harness::in_repo;

/// Each seed whole, and with each of its bytes left out.
fn check_seeds(target: &str, check: impl Fn(&[u8])) {
    let seeds: Vec<_> = in_repo("fuzz/seeds").join(target).read_dir().unwrap().map(Result::unwrap).collect();
    assert!(seeds.len() >= 3);
    for seed in seeds {
        eprintln!("{}", seed.path().display());
        let input = std::fs::read(seed.path()).unwrap();
        check(&input);
        (0..input.len()).for_each(|gap| check(&[&input[..gap], &input[gap + 1..]].concat()));
    }
}

#[test]
fn a_message_is_read_as_serde_json_reads_it_and_edits_keep_the_rest() {
    check_seeds("message", message::check);
}

#[test]
fn a_stream_gives_the_same_messages_however_it_is_split() {
    check_seeds("framing", framing::check);
}

#[test]
fn no_reply_of_a_worker_gets_past_the_rules() {
    check_seeds("replies", replies::check);
}

#[test]
fn each_api_of_the_direct_door_decodes_to_a_prompt_or_refuses() {
    for api in
        [Api::Chat, Api::Responses, Api::Messages, Api::GenerateContent, Api::Embeddings, Api::EmbedContent]
    {
        check_seeds(&api.to_string(), |body| direct::check(api, body));
    }
}
