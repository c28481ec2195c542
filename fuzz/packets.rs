//! A captured packet is anyone's bytes.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| node53_fuzz::read_bytes(data));
