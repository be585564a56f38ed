//! What a policy logs.

use mcpmend::harness::{self, HOUR, Harness, SECOND, Server};
use mcpmend::journal::replay_all;
use serde_json::json;

use crate::policies::{BUILTIN, HOSTILE, PLAIN, load};
use crate::{agent, running, tuned, turn};

#[test]
fn a_line_shows_in_the_harness_the_status_the_journal_and_a_replay() {
    let plain = load(&PLAIN);
    let mut agent = running(Harness::new(plain.clone()).with(Server::stdio("db").failing(1)));
    turn(&mut agent, "hello");

    let (status, journal) = (agent.status(), agent.journal().unwrap());
    let replayed = replay_all(&journal, |_| Some(&plain));
    let everywhere = [
        agent.logs(),
        status.policy_log.iter().map(|logged| &logged.line).collect(),
        journal.entries.iter().flat_map(|entry| &entry.log).collect(),
        replayed.log.iter().map(|(_, line)| line).collect(),
    ];
    for lines in everywhere {
        assert_eq!(lines.iter().map(ToString::to_string).collect::<Vec<_>>(), ["info: reconnect 1 of db"]);
    }
}

#[test]
fn secrets_go_from_a_line_and_from_a_panics_words_before_either_is_cut() {
    for (vice, padding) in [("blabs", 990), ("blurts", 280)] {
        let mut agent = running(agent([
            Server::stdio("db").and(|db| db.config["env"] = json!({ "KEY": "the-env-secret" }))
        ]));
        agent.swap(load(&HOSTILE)).unwrap();
        agent.configure(tuned(json!({ "vice": vice, "words": "x".repeat(padding) + "the-env-secret" })));
        agent.run_for(SECOND);

        let journal = agent.journal().unwrap();
        let steps: Vec<_> = journal.entries.iter().map(|entry| (&entry.log, &entry.decision)).collect();
        for told in [format!("{:?}", agent.timeline()), format!("{:?}", agent.status()), format!("{steps:?}")]
        {
            assert!(told.contains("xxx***") && !told.contains("xthe-"), "{vice}: {told}");
        }
    }
}

#[test]
fn a_policy_that_logs_all_that_a_step_may_is_held_to_a_rate_and_fails_the_check() {
    let chatty = json!({ "vice": "chatty" });
    let mut agent = running(agent([Server::stdio("db")]));
    agent.swap(load(&HOSTILE)).unwrap();
    agent.configure(tuned(chatty.clone()));
    agent.run_for(HOUR / 10);
    turn(&mut agent, "call db");

    let status = agent.status();
    assert!((3600..=1024 + 3650).contains(&agent.logs().len()) && agent.journal_text().len() < 2 << 20);
    assert_eq!((status.policy_log.len(), agent.prompts().len()), (20, 0));
    assert!(status.policy_trouble.unwrap().contains("logs too much"));
    agent.run_for(15 * SECOND);
    assert_eq!(agent.calls(), [true]);

    let mut settings = mcpmend::Settings::standalone();
    tuned(chatty)(&mut settings);
    let finding = harness::check_with(&load(&HOSTILE), &settings).findings.remove(0);
    assert!(finding.failure.unwrap().contains("logs too much") && finding.log.len() == 10);
}

#[test]
fn a_line_makes_no_difference_to_a_replay() {
    let mut agent = agent([Server::stdio("db").broken()]).start();
    agent.run_for(20 * SECOND);
    let line = "log(Level::Debug, &format!(\"{event:?}\"));\nlet engine = ";
    let talkative =
        load(&crate::policies::edited("talkative", &[("src/component.rs", "let engine = ", line)]));
    let journal = agent.journal().unwrap();
    let [same, other] = [&*BUILTIN, &talkative].map(|policy| replay_all(&journal, |_| Some(policy)));
    assert_eq!((same.log.len(), other.log.len(), other.differences), (0, journal.entries.len(), vec![]));
}
