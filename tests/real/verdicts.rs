//! `mcpmend run` in the place of `claude -p`: its formats and its exit code.

use serde_json::{Value, json};

use crate::rig::{Project, Ran, run};

on_both_versions!(
    each_format_is_what_the_cli_prints,
    a_required_server_that_was_lost_is_exit_4_even_if_it_came_back
);

const ONLY_WITH_STREAMED_INPUT: [&str; 2] = ["model_usage_since_last_result", "written_at"];

/// Without what differs from run to run.
fn outline(ran: &Ran) -> (i32, Vec<Value>) {
    fn of(frame: &Value) -> Value {
        match frame {
            Value::Array(frames) => frames.iter().map(of).collect(),
            Value::Object(fields) => {
                let keys = fields.keys().filter(|key| !ONLY_WITH_STREAMED_INPUT.contains(&key.as_str()));
                json!([frame["type"], frame["subtype"], frame["result"], Vec::from_iter(keys)])
            }
            other => other.clone(),
        }
    }
    let line = |line: &str| serde_json::from_str(line).map_or_else(|_| line.into(), |frame| of(&frame));
    (ran.code, ran.stdout.split_inclusive('\n').map(line).collect())
}

fn each_format_is_what_the_cli_prints(version: &str) {
    let mut project = Project::on(version);
    let db = project.server("db", json!({}));
    for format in [
        &["--output-format", "text"][..],
        &["--output-format=json"],
        &["--output-format", "json", "--verbose"],
        &["--output-format", "stream-json", "--verbose"],
        &["--max-turns=1"],
        &["--max-budget-usd=0.0000001"],
    ] {
        let args = [format, &["--allowedTools=mcp__db"]].concat();
        let bare = project.invocation(&project.env["MCPMEND_CLAUDE"]).args(["-p", "use mcp__db__echo"]);
        let bare = run(&bare.args(&args), b"");
        // A repair leaves no trace.
        db.fail_next(2 * usize::from(version == crate::rig::NEW));
        let ours = project.mcpmend(&[&["run", "use mcp__db__echo", "--"], &args[..]].concat());
        assert_eq!(outline(&ours), outline(&bare), "{format:?}");
    }
    project
        .mcpmend(&["run", "hi", "--", "--output-format=xml"])
        .assert_fails_saying("text, json or stream-json");
    project.mcpmend(&["run", "--", "--input-format=stream-json"]).assert_fails_saying("`mcpmend-claude`");
}

fn a_required_server_that_was_lost_is_exit_4_even_if_it_came_back(version: &str) {
    let mut project = Project::on(version);
    let _servers = [project.server("db", json!({})), project.server("other", json!({}))];
    let verdict = |required: &str, prompt: &str| {
        let allowed = &project.allow_args()[0];
        let ran = project.mcpmend(&[
            "run",
            "--json",
            "--fail-on-outage",
            "--require",
            required,
            prompt,
            "--",
            allowed,
        ]);
        assert_eq!(ran.stderr.contains("was down during the run"), ran.code == 4, "{ran:?}");
        (ran.code, ran.json()["outages"].take())
    };
    assert_eq!(verdict("db", "use mcp__db__echo"), (0, json!([])));
    assert_eq!(verdict("db", "use mcp__other__echo {\"die\":1}"), (0, json!([])));
    assert_eq!(verdict("db", "use mcp__db__echo {\"die\":1}"), (4, json!(["db"])));
    let args = "run hello --fail-on-outage -- --output-format json --verbose";
    let without_the_flag = project.invocation(crate::rig::MCPMEND).envs([("MCPMEND_REQUIRED", "absent")]);
    let ran = run(&without_the_flag.args(args.split(' ')), b"");
    assert_eq!(ran.code, 4);
    let frames = ran.json();
    assert!(frames.as_array().unwrap().iter().any(|frame| frame["outages"] == json!(["absent"])));

    // No call fails here, and the CLI's status has no word of it.
    let kill =
        json!({ "command": format!("kill -9 $(head -1 {0}/starts)", project.path("servers/db").display()) });
    std::fs::remove_file(project.path("servers/db/starts")).unwrap();
    assert_eq!(verdict("db", &format!("use Bash {kill}")), (4, json!(["db"])));
}
