//! Other policies, swaps, and having none.

use std::path::Path;
use std::sync::Arc;

use mcpmend::harness::{MINUTE, SECOND};
use mcpmend::policy::Policy;
use mcpmend::shim::{Input, Memory};
use serde_json::json;

use super::{Era, Stage, text_of};
use crate::policies::{BUILTIN, COUSIN, FRAGILE, PLAIN, load};

pub fn frozen(version: &str) -> Arc<Policy> {
    load(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/policy-{version}.wasm")))
}

#[test]
fn policies_that_know_nothing_of_shims_run_one() {
    for policy in [frozen("1.0.0"), frozen("1.0.0-on-demand"), frozen("1.1.0"), load(&PLAIN)] {
        let name = policy.info().to_string();
        let mut stage =
            Stage::with(Era::Old, Some(policy), Memory::default(), |it| it.works_at = 1).connected();
        assert!(stage.can_call(), "{name}");
        stage.run_for(3 * MINUTE);
        stage.kill();
        assert!(stage.can_call_once_told(), "{name}");
        assert_eq!((stage.starts.len(), stage.shim.view().status(stage.time()).policy_trouble), (3, None));
    }
}

#[test]
fn a_swap_loses_neither_a_call_in_flight_nor_one_that_is_held() {
    for next in [frozen("1.0.0"), load(&COUSIN)] {
        let mut stage = Stage::running(Era::Old);
        stage.set(|settings| settings.stateless = vec!["*".into()]);
        for (policy, is_down) in [(&next, false), (&*BUILTIN, true), (&next, true)] {
            stage.run_for(3 * MINUTE);
            if is_down {
                stage.habits.works_at = stage.now + 900;
                stage.kill();
            }
            let id = stage.send_call(json!({ "ms": 3 * SECOND }));
            stage.run_for(SECOND);
            stage.slot.install([policy.clone()]);
            stage.feed(Input::Tick);
            let text = text_of(&stage.answer(id));
            assert!(text.starts_with("echoed"), "{}: {text}", policy.info());
        }
    }
}

#[test]
fn only_a_repair_waits_for_the_compiler() {
    let mut stage = Stage::with(Era::Old, None, Memory::default(), |_| {});
    stage.greet();
    assert!(stage.can_call() && stage.now < 200);
    stage.kill();
    let id = stage.send_call(json!({}));
    stage.run_for(SECOND);
    stage.slot.install([BUILTIN.clone()]);
    stage.feed(Input::Tick);
    assert!(text_of(&stage.answer(id)).contains("was started anew"));
}

#[test]
fn a_policy_that_fails_leaves_a_plain_relay() {
    let mut stage = Stage::with(Era::Old, Some(load(&FRAGILE)), Memory::default(), |_| {}).connected();
    stage.set(|settings| drop(settings.extra.insert("fails-on".into(), "".into())));
    for _ in 0..3 {
        stage.run_for(MINUTE);
        assert_eq!(stage.call(json!({})), ("echoed".into(), 1));
    }
    assert_eq!(stage.shim.view().status(stage.time()).servers[0].status, "unsupervised");
    stage.kill();
    assert!(stage.has_exited);
}
