#![no_main]

#[path = "../../tests/it/load/parsers/replies.rs"]
mod replies;

libfuzzer_sys::fuzz_target!(|input: &[u8]| replies::check(input));
