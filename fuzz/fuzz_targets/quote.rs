//! Whatever the text, its quotation is one short, plain line with no marker, tag or second quote in it.

#![no_main]

#[path = "../../policy-guest/src/quote.rs"]
mod quote;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let quoted = quote::quote(text);
    let inside = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap();
    assert!(
        !inside.contains(['"', '[', ']', '<', '>', '［', '］', '＜', '＞'])
            && !inside.contains(mcpmend::internal::text::is_unprintable)
    );
    assert!(inside.chars().count() <= 301);
});
