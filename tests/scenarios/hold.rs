//! Before turn 1, and what a repair may cost.

use mcpmend::harness::{Harness, MINUTE, SECOND, Seen, Server};
use serde_json::json;

use crate::{agent, requiring_db, sandboxed, tuned};

/// When a prompt that is sent at once reaches the CLI.
fn released(agent: Harness) -> (u64, Harness) {
    let mut agent = agent.start();
    agent.say("hello");
    agent.run_for(3 * MINUTE);
    (agent.prompts()[0].at, agent)
}

fn limits(agent: &Harness) -> Vec<u64> {
    let limit =
        |(_, seen): &(_, Seen)| if let Seen::Reconnect { limit, .. } = seen { Some(*limit) } else { None };
    agent.timeline().iter().filter_map(limit).collect()
}

#[test]
fn the_first_message_waits_until_each_server_has_connected_or_failed_its_first_reconnect() {
    assert!((500..530).contains(&released(agent([Server::stdio("db")])).0));
    assert!((4300..4700).contains(&released(agent([Server::stdio("db").slow(4 * SECOND)])).0));
    assert!((700..750).contains(&released(agent([Server::stdio("db").broken()])).0));
    assert_eq!(released(agent([])).0, 301);
}

#[test]
fn it_waits_for_the_whole_ladder_of_a_required_server_and_the_note_rides_with_it() {
    let (at, agent) = released(agent([Server::stdio("db").broken()]).settings(requiring_db));
    assert!((6000..7000).contains(&at), "{at}");
    assert_eq!((agent.spawns().len(), agent.notes().len()), (2, 1));
}

#[test]
fn it_never_waits_longer_than_the_setting_even_across_a_restart() {
    assert_eq!(released(agent([Server::stdio("db").hanging()]).settings(requiring_db)).0, 15 * SECOND);
    assert_eq!(
        released(agent([Server::stdio("db").hanging()]).settings(|settings| settings.hold_seconds = 0)).0,
        300
    );
    let (at, agent) = released(
        sandboxed()
            .with(Server::stdio("slow").slow(20 * SECOND))
            .settings(|it| it.required.push("slow".into())),
    );
    assert_eq!((at, agent.spawns().len()), (15 * SECOND, 2));
}

#[test]
fn a_server_that_nobody_requires_is_waited_for_for_five_seconds_from_the_clis_start() {
    let slow = || agent([Server::stdio("db").slow(12 * SECOND)]);
    assert_eq!(released(slow()).0, 301 + 5 * SECOND);
    assert_eq!(released(slow().settings(tuned(json!({ "start-wait-seconds": 14 })))).0 / SECOND, 12);
}

#[test]
fn a_server_that_fails_once_and_then_hangs_delays_no_message_by_more_than_five_seconds() {
    for server in [Server::stdio("db"), Server::remote("db")] {
        let mut agent = agent([server.failing(1)]).start();
        agent.server("db").start_time = u64::MAX;
        agent.run_for(400);
        for pause in (0..200).map(|turn| [1500, 7000, 65_000][turn % 3]) {
            let (said, before) = (agent.now(), agent.prompts().len());
            agent.say("hello");
            agent.run_for(5 * SECOND + 10);
            assert_eq!(agent.prompts().len(), before + 1, "{said}");
            agent.run_for(pause);
        }
    }
}

#[test]
fn a_program_with_no_shim_whose_start_times_out_is_left_alone_as_each_try_could_leave_a_process() {
    let (_, agent) = released(agent([Server::stdio("db").hanging()]));
    assert_eq!((agent.states("db"), agent.reconnects("db").len()), (vec![mcpmend::Phase::GaveUp], 0));
}

#[test]
fn no_reconnect_outlasts_the_hold() {
    let mut agent = agent([Server::stdio("db").broken()]).settings(requiring_db).start();
    agent.say("hello");
    agent.server("db").start_time = u64::MAX;
    agent.run_for(MINUTE);
    assert!(
        agent.prompts()[0].at <= 15 * SECOND + 5
            && agent.reconnects("db")[0] + limits(&agent)[0] <= 15 * SECOND
    );
}

#[test]
fn control_traffic_overtakes_and_an_interrupt_follows_the_message() {
    let mut agent = agent([Server::stdio("db").hanging()]).start();
    agent.say("one");
    agent.say("two");
    agent.request(json!({ "subtype": "set_model" }));
    agent.run_for(2 * SECOND);
    agent.request(json!({ "subtype": "interrupt" }));
    agent.run_for(SECOND);

    let order = agent.timeline().iter().filter_map(|(at, seen)| match seen {
        Seen::Request(subtype) if !subtype.starts_with("get_") => Some((*at, subtype.as_str())),
        Seen::Prompt(prompt) => Some((*at, prompt.text.as_str())),
        _ => None,
    });
    assert_eq!(
        order.collect::<Vec<_>>(),
        [(300, "set_model"), (2000, "one"), (2000, "two"), (2000, "interrupt")]
    );
}

#[test]
fn the_end_of_input_waits_behind_a_held_message_and_then_nothing_is_asked() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.say("hello");
    agent.client_closes();
    agent.run_for(10 * MINUTE);
    assert_eq!(agent.times(|seen| *seen == Seen::StdinClosed), [agent.prompts()[0].at]);
    assert!(agent.cli_input().ends_with(mcpmend::user_message("hello").as_bytes()));
    assert_eq!(agent.notices().len(), 1);
}

#[test]
fn nothing_is_asked_until_initialize_is_answered() {
    let mut agent = agent([Server::stdio("db")]).invocation(|cli| cli.args(["--await-initialize"])).start();
    agent.deliver_answers(|subtype| vec![if subtype == "initialize" { SECOND } else { 0 }]);
    agent.run_for(SECOND);
    agent.request(json!({ "subtype": "initialize" }));
    agent.run_for(5 * SECOND);
    assert_eq!(agent.times(|seen| matches!(seen, Seen::Status | Seen::Request(_)))[..2], [1000, 2001]);
}

#[test]
fn strict_waits_for_the_required_ladder_whatever_the_hold_and_stops_the_agent_if_that_fails() {
    let strict = |db: Server| {
        let mut agent = agent([db, Server::stdio("other").hanging()]).settings(requiring_db);
        agent.configure(|settings| (settings.strict, settings.hold_seconds) = (true, 1));
        agent.respawn();
        agent.say("hello");
        agent.run_for(5 * MINUTE);
        (
            agent.prompts().first().map(|prompt| prompt.at / SECOND),
            agent.times(|seen| *seen == Seen::Abort(mcpmend::Stop::Strict(vec!["db".into()]))),
        )
    };
    assert_eq!(strict(Server::stdio("db").failing(2)), (Some(5), vec![]));
    assert!(
        matches!(strict(Server::stdio("db").broken()), (None, stops) if stops.len() == 1 && stops[0] < 8 * SECOND)
    );
    assert_eq!(strict(Server::stdio("db").hanging()), (None, vec![120 * SECOND]));
}

#[test]
fn a_reconnect_gets_five_seconds_and_the_limit_is_put_back() {
    let mut agent = agent([Server::stdio("db").failing(1)]).start();
    agent.run_for(10 * SECOND);
    agent.request(json!({ "subtype": "mcp_reconnect", "serverName": "db" }));
    agent.run_for(SECOND);
    assert_eq!(limits(&agent), [5000, 30_000]);
}

#[test]
fn the_clients_own_flag_variables_are_sent_along_with_the_limit() {
    let mut agent = agent([Server::stdio("db").failing(1)]).start();
    agent.request(json!({ "subtype": "apply_flag_settings", "settings": { "env": { "A": "1", "MCP_TIMEOUT": "9000" } } }));
    agent.run_for(SECOND);
    let sent = String::from_utf8_lossy(agent.cli_input());
    assert_eq!(
        [r#"{"A":"1","MCP_TIMEOUT":"5000"}"#, r#"{"A":"1","MCP_TIMEOUT":"9000"}"#]
            .map(|env| sent.matches(env).count()),
        [1, 2]
    );
}

#[test]
fn the_full_limit_is_for_a_required_server_or_a_heal() {
    let mut required = agent([Server::stdio("db").failing(1)]).settings(requiring_db).start();
    required.run_for(SECOND);
    assert_eq!(limits(&required), [30_000]);

    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(2 * MINUTE + 10 * SECOND);
    agent.say("work 60000");
    agent.heal(None);
    agent.run_for(SECOND);
    assert_eq!(limits(&agent), [5000, 5000, 5000, 5000, 5000, 30_000]);
}

#[test]
fn hanging_servers_delay_no_turn_by_more_than_one_limit_and_most_turns_not_at_all() {
    let mut agent = agent(["a", "b", "c"].map(|name| Server::remote(name).hanging())).start();
    agent.say("hello");
    agent.run_for(20 * SECOND);
    let mut sent = Vec::new();
    for _ in 0..300 {
        sent.push(agent.now());
        agent.say("work 3000");
        agent.run_for(12 * SECOND);
    }
    let delays: Vec<_> =
        agent.prompts()[1..].iter().zip(sent).map(|(prompt, sent)| prompt.at - sent).collect();
    assert!(
        delays.iter().all(|&delay| delay <= 5 * SECOND)
            && delays.iter().filter(|&&delay| delay > 0).count() < delays.len() / 10,
        "{delays:?}"
    );
    assert!(limits(&agent).len() >= 3 * 7);
}

#[test]
fn a_server_that_is_slow_to_fail_is_not_tried_ahead_of_turn_1_or_during_it() {
    let mut agent = agent([Server::stdio("db").broken().slow(3 * SECOND)]).start();
    agent.say("work 60000");
    agent.run_for(50 * SECOND);
    assert!(agent.prompts()[0].at < 4 * SECOND && agent.reconnects("db").is_empty());
    agent.run_for(20 * SECOND);
    assert!(!agent.reconnects("db").is_empty());
}

#[test]
fn once_no_time_limit_can_be_set_a_hanging_server_blocks_the_agent_only_once() {
    let mut agent = agent([Server::remote("web").hanging()]).start();
    agent.client_writes(b"{\"type\":\"update_environment_variables\",\"variables\":{}}\n");
    agent.run_for(30 * MINUTE);
    assert_eq!(limits(&agent), [30_000]);
    assert!(!str::from_utf8(agent.cli_input()).unwrap().contains("apply_flag_settings"));
}

#[test]
fn a_server_that_timed_out_is_not_tried_while_the_agent_works() {
    let mut agent = agent([Server::remote("db").hanging()]).start();
    agent.say("work 600000");
    agent.run_for(11 * MINUTE);
    assert!(agent.reconnects("db")[0] > 605 * SECOND);
}

#[test]
fn a_required_server_that_is_not_ours_to_repair_is_still_waited_for() {
    let in_process = Server::stdio("db").slow(3 * SECOND).and(|db| db.config = json!({ "type": "sdk" }));
    let (at, _) =
        released(agent([in_process]).settings(requiring_db).settings(|settings| settings.strict = true));
    assert!((3300..3700).contains(&at), "{at}");
}
