#![no_main]

#[path = "../../tests/it/load/parsers/direct.rs"]
mod direct;

libfuzzer_sys::fuzz_target!(|input: &[u8]| direct::check(sluice::domain::Api::Chat, input));
