//! The commands as processes, around stand-ins for the CLI that do exactly what a test needs.

mod check;
mod examples;
mod history;
mod lazy;
mod logs;
#[cfg(target_os = "linux")]
mod machine;
mod pages;
mod policy;
mod policy_settings;
mod port;
mod prefix;
mod prune;
mod remote;
mod replay;
mod restart;
#[path = "../rig/mod.rs"]
mod rig;
mod settings;
mod setup;
mod shim;
mod signals;
mod status;
mod sync;
mod watch;
mod wrap;
mod wrapper;

use rig::{Project, WRAPPER};

/// A CLI that echoes messages, and answers every request with a status that has `$SERVERS`.
const STATUS_LOOP: &str = r#"while read -r line; do case $line in
    *control_request*) id=${line#*request_id\":\"}
        echo "{\"type\":\"control_response\",\"response\":{\"subtype\":\"success\",\"request_id\":\"${id%%\"*}\",\"response\":{\"mcpServers\":[$SERVERS]}}}";;
    *user*) echo "$line";;
esac; done"#;

/// A project whose CLI is this shell script.
fn with_cli(script: &str) -> Project {
    let mut project = Project::new();
    project.set("MCPMEND_CLAUDE", project.script("fake-cli", script)).set("MCPMEND_HOLD_SECONDS", 0);
    project
}

fn wrapper(project: &Project) -> mcpmend::Invocation {
    project.invocation(WRAPPER).args(mcpmend::STREAM_JSON_ARGS)
}

/// The same command, after a line of shell such as `ulimit -f 0`.
fn after(setup: &str, mut command: mcpmend::Invocation) -> mcpmend::Invocation {
    let program = std::mem::replace(&mut command.program, "/bin/sh".into());
    command.args.splice(..0, ["-c".into(), format!("{setup}; exec \"$0\" \"$@\"").into(), program.into()]);
    command
}
