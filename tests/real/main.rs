//! The product on the real, pinned CLI. Run `scripts/install-rig` first.

/// Makes `story::new` and `story::old` of a `fn story(version: &str)`.
macro_rules! on_both_versions {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            #[test]
            fn new() {
                super::$story(crate::rig::NEW);
            }

            #[test]
            fn old() {
                super::$story(crate::rig::OLD);
            }
        }
    )*};
}

/// Makes a test for each agent that a shim serves, or for those named, of a `fn story(client: Client)`.
macro_rules! for_each_client {
    ($($story:ident),*) => {$(
        for_each_client!($story: terminal ClaudeTerminal, print ClaudePrint, codex Codex, gemini Gemini, opencode Opencode);
    )*};
    ($story:ident: $($name:ident $client:ident),*) => {
        mod $story {$(
            #[test]
            fn $name() {
                super::$story(crate::rig::client::Client::$client);
            }
        )*}
    };
}

mod agentmux;
mod attached;
mod author;
mod check;
mod contract;
mod diagnoses;
mod differential;
mod embedding;
mod guard;
mod guide;
mod healing;
mod liveness;
mod monitoring;
mod operator;
mod person;
mod reloads;
mod replacing;
mod restart;
#[path = "../rig/mod.rs"]
mod rig;
mod rules;
mod run;
mod sdks;
mod shim;
mod swap;
mod verdicts;
