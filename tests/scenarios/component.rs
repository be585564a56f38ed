//! Loading components: the built-in one, an outdated one, and files that are not policies.

use std::fs;

use mcpmend::harness;
use mcpmend::journal::{Journal, JournalError, replay_all};
use mcpmend::policy::types::Action;
use mcpmend::policy::{BUILTIN, LoadError};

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

    let functions = ["describe", "check-settings", "step", "snapshot", "adopt", "missing-servers"]
        .map(|name| format!("(export \"{name}\" (func $f))"));
    let same_names_other_types = format!(
        r#"(component (core module $m (func (export "f"))) (core instance $i (instantiate $m))
           (func $f (canon lift (core func $i "f"))) (instance $all {})
           (export "mcpmend:policy/decisions@2.0.0" (instance $all)))"#,
        functions.concat()
    );
    assert!(matches!(wat(&same_names_other_types), LoadError::WrongInterface(_)));
    let later = same_names_other_types.replace("2.0.0", "2.1.0").replacen(
        "(core",
        r#"(import "more" (func)) (core"#,
        1,
    );
    assert!(
        wat(&later).to_string().contains("mcpmend:policy@2.1.0, and this release runs only 2.0.0; upgrade")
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
    let of_hostile = failed(load(&HOSTILE));
    let expected = [
        "releases input",
        "in a shim, answers each call while the server is down",
        "in a shim, starts a server again that has died of a ping",
    ];
    assert_eq!(of_hostile, expected);

    let edits = [
        ("src/settings/tuning.rs", "reconnects: 2,", "reconnects: 9999,"),
        ("src/shim/exited.rs", "_ if !self.repairs()", "_ if false"),
        ("src/shim/exited.rs", "(None, None) => None,", "(None, None) => Some(exit.at + 60_000),"),
        ("src/agent/evidence.rs", "report.tools == 0 && has_just", "has_just"),
    ];
    assert_eq!(
        failed(load(&policies::edited("restless", &edits))),
        [
            "is quiet when all is well",
            "ends in bounded steps",
            "in a shim, ends in bounded steps",
            "in a shim, starts nothing with auto off"
        ]
    );
}

#[test]
fn a_component_of_an_earlier_interface_is_refused_with_the_upgrade_step() {
    let refusal = RUNTIME.load(include_bytes!("../fixtures/policy-1.1.0.wasm")).unwrap_err().to_string();
    assert!(
        refusal.contains("mcpmend:policy@1.1.0") && refusal.contains("`mcpmend policy new`"),
        "{refusal}"
    );
}

#[test]
fn a_journal_of_format_1_opens_whole_and_is_not_run_again() {
    for text in
        [include_str!("../fixtures/journal-1.jsonl"), include_str!("../fixtures/journal-1-of-1.1.0.jsonl")]
    {
        let journal = Journal::parse(text).unwrap();
        let count = |is_it: fn(&Action) -> bool| {
            journal
                .entries
                .iter()
                .flat_map(|entry| &entry.decision.actions)
                .filter(|action| is_it(action))
                .count()
        };
        assert_eq!(journal.entries.len(), text.lines().count() - 1);
        assert_eq!(count(|it| matches!(it, Action::Record(_))), text.matches("{\"Notice\"").count());
        assert_eq!(count(|it| *it == Action::HoldInput), text.matches("\"holds\":true").count());
        assert!(journal.is_outdated && replay_all(&journal, |_| Some(&policies::BUILTIN)).compared == 0);
    }
    let journal = Journal::parse(include_str!("../fixtures/journal-1-of-1.1.0.jsonl")).unwrap();
    let settings = &journal.entries[0].checkpoint.as_ref().unwrap().settings;
    let own: serde_json::Value = settings.policy_settings.parse().unwrap();
    assert_eq!(
        (settings.hold_seconds, own),
        (15, serde_json::json!({ "retries": 1, "servers": { "web": { "reconnects": 1 } } }))
    );
}

#[test]
fn a_policy_that_never_repairs_gets_a_remark() {
    let remarks =
        |policy| harness::check(&policy).findings.into_iter().filter_map(|it| it.remark).collect::<Vec<_>>();
    assert_eq!(remarks(policies::BUILTIN.clone()), [""; 0]);
    assert_eq!(
        remarks(load(&HOSTILE)),
        ["It never repaired a server that had failed once on an agent's pipes or in a shim."]
    );
}

#[test]
fn a_journal_may_be_cut_short_but_not_damaged_or_newer() {
    let text = include_str!("../fixtures/journal-1.jsonl");
    let entries = |text: &str| Journal::parse(text).map(|journal| journal.entries.len());
    assert_eq!(entries(&text[..text.len() - 9]), Ok(entries(text).unwrap() - 1));
    assert_eq!(entries(&text.replacen("\n{", "\n", 1)), Err(JournalError::Damaged(2)));
    assert_eq!(
        [entries("{\"format\":3}\n"), entries("{}")],
        [Err(JournalError::Newer(3)), Err(JournalError::NotAJournal)]
    );
}
