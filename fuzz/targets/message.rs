#![no_main]

#[path = "../../tests/it/load/parsers/message.rs"]
mod message;

libfuzzer_sys::fuzz_target!(|input: &[u8]| message::check(input));
