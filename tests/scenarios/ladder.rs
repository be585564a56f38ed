use mcpmend::HealOutcome::{AlreadyHealing, Connected, NoStatusYet, Started, UnknownServer};
use mcpmend::Phase::{self, Checking, GaveUp, Healing};
use mcpmend::harness::{HOUR, MINUTE, SECOND, Seen, Server};
use mcpmend::status::{Awaited, Cause};
use serde_json::json;

use crate::{agent, requiring_db};

#[test]
fn a_failed_server_is_reconnected_at_once_and_again_five_seconds_after_that_fails() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(2 * SECOND);
    let waiting = agent.snapshot("db");
    assert_eq!((waiting.phase, &*waiting.status, waiting.reconnects), (Healing, "failed", 1));
    assert_eq!(waiting.last_error.as_deref(), Some("Connection closed"));
    agent.run_for(10 * SECOND);

    let [first, second] = agent.reconnects("db")[..] else { panic!("{:?}", agent.timeline()) };
    assert!(first < 550 && (5200..5210).contains(&(second - first)), "{first} {second}");
    assert_eq!(
        waiting.awaiting.map(|wait| (wait.what, wait.in_ms)),
        Some((Awaited::NextReconnect, Some(second - 2000)))
    );
    assert_eq!((agent.states("db"), agent.spawns().len()), (vec![Healing, GaveUp], 1));
}

#[test]
fn a_reconnect_that_claims_success_counts_only_when_a_status_says_so() {
    let mut agent = agent([Server::stdio("db").and(|db| db.status = Some("failed".into()))]).start();
    agent.run_for(4 * SECOND);
    let reconnect = agent.reconnects("db")[0];
    let looks: Vec<_> =
        agent.times(|seen| *seen == Seen::Status).into_iter().filter(|&at| at > reconnect).collect();
    assert_eq!(looks, [reconnect + 200, reconnect + 2201]);
    assert_eq!(agent.states("db"), [Healing]);
}

#[test]
fn the_second_look_can_find_it_connected() {
    let mut agent = agent([Server::stdio("db").and(|db| db.status = Some("failed".into()))]).start();
    agent.run_for(SECOND);
    agent.server("db").status = None;
    agent.run_for(10 * SECOND);
    assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![Healing, Phase::Ok], 1));
}

#[test]
fn a_pending_server_is_asked_about_twice_in_thirty_seconds_and_then_counts_as_failed() {
    let mut agent =
        agent([Server::remote("db").hanging()]).settings(|settings| settings.hold_seconds = 0).start();
    agent.say("hello");
    agent.run_for(30 * SECOND);
    assert_eq!((agent.snapshot("db").phase, agent.notices().len()), (Checking, 0));
    agent.run_for(SECOND);

    let looks: Vec<_> =
        agent.times(|seen| *seen == Seen::Status).iter().map(|at| at / SECOND).filter(|&at| at > 0).collect();
    assert_eq!(looks[..2], [15, 30]);
    assert_eq!((agent.states("db"), agent.snapshot("db").cause), (vec![Healing], Some(Cause::TimedOut)));
}

#[test]
fn a_start_may_take_as_long_as_the_operator_lets_the_cli_wait() {
    let mut agent = agent([Server::stdio("db").slow(50 * SECOND)])
        .invocation(|cli| cli.envs([("MCP_TIMEOUT", "60000")]))
        .start();
    agent.run_for(2 * MINUTE);
    assert_eq!(
        (agent.snapshot("db").phase, agent.notices().len(), agent.reconnects("db").len()),
        (Phase::Ok, 0, 0)
    );
}

#[test]
fn what_is_not_ours_to_repair_is_left_alone() {
    let with_status = |status: &str| Server::stdio(status).and(|server| server.status = Some(status.into()));
    let in_process = Server::stdio("sdk").broken().and(|server| server.config = json!({ "type": "sdk" }));
    let servers = ["needs-auth", "disabled", "brand-new", "pending"].map(with_status);
    let mut agent = agent(servers).with(in_process).with(Server::stdio("ignored").broken());
    agent.configure(|settings| settings.ignore = vec!["ignored".into()]);
    agent.respawn();
    agent.say("hello");
    agent.run_for(HOUR);

    assert!(agent.times(|seen| matches!(seen, Seen::Reconnect { .. } | Seen::Notice(_))).is_empty());
    assert!(agent.prompts()[0].at < SECOND);
    assert_eq!(agent.heal(None), Connected);
}

#[test]
fn a_server_that_is_disabled_or_wants_a_sign_in_is_dropped_from_the_ladder_in_any_phase() {
    for (status, after) in
        [("disabled", SECOND), ("needs-auth", SECOND), ("disabled", 10 * SECOND), ("needs-auth", 10 * SECOND)]
    {
        let mut agent = agent([Server::remote("web").broken()]).start();
        agent.run_for(after);
        let before = agent.reconnects("web").len();
        agent.server("web").status = Some(status.into());
        agent.say("hello");
        agent.run_for(HOUR);
        assert_eq!(
            (agent.reconnects("web").len(), agent.states("web")),
            (before, vec![Healing, GaveUp]),
            "{status} {after}"
        );
    }
}

#[test]
fn a_rejected_token_is_told_once_and_tried_only_when_asked() {
    for code in [401, 403] {
        let locked = Server::remote("db").broken().and(|db| db.error = format!("Rejected (HTTP {code})."));
        let mut agent = agent([locked]).settings(requiring_db).start();
        agent.run_for(HOUR);
        assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![GaveUp], 0));

        assert_eq!(agent.heal(Some("db")), Started);
        agent.run_for(HOUR);
        assert_eq!((agent.reconnects("db").len(), agent.spawns().len()), (1, 1));
    }
}

#[test]
fn a_step_with_no_answer_stops_holding_back_the_next_after_two_minutes() {
    for lost in ["mcp_reconnect", "mcp_status"] {
        let mut agent = agent([Server::stdio("db").broken()]).start();
        agent.run_for(SECOND);
        agent.deliver_answers(move |subtype| if subtype == lost { vec![] } else { vec![0] });
        agent.run_for(124 * SECOND);
        assert_eq!(agent.states("db"), [Healing]);
        agent.run_for(2 * SECOND);
        assert_eq!(agent.states("db"), [Healing, GaveUp]);
    }
}

#[test]
fn answers_to_earlier_requests_and_frames_of_a_replaced_spawn_change_nothing() {
    let mut agent = agent([Server::stdio("db").failing(1)]).start();
    agent.deliver_answers(|_| vec![0, 3 * SECOND]);
    agent.run_for(10 * SECOND);
    assert_eq!((agent.states("db"), &*agent.snapshot("db").status), (vec![Healing, Phase::Ok], "connected"));

    agent.exit();
    let late = b"{\"type\":\"system\",\"subtype\":\"init\",\"mcp_servers\":[{\"name\":\"db\",\"status\":\"failed\"}]}\n";
    agent.cli_writes(late);
    agent.run_for(MINUTE);
    assert_eq!((agent.notices().len(), &*agent.snapshot("db").status), (2, "connected"));
    assert!(agent.client_output().ends_with(late));
}

#[test]
fn with_auto_off_nothing_is_repaired_until_somebody_asks_or_turns_it_on() {
    let servers = [Server::stdio("db").failing(1), Server::stdio("files").failing(1)];
    let mut agent = agent(servers).settings(|settings| settings.auto = false).start();
    agent.say("hello");
    agent.run_for(HOUR);
    assert_eq!((agent.states("db"), agent.notes().len(), agent.reconnects("db").len()), (vec![GaveUp], 2, 0));

    assert_eq!(agent.heal(Some("db")), Started);
    agent.run_for(HOUR);
    assert_eq!([agent.snapshot("db").phase, agent.snapshot("files").phase], [Phase::Ok, GaveUp]);
    agent.configure(|settings| settings.auto = true);
    agent.run_for(20 * SECOND);
    assert_eq!(agent.snapshot("files").phase, Phase::Ok);
}

#[test]
fn turning_auto_off_ends_a_ladder_that_is_under_way() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(2 * SECOND);
    agent.configure(|settings| settings.auto = false);
    agent.run_for(HOUR);
    assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![Healing, GaveUp], 1));
}

#[test]
fn a_heal_says_the_first_thing_that_applies() {
    let mut agent =
        agent([Server::stdio("well"), Server::stdio("a").broken(), Server::stdio("b").broken()]).start();
    assert_eq!(agent.heal(None), NoStatusYet);
    agent.run_for(2 * SECOND);
    assert_eq!(
        [None, Some("a"), Some("well"), Some("nobody")].map(|server| agent.heal(server)),
        [AlreadyHealing, AlreadyHealing, Connected, UnknownServer]
    );
    agent.run_for(10 * SECOND);
    assert_eq!([Some("a"), None, None].map(|server| agent.heal(server)), [Started, Started, AlreadyHealing]);
    agent.run_for(10 * SECOND);

    assert_eq!((agent.states("a"), agent.reconnects("a").len()), (vec![Healing, GaveUp, Healing, GaveUp], 4));
    assert_eq!(agent.status().counters.episodes, 2);
    agent.exit();
    assert_eq!(agent.heal(None), NoStatusYet);
}

#[test]
fn a_server_that_the_client_adds_is_looked_after() {
    let mut agent = agent([Server::stdio("well")]).start();
    agent.run_for(SECOND);
    agent.add(Server::stdio("db").failing(1));
    agent.approve();
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    agent.run_for(SECOND);
    assert_eq!(agent.states("db"), [Healing, Phase::Ok]);
}

#[test]
fn a_retry_that_runs_into_our_own_limit_does_not_replace_the_first_error() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(2 * SECOND);
    agent.server("db").start_time = u64::MAX;
    agent.run_for(10 * SECOND);
    assert_eq!(agent.reconnects("db").len(), 2);
    assert_eq!(agent.snapshot("db").last_error.as_deref(), Some("Connection closed"));
}
