//! Stories on the harness: the built component in wasmtime, a simulated CLI and a fake clock.

mod bounded;
mod component;
mod configs;
mod demand;
mod dependency;
mod evidence;
mod failures;
mod guards;
mod hold;
mod ladder;
mod launch;
mod layers;
mod log;
mod manual;
mod observed;
#[path = "../rig/policies.rs"]
mod policies;
mod processes;
mod property;
mod restart;
mod secrets;
mod sessions;
mod shim;
mod supervisor;
mod swap;
mod telling;
mod transparency;
mod tuning;

use mcpmend::harness::{Harness, SECOND, Server};

const PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// Not started yet.
fn agent(servers: impl IntoIterator<Item = Server>) -> Harness {
    servers.into_iter().fold(Harness::new(policies::BUILTIN.clone()), Harness::with)
}

/// Not started yet. `db` is required, and the shell prefix refuses it.
fn sandboxed() -> Harness {
    agent([Server::stdio("db").and(|db| db.refused_by_prefix = true)])
        .invocation(|cli| cli.envs([(PREFIX, "sandbox")]))
        .settings(|settings| (settings.required, settings.drop_prefix) = (vec!["db".into()], true))
}

/// Started, with its servers connected.
fn running(agent: Harness) -> Harness {
    let mut agent = agent.start();
    agent.run_for(10 * SECOND);
    agent
}

/// A turn, with time for whatever goes ahead of it.
fn turn(agent: &mut Harness, prompt: &str) {
    agent.say(prompt);
    agent.run_for(4 * SECOND);
}

/// Replaces `[policy-settings]`.
fn tuned(own: serde_json::Value) -> impl FnOnce(&mut mcpmend::Settings) {
    move |settings| settings.extra = serde_json::from_value(own).unwrap()
}

fn requiring_db(settings: &mut mcpmend::Settings) {
    settings.required = vec!["db".into()];
}

/// Property tests are the same on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
