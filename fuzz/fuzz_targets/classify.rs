//! No line panics the classifier, or the splicing of a note.

#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    mcpmend::internal::classify(line);
    mcpmend::observed::parse_init(line);
});
