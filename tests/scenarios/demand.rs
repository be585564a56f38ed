//! Repair on demand, servers with no tools, first starts, and the note about lost state.

use mcpmend::Phase::{self, GaveUp};
use mcpmend::harness::{HOUR, Harness, MINUTE, SECOND, Seen, Server};

use crate::policies::{PLAIN, load};
use crate::{agent, requiring_db, running, sandboxed, turn};

/// After a first turn, and long after every ladder has ended.
fn given_up(servers: impl IntoIterator<Item = Server>) -> Harness {
    let mut agent = agent(servers).start();
    turn(&mut agent, "hello");
    agent.run_for(HOUR);
    agent
}

/// How long a prompt takes to reach the CLI.
fn delay(agent: &mut Harness, prompt: &str) -> u64 {
    let said = agent.now();
    agent.say(prompt);
    agent.run_for(20 * SECOND);
    agent.prompts().last().unwrap().at - said
}

#[test]
fn a_server_that_is_back_is_reconnected_ahead_of_the_message_which_carries_no_stale_note() {
    let never_spoke = running(agent([Server::remote("web").broken()]));
    for mut agent in [given_up([Server::remote("web").broken()]), never_spoke] {
        agent.server("web").failures = 0;
        assert!(delay(&mut agent, "call web") < 300);
        assert_eq!((agent.calls(), agent.notes().len()), (vec![true], 0));
    }
}

#[test]
fn a_hundred_servers_are_all_back_for_the_next_turn() {
    let names: Vec<_> = (0..100).map(|number| format!("s{number}")).collect();
    let mut agent = agent(names.iter().map(|name| Server::remote(name).slow(30).broken())).start();
    (0..3).for_each(|_| turn(&mut agent, "hello"));
    agent.run_for(20 * SECOND);
    names.iter().for_each(|name| agent.server(name).failures = 0);
    assert!(delay(&mut agent, "call s99") < 5 * SECOND);
    assert_eq!(agent.calls(), [true]);
    assert!(agent.prompts().last().unwrap().notes.iter().all(|note| note.contains("is back")));
}

#[test]
fn those_that_there_is_no_time_for_follow_the_message_and_are_called_down_only_if_they_still_are() {
    let names: Vec<_> = (0..10).map(|number| format!("s{number}")).collect();
    let mut agent = given_up(names.iter().map(|name| Server::remote(name).slow(900).broken()));
    names[..9].iter().for_each(|name| agent.server(name).failures = 0);
    let statuses = agent.times(|seen| *seen == Seen::Status).len();
    assert!(delay(&mut agent, "hello") < 6 * SECOND && agent.notes().is_empty());
    assert!(agent.times(|seen| *seen == Seen::Status).len() <= statuses + 4);

    turn(&mut agent, "call s8");
    assert!(
        agent.calls() == [true] && matches!(agent.notes()[..], [note] if note.contains("\"s9\" is down"))
    );
}

#[test]
fn attempts_on_demand_use_up_no_rung_and_put_off_none() {
    let mut agent = agent([Server::remote("web").slow(10).broken()]).start();
    for _ in 0..20 {
        agent.say("hello");
        agent.run_for(500);
    }
    let gave_up = agent.times(|seen| matches!(seen, Seen::Notice(notice) if notice.state == GaveUp));
    assert_eq!((gave_up[0] / SECOND, agent.snapshot("web").reconnects), (5, 2));
    assert!(agent.reconnects("web").len() > 15);
}

#[test]
fn a_message_waits_for_one_attempt_that_hangs_and_the_next_for_a_second() {
    let mut agent = given_up(["a", "b", "c"].map(|name| Server::remote(name).broken()));
    ["a", "b", "c"].into_iter().for_each(|name| agent.server(name).start_time = HOUR);
    assert!((5 * SECOND..5 * SECOND + 100).contains(&delay(&mut agent, "hello")));
    agent.run_for(MINUTE);
    assert!((SECOND..SECOND + 100).contains(&delay(&mut agent, "hello")));

    agent.run_for(5 * MINUTE);
    ["a", "b", "c"].into_iter().for_each(|name| *agent.server(name) = Server::remote(name));
    turn(&mut agent, "call c");
    assert_eq!(agent.calls(), [true]);
}

#[test]
fn a_program_is_tried_on_demand_too_but_only_five_times_and_ever_more_rarely() {
    let mut fixed = given_up([Server::stdio("db").broken()]);
    fixed.server("db").failures = 0;
    turn(&mut fixed, "call db");
    assert_eq!(fixed.calls(), [true]);

    let mut agent = agent([Server::stdio("db").broken()]).start();
    (0..600).for_each(|_| assert!(delay(&mut agent, "hello") < SECOND));
    let times = agent.reconnects("db");
    assert!(times.len() == 2 + 5 + 5 && times[11] - times[10] >= HOUR, "{times:?}");
}

#[test]
fn a_program_that_is_slow_to_fail_is_not_tried_on_demand_and_earns_no_longer_limit() {
    let mut agent = agent([Server::stdio("db").slow(8 * SECOND).broken()]).start();
    let delays: Vec<_> = (0..30).map(|_| delay(&mut agent, "hello")).collect();
    assert!(
        delays[1..].iter().all(|&delay| delay <= 5 * SECOND) && agent.reconnects("db").len() <= 2 + 5,
        "{delays:?}"
    );
}

#[test]
fn no_message_waits_with_auto_or_the_hold_off_or_under_a_policy_that_knows_nothing_of_this() {
    let changes: [fn(&mut Harness); 3] = [
        |agent| agent.configure(|settings| settings.auto = false),
        |agent| agent.configure(|settings| settings.hold_seconds = 0),
        |agent| agent.swap(load(&PLAIN)).unwrap(),
    ];
    for change in changes {
        let mut agent = given_up([Server::remote("web").broken()]);
        change(&mut agent);
        agent.run_for(SECOND);
        assert_eq!(delay(&mut agent, "hello"), 0);
    }
}

#[test]
fn while_all_is_well_a_message_costs_no_step() {
    let mut agent = given_up([Server::stdio("db").failing(1)]);
    let steps = agent.journal_text().len();
    agent.say("hello");
    assert_eq!(agent.journal_text().len(), steps);
}

#[test]
fn a_server_that_connects_with_no_tools_gets_a_quiet_reconnect_before_turn_1() {
    for (toolless_starts, works) in [(1, true), (u32::MAX, false)] {
        let db = Server::remote("db").and(|db| db.toolless_starts = toolless_starts);
        let mut agent =
            agent([db]).settings(requiring_db).settings(|settings| settings.strict = true).start();
        turn(&mut agent, "call db");
        agent.run_for(HOUR);
        turn(&mut agent, "hello");
        assert_eq!((agent.calls(), agent.reconnects("db").len()), (vec![works], 2 - usize::from(works)));
        assert!(
            agent.notices().is_empty() && agent.notes().is_empty() && agent.snapshot("db").phase == Phase::Ok
        );
    }
}

#[test]
fn a_remote_server_whose_list_has_failed_for_a_while_has_its_tools_in_the_next_turn_and_one_with_none_is_left_alone()
 {
    for comes_back in [true, false] {
        let mut agent = agent([Server::remote("db").and(|db| db.toolless_starts = u32::MAX)]).start();
        (0..3).for_each(|_| turn(&mut agent, "hello"));
        agent.server("db").toolless_starts = if comes_back { 0 } else { u32::MAX };
        (0..100).for_each(|_| turn(&mut agent, "call db"));
        assert!(agent.calls() == [comes_back; 100] && agent.reconnects("db").len() <= 10);
    }
}

#[test]
fn the_clis_own_pauses_between_its_tries_of_a_list_do_not_make_a_server_too_slow_for_that() {
    let db = Server::remote("db").slow(2500).and(|db| db.toolless_starts = 2);
    let mut agent = agent([db]).start();
    agent.run_for(10 * SECOND);
    (0..2).for_each(|_| turn(&mut agent, "call db"));
    assert_eq!(agent.calls().last(), Some(&true));
}

#[test]
fn no_message_waits_for_a_reconnect_that_could_not_end_in_time() {
    let db = Server::remote("db").slow(4 * SECOND).and(|db| db.toolless_starts = 2);
    let mut agent = agent([db])
        .settings(|settings| drop(settings.extra.insert("reconnect-limit-seconds".into(), 60.into())))
        .start();
    turn(&mut agent, "hello");
    agent.run_for(10 * SECOND);
    assert!(delay(&mut agent, "hello") < SECOND);
    agent.run_for(10 * SECOND);
    turn(&mut agent, "call db");
    assert_eq!(agent.calls(), [true]);
}

#[test]
fn a_slow_one_is_left_alone_as_a_reconnect_could_not_bring_it_back_in_time() {
    let db = Server::stdio("db").slow(8 * SECOND).and(|db| db.toolless_starts = u32::MAX);
    let mut agent = agent([db]).start();
    assert!(delay(&mut agent, "hello") < 10 * SECOND);
    assert_eq!((agent.reconnects("db").len(), agent.notices().len()), (0, 0));
}

#[test]
fn a_loaded_server_gets_the_clis_full_limit_once_that_delays_no_message() {
    for (prompt, limit) in [("hello", 30_000), ("work 20000", 5000)] {
        let mut agent = running(agent([]));
        agent.say(prompt);
        agent.run_for(200);
        agent.add(Server::stdio("late"));
        agent.approve();
        agent.load(&["late"]);
        agent.run_for(2 * MINUTE);
        assert_eq!(agent.times(|seen| *seen == Seen::Reconnect { server: "late".into(), limit }).len(), 1);
    }
}

#[test]
fn the_agent_hears_once_that_a_server_which_it_has_called_has_lost_its_state() {
    let mut agent = running(agent([Server::stdio("used"), Server::stdio("unused"), Server::remote("web")]));
    ["call used", "call web"].into_iter().for_each(|prompt| turn(&mut agent, prompt));
    for _ in 0..2 {
        ["used", "unused", "web"].into_iter().for_each(|name| agent.replace(name, false));
        agent.run_for(5 * MINUTE);
        turn(&mut agent, "hello");
    }
    let notes = agent.notes().join("\n");
    assert_eq!(notes.lines().count(), 2, "{notes}");
    assert!(
        notes.contains("\"used\" was started anew") && notes.contains("\"web\" lost its connection"),
        "{notes}"
    );
}

#[test]
fn it_hears_before_its_next_call_that_a_remote_server_which_was_out_of_reach_may_have_lost_its_state() {
    for was_called in [true, false] {
        let mut agent = running(agent([Server::remote("web")]));
        turn(&mut agent, if was_called { "call web" } else { "hello" });
        agent.server("web").kill();
        ["call web", "call web", "hello"].into_iter().for_each(|prompt| turn(&mut agent, prompt));
        let told = agent.notes().iter().filter(|note| note.ends_with("earlier calls may be gone.")).count();
        assert_eq!(told, usize::from(was_called), "{:?}", agent.notes());
    }
}

#[test]
fn so_it_does_after_a_restart_of_the_cli_but_not_in_somebody_elses_new_cli() {
    for is_ours in [true, false] {
        let mut agent =
            sandboxed().with(Server::stdio("used")).settings(|settings| settings.hold_seconds = 1).start();
        turn(&mut agent, "call used");
        if !is_ours {
            agent.respawn();
        }
        agent.run_for(MINUTE);
        turn(&mut agent, "hello");
        assert_eq!(
            agent.notes().iter().filter(|note| note.contains("\"used\"")).count(),
            usize::from(is_ours)
        );
    }
}
