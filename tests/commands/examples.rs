//! The example with its own process handling, around a CLI that is hard to end.

use crate::rig::{Agent, example, run_raw};
use crate::{STATUS_LOOP, with_cli};

#[test]
fn a_cli_that_stays_in_the_way_of_its_restart_is_killed() {
    let stubborn = format!(
        r#"[ -e ran ] && SERVERS='{{"name":"db","status":"connected","tools":[1]}}'
        {STATUS_LOOP}; [ -e ran ] && exit 7; touch ran; trap '' TERM; exec sleep 600"#
    );
    let mut project = with_cli(&stubborn);
    project.set("SERVERS", r#"{"name":"db","status":"failed"}"#);
    let mut agent =
        Agent::start(&project.invocation(example("own_process")).args([&project.env["MCPMEND_CLAUDE"]]));
    agent.notice("db", "ok");
    agent.close_stdin();
    assert_eq!(agent.exit().code(), Some(7));
    assert_eq!(
        (agent.states("db"), project.processes()),
        (["healing", "restarting", "ok"].map(Into::into).into(), vec![])
    );
}

#[test]
fn all_output_is_passed_on_before_the_exit() {
    let project = with_cli("head -c 20000000 /dev/zero; exit 3");
    let ran =
        run_raw(&project.invocation(example("own_process")).args([&project.env["MCPMEND_CLAUDE"]]), b"");
    assert_eq!((ran.stdout.len(), ran.status.code()), (20_000_000, Some(3)));
}
