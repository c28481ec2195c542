//! The first byte chooses the parser. With its top bit set, the rest is spliced into that parser's
//! sample, so that a run needs no corpus to start from.
#![no_main]

use node53_fuzz::PARSERS;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, place, rest @ ..] = data else {
        return;
    };
    let parser = &PARSERS[usize::from(choice & 0x7f) % PARSERS.len()];
    let sample = if choice & 0x80 == 0 {
        &[]
    } else {
        parser.sample.as_bytes()
    };
    let (before, after) = sample.split_at(usize::from(*place) * sample.len() / 255);
    (parser.parse)(&String::from_utf8_lossy(&[before, rest, after].concat()));
});
