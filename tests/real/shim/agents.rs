//! Each agent, bare and shimmed.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::client::{Client, Turn};
use crate::rig::{Project, Server, wait_until};

struct Side {
    turn: Turn,
    db: Server,
    project: Project,
    is_shimmed: bool,
}

impl Side {
    fn start(client: Client, faults: Value, is_shimmed: bool) -> Self {
        let mut project = Project::new();
        let notify = project.script("notify", "cat >> ../notices");
        project.write("home/.config/mcpmend/config.toml", format!("notify = {notify:?}"));
        let db = project.unlisted_server("db", faults);
        let mut turn = client.start(&mut project, &db.stdio(), is_shimmed);
        turn.request();
        Self { turn, db, project, is_shimmed }
    }

    fn both(client: Client, faults: &Value) -> [Self; 2] {
        [false, true].map(|is_shimmed| Self::start(client, faults.clone(), is_shimmed))
    }

    fn ended(self) -> (Project, Server) {
        self.turn.end();
        wait_until("its servers to end", || self.db.running().is_empty() && self.project.pane().is_null());
        (self.project, self.db)
    }

    /// The same agent in the same place, in a later run.
    fn again(self, client: Client, faults: Value) -> Self {
        let is_shimmed = self.is_shimmed;
        let (mut project, db) = self.ended();
        db.set(faults);
        Self { turn: client.start(&mut project, &db.stdio(), is_shimmed), db, project, is_shimmed }
    }

    fn well(client: Client) -> [Self; 2] {
        Self::both(client, &json!({})).map(|mut side| {
            side.turn.await_tools();
            assert!(side.turn.can_call());
            side
        })
    }
}

fn a_failed_first_start_costs_no_call(client: Client) {
    // The other agents start a server again that exits on `server/discover`, so their first connect is two starts.
    let starts = if matches!(client, Client::Gemini | Client::Opencode) { 1 } else { 2 };
    let [mut bare, mut shimmed] = Side::both(client, &json!({ "works_from": starts }));
    shimmed.turn.await_tools();
    assert_eq!([bare.turn.can_call(), shimmed.turn.can_call()], [false, true]);
    shimmed.ended();
}

fn a_kill_between_calls_is_told_and_the_repeated_call_works(client: Client) {
    let answers = Side::well(client).map(|mut side| {
        side.db.kill();
        side.turn.begin_another();
        let answer = side.turn.call(json!({}));
        assert!(!side.is_shimmed || side.turn.can_call_once_told());
        side.ended();
        answer
    });
    assert!(client == Client::ClaudePrint || !answers[0].contains("echoed"), "{answers:?}");
    assert!(!answers[1].contains("echoed") && answers[1].contains("earlier calls is gone"), "{answers:?}");
}

fn a_freeze_between_calls_costs_no_call(client: Client) {
    let [mut bare, mut shimmed] = Side::well(client);
    bare.db.freeze();
    bare.turn.order("mcp__db__echo", json!({}));
    shimmed.db.freeze();
    assert!(shimmed.turn.can_call() && shimmed.db.starts().len() == bare.db.starts().len());
    shimmed.ended();
    assert!(!bare.turn.is_asked_within(Duration::ZERO));
}

fn a_call_that_the_server_dies_in_may_have_run_and_the_next_works(client: Client) {
    let [bare, shimmed] = Side::well(client).map(|mut side| {
        let answer = side.turn.call(json!({ "die": true }));
        side.turn.begin_another();
        (answer, side.turn.can_call_once_told(), side.ended().1.heard("tools/call"))
    });
    assert!(!bare.0.contains("may have run") && (client == Client::ClaudePrint || !bare.1), "{bare:?}");
    assert!(shimmed.0.contains("may have run") && shimmed.0.contains("exit code 1"), "{shimmed:?}");
    assert_eq!((shimmed.1, shimmed.2), (true, 3));
}

fn a_server_that_comes_up_late_works_in_the_same_run(client: Client) {
    let earlier = Side::well(client);
    let late = json!({ "works_from": Server::NEVER });
    let [mut bare, mut shimmed] = earlier.map(|side| side.again(client, late.clone()));

    bare.turn.request();
    shimmed.turn.await_tools();
    let early = shimmed.turn.call(json!({}));
    assert!(early.contains("was not sent") && early.contains("exit code 1"), "{early}");
    [&bare, &shimmed].into_iter().for_each(|side| side.db.set(json!({})));
    assert_eq!([bare.turn.can_call(), shimmed.turn.can_call_once_told()], [false, true]);
    shimmed.ended();
}

/// The others keep a failed handshake from their model, which hears the cause only given an earlier good start.
fn the_cause_is_told_if_a_server_has_never_started(client: Client) {
    let [bare, shimmed] = Side::both(client, &json!({ "works_from": Server::NEVER })).map(|mut side| {
        side.turn.call(json!({}));
        wait_until("the page", || !side.is_shimmed || side.project.read("notices").contains("gave_up"));
        side.turn.request().body.to_string().contains("`mcpmend logs db`")
    });
    assert_eq!([bare, shimmed], [false, matches!(client, Client::ClaudeTerminal | Client::ClaudePrint)]);
}

for_each_client!(
    a_failed_first_start_costs_no_call,
    a_kill_between_calls_is_told_and_the_repeated_call_works,
    a_freeze_between_calls_costs_no_call,
    a_call_that_the_server_dies_in_may_have_run_and_the_next_works,
    a_server_that_comes_up_late_works_in_the_same_run,
    the_cause_is_told_if_a_server_has_never_started
);
