//! No config panics the remover, and none of its env or header values is left in a text.

#![no_main]

use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [env, header, argument, url, around] =
        std::array::from_fn(|index| input.split('|').nth(index).unwrap_or_default());
    let config = json!({ "env": { "A": env }, "headers": { "A": header }, "args": [argument], "url": url, "command": around });
    let mut secrets = mcpmend::internal::Secrets::default();
    secrets.learn(&config, &|name| (name == "A").then(|| argument.into()));

    // Variables are expanded, and the mask could complete a secret that holds its own character.
    // A phrase of the CLI's is never masked, and none of those has a `~`.
    let is_secret = |value: &&str| {
        value.chars().count() >= 8 && value.contains('~') && !value.contains("${") && !value.contains('*')
    };
    for secret in [env, header].into_iter().filter(is_secret) {
        assert!(!secrets.remove(&[around, secret, secret, around].concat()).contains(secret));
    }
});
