//! The policy's life cycle.

use std::fs;

use serde_json::json;

use crate::rig::policies::{FRAGILE, HOSTILE, PLAIN};
use crate::rig::{Project, source, wait_until};
use crate::{STATUS_LOOP, with_cli};

const FILE: &str = "home/.local/share/mcpmend/policy.wasm";

#[test]
fn a_swap_reaches_every_wrapper_and_a_rollback_undoes_it() {
    let project = with_cli("exec cat > /dev/null");
    let _agents = [project.wrapped(), project.wrapped()];
    let show = || project.mcpmend(&["policy", "show", "--json"]).json();
    let names = || {
        json!([
            show()["policy"]["name"],
            show()["panes"][0]["policy"]["name"],
            show()["panes"][1]["policy"]["name"]
        ])
    };
    wait_until("both agents", || names() == json!(["default", "default", "default"]));

    let ran = project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]);
    assert!(
        ran.code == 0
            && ran.stdout.starts_with("Installed plain 1")
            && ran.stdout.contains("2 running supervisors have it"),
        "{ran:?}"
    );
    assert_eq!(names(), json!(["plain", "plain", "plain"]));
    project.mcpmend(&["policy", "export", "out.wasm"]);
    assert!(fs::read(project.path("project/out.wasm")).unwrap() == fs::read(&*PLAIN).unwrap());

    for _ in 0..2 {
        assert_eq!(project.mcpmend(&["policy", "rollback", "--json"]).json()["panes"], 2);
        assert_eq!((names(), &show()["builtin"]), (json!(["default", "default", "default"]), &json!(true)));
    }
}

#[test]
fn an_installed_policy_of_an_earlier_interface_gives_way_and_says_how_to_upgrade() {
    let project = with_cli("exec cat > /dev/null");
    project.write(FILE, fs::read(source("tests/fixtures/policy-1.1.0.wasm")).unwrap());
    let agent = project.wrapped();
    wait_until("the upgrade step", || agent.stderr().contains("`mcpmend policy new`"));
    wait_until("the built-in policy", || project.pane()["policy"]["name"] == "default");
    assert!(project.mcpmend(&["metrics"]).stdout.contains("\nmcpmend_policy_trouble 1\n"));

    assert_eq!(project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]).code, 0);
    assert!(project.mcpmend(&["metrics"]).stdout.contains("\nmcpmend_policy_trouble 0\n"));
}

#[test]
fn a_policy_that_falls_back_pages_and_is_counted() {
    let mut project = with_cli(STATUS_LOOP);
    project.write("home/.config/mcpmend/config.toml", "[policy-settings]\nvice = 'panic'");
    project.set("MCPMEND_NOTIFY", project.script("notify", "cat >> ../pages"));
    let _agent = project.set("MCPMEND_POLICY", HOSTILE.display()).wrapped();
    wait_until("the page", || project.read("pages").ends_with('\n'));

    let page: serde_json::Value = project.read("pages").parse().unwrap();
    assert!(page["code"] == "policy" && page["error"].as_str().unwrap().contains("has taken over"), "{page}");
    let counted = "mcpmend_episodes_total{outcome=\"gave_up\",server=\"mcpmend\"} 1";
    wait_until("the count", || project.mcpmend(&["metrics"]).stdout.contains(counted));
}

#[test]
fn a_file_that_fails_the_check_is_not_installed() {
    let project = Project::new();
    for (file, cause) in [
        (project.write("empty.wasm", ""), "it is empty"),
        (HOSTILE.display().to_string(), "✗ releases input"),
    ] {
        for command in ["check", "swap"] {
            let ran = project.mcpmend(&["policy", command, &file]);
            assert!(ran.code == 1 && ran.stdout.contains(cause) && !project.path(FILE).exists(), "{ran:?}");
        }
    }
    project.mcpmend(&["policy", "check", "absent.wasm"]).assert_fails_saying("can't read absent.wasm");
}

#[test]
fn what_cannot_be_read_as_a_policy_is_never_lost() {
    let project = Project::new();
    project.write(FILE, "notes");
    assert_eq!(project.mcpmend(&["policy", "show"]).code, 1);
    assert_eq!(project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]).code, 0);
    assert_eq!(project.read(&format!("{FILE}.damaged")), "notes");
    project
        .mcpmend(&["policy", "export", &project.write("notes.txt", "notes")])
        .assert_fails_saying("is not WebAssembly");
}

#[test]
fn check_and_swap_use_the_real_settings_and_a_panic_shows_with_its_line() {
    let project = Project::new();
    let fragile = FRAGILE.to_str().unwrap();
    assert_eq!(project.mcpmend(&["policy", "check", fragile]).code, 0);
    for (settings, words) in [
        ("[policy-settings]\nfails-on = 'Load'", "a panic: policy-guest/src/component.rs:"),
        ("required = ['ledger']\n[policy-settings]\nfails-on = 'ledger'", "✗ runs through deaths"),
        ("[policy-settings]\nretries = 'all'", "✗ accepts the settings\n  bad setting: `retries` must be"),
    ] {
        project.write("home/.config/mcpmend/config.toml", settings);
        for command in ["check", "swap"] {
            let ran = project.mcpmend(&["policy", command, fragile]);
            assert!(ran.code == 1 && ran.stdout.contains(words) && !project.path(FILE).exists(), "{ran:?}");
        }
    }
    let builtin = project.mcpmend(&["policy", "check"]);
    assert_eq!((builtin.code, builtin.stdout.matches('✗').count()), (1, 1), "{builtin:?}");
}

#[test]
fn a_policy_that_would_fail_only_in_one_running_agent_is_not_installed() {
    let mut project = with_cli(STATUS_LOOP);
    project.write("home/.config/mcpmend/config.toml", "[policy-settings]\nfails-on = 'ledger'");
    let server = |name| json!({ "name": name, "status": "connected", "tools": [{}] });
    let agents = ["db", "ledger"].map(|name| project.set("SERVERS", server(name)).wrapped());
    wait_until("both reports", || {
        project.mcpmend(&["status", "--json"]).stdout.matches("\"reported\":true").count() == 2
    });
    assert_eq!(project.mcpmend(&["policy", "swap", PLAIN.to_str().unwrap()]).code, 0);

    let ran = project.mcpmend(&["policy", "swap", FRAGILE.to_str().unwrap(), "--json"]);
    let panes = &ran.json()["panes"];
    assert_eq!(
        (ran.code, &panes["tried"], &panes["failures"][0]["pane"]),
        (1, &json!(2), &json!(agents[1].pid().to_string()))
    );
    assert!(fs::read(project.path(FILE)).unwrap() == fs::read(&*PLAIN).unwrap());
}

#[test]
fn a_log_shows_in_the_doctor_the_replay_and_the_debug_log_as_text_and_without_secrets() {
    let mut project = with_cli(STATUS_LOOP);
    let words = "the key is sk-0123456789 \u{202e}";
    project.write(
        "home/.config/mcpmend/config.toml",
        format!("[policy-settings]\nvice = 'blabs'\nwords = '{words}'"),
    );
    project.set("MCPMEND_POLICY", HOSTILE.display()).set("MY_API_KEY", "sk-0123456789");
    let agent = project.set("MCPMEND_LOG", "debug").wrapped();
    project.env.remove("MCPMEND_LOG");

    let replay = || {
        project
            .journals()
            .pop()
            .map(|journal| project.mcpmend(&["policy", "replay", journal.to_str().unwrap()]).stdout)
    };
    let places: [&dyn Fn() -> String; 3] =
        [&|| project.mcpmend(&["doctor"]).stdout, &|| replay().unwrap_or_default(), &|| agent.stderr()];
    for place in places {
        wait_until("the line", || place().contains("error: the key is *** "));
        assert!(!place().contains("0123456789") && !place().contains('\u{202e}'));
    }
}

#[test]
fn new_takes_only_an_empty_folder_and_names_the_policy_after_it() {
    let project = Project::new();
    project.write("project/mine/notes.txt", "notes");
    project.mcpmend(&["policy", "new", "mine"]).assert_fails_saying("mine is not empty");
    project
        .mcpmend(&["policy", "new", "mine/notes.txt"])
        .assert_fails_saying("can't make a policy in mine/notes.txt");
    assert_eq!(fs::read_dir(project.path("project/mine")).unwrap().count(), 1);

    project.write("project/cloned/.git/HEAD", "");
    for (folder, name) in [
        ("a/b/My \"Policy\"", "my-policy"),
        ("2nd", "policy-2nd"),
        ("方針", "policy"),
        ("cloned/.", "cloned"),
    ] {
        assert_eq!(project.mcpmend(&["policy", "new", folder, "--json"]).json()["name"], name);
        assert!(
            project.read(&format!("project/{folder}/Cargo.toml")).contains(&format!("name = \"{name}\""))
        );
    }
}
