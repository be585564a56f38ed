//! Loading components: the built-in one, the frozen one, and files that are not policies.

use std::fs;

use mcpmend::harness::{self, Harness, SECOND, Server};
use mcpmend::journal::{Entry, Journal, JournalError, replay, replay_all};
use mcpmend::policy::{BUILTIN, LoadError};
use sha2::{Digest, Sha256};

use crate::policies::{self, HOSTILE, PLAIN, RUNTIME, load};

#[cfg(unix)]
fn output(program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> String {
    let output = std::process::Command::new(program)
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[cfg(unix)]
#[test]
fn the_built_in_policy_is_not_stale() {
    const FIX: &str = "run `scripts/build-policy --builtin`";
    let (compiler, sources) = include_str!("../../host/policy/builtin.sources").split_once('\n').unwrap();
    let script = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/build-policy");
    let module = fs::read(output(&script, &[]).trim_end()).unwrap();
    let rebuilt = wit_component::ComponentEncoder::default().module(&module).unwrap().encode().unwrap();

    assert_eq!(output(&script, &["--sources"]), sources, "{FIX}");
    // Another compiler gives other bytes.
    assert!(output("rustc", &["--version"]).trim_end() != compiler || rebuilt == BUILTIN, "{FIX}");
}

#[test]
fn what_is_not_a_policy_is_refused_with_the_cause() {
    let refusal = |bytes: &[u8]| RUNTIME.load(bytes).unwrap_err();
    let wat = |text: &str| refusal(&wat::parse_str(text).unwrap());
    assert!(matches!(refusal(b""), LoadError::Empty));
    assert!(matches!(refusal(b"fn main() {}"), LoadError::NotWasm));
    assert!(matches!(refusal(&vec![0; 17 << 20]), LoadError::TooLarge));
    for whole in [BUILTIN, &fs::read(&*PLAIN).unwrap()] {
        for length in [6, 100, whole.len() / 2, whole.len() - 1] {
            assert!(matches!(refusal(&whole[..length]), LoadError::Damaged(_)), "{length}");
        }
    }
    assert!(
        matches!(wat(r#"(module (import "wasi" "clock" (func)))"#), LoadError::Imports(name) if name == "wasi.clock")
    );
    assert!(
        matches!(wat(r#"(component (import "clock" (func)))"#), LoadError::Imports(name) if name == "clock")
    );
    assert!(matches!(wat("(module)"), LoadError::WrongInterface(_)));

    let functions = ["describe", "step", "snapshot", "adopt", "missing-servers"]
        .map(|name| format!("(export \"{name}\" (func $f))"));
    let same_names_other_types = format!(
        r#"(component (core module $m (func (export "f"))) (core instance $i (instantiate $m))
           (func $f (canon lift (core func $i "f"))) (instance $all {})
           (export "mcpmend:policy/decisions@1.0.0" (instance $all)))"#,
        functions.concat()
    );
    assert!(matches!(wat(&same_names_other_types), LoadError::WrongInterface(_)));
    let later = same_names_other_types.replace("1.0.0", "1.2.0").replacen(
        "(core",
        r#"(import "more" (func)) (core"#,
        1,
    );
    assert!(
        wat(&later)
            .to_string()
            .contains("mcpmend:policy@1.2.0, and this release has 1.0.0 and 1.1.0; upgrade")
    );
}

#[test]
fn both_shipped_policies_pass_the_safety_scenarios_and_unsafe_ones_fail_them() {
    let failed = |policy| {
        let findings = harness::check(&policy).findings.into_iter();
        findings
            .filter(|finding| finding.failure.is_some())
            .map(|finding| finding.scenario)
            .collect::<Vec<_>>()
    };
    assert_eq!([failed(policies::BUILTIN.clone()), failed(load(&PLAIN))], [[""; 0]; 2]);
    assert!(failed(load(&HOSTILE)).contains(&"releases input"));

    let edits = [
        ("tuning.rs", "reconnects: 2,", "reconnects: 9999,"),
        ("verdict.rs", "(&UNKNOWN) => Verdict::Alive", "(&UNKNOWN) => Verdict::Disconnected"),
    ];
    assert_eq!(
        failed(load(&policies::edited("restless", &edits))),
        ["is quiet when all is well", "ends in bounded steps"]
    );
}

#[test]
fn the_frozen_component_and_journal_of_version_1_still_work() {
    let frozen = RUNTIME.load(include_bytes!("../fixtures/policy-1.0.0.wasm")).unwrap();
    let journal = Journal::parse(include_str!("../fixtures/journal-1.jsonl")).unwrap();
    assert!(
        journal.entries.len() > 10
            && journal.entries[0].checkpoint.as_ref().unwrap().policy == *frozen.info()
    );
    assert_eq!(replay(&journal, |_| Some(&frozen)), None);

    let mut agent = Harness::new(frozen).with(Server::stdio("db").failing(2)).start();
    agent.run_for(2 * SECOND);
    agent.swap(policies::BUILTIN.clone()).unwrap();
    agent.run_for(5 * SECOND);
    assert_eq!((agent.reconnects("db").len(), agent.snapshot("db").phase), (2, mcpmend::Phase::Ok));
}

#[test]
fn the_frozen_component_of_1_1_0_and_its_journal_still_work() {
    let frozen = RUNTIME.load(include_bytes!("../fixtures/policy-1.1.0.wasm")).unwrap();
    let journal = Journal::parse(include_str!("../fixtures/journal-1-of-1.1.0.jsonl")).unwrap();
    let has = |wanted: fn(&Entry) -> bool| journal.entries.iter().any(wanted);
    assert!(has(|entry| entry.decision.holds == Some(true)) && has(|entry| !entry.log.is_empty()));
    assert!(has(|entry| entry.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.follows)));

    let replayed =
        replay_all(&journal, |checkpoint| Some(&*frozen).filter(|it| *it.info() == checkpoint.policy));
    assert!(replayed.compared > 20 && replayed.differences.is_empty());
    assert!(frozen.interface() == "1.1.0" && harness::check(&frozen).passed());
}

#[test]
fn the_first_interface_is_as_it_was_released() {
    let hash = Sha256::digest(
        include_str!("../../wit/policy.wit").lines().filter(|line| !line.contains("///")).collect::<String>(),
    );
    assert_eq!(hex::encode(&hash[..8]), "1dc4674bd323295c");
}

#[test]
fn a_journal_may_be_cut_short_but_not_damaged_or_newer() {
    let text = include_str!("../fixtures/journal-1.jsonl");
    let entries = |text: &str| Journal::parse(text).map(|journal| journal.entries.len());
    assert_eq!(entries(&text[..text.len() - 9]), Ok(entries(text).unwrap() - 1));
    assert_eq!(entries(&text.replacen("\n{", "\n", 1)), Err(JournalError::Damaged(2)));
    assert_eq!(
        [entries("{\"format\":2}\n"), entries("{}")],
        [Err(JournalError::Newer(2)), Err(JournalError::NotAJournal)]
    );
}
