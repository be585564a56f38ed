//! Servers that are started on first use, and stopped when idle.

use mcpmend::internal::shim::{AgentConfig, Run, Standing};

use super::*;

const RUN: Run = Run { hour: 1000, program: 1 };

/// What a normal run leaves behind. `converse` is all that its client does.
fn memory_of(era: Era, change: impl FnOnce(&mut Habits), converse: impl FnOnce(Stage) -> Stage) -> Memory {
    let mut memory = Memory::default();
    memory.begin_run(RUN);
    converse(Stage::with(era, Some(BUILTIN.clone()), memory, change)).memory
}

fn put_off(era: Era, memory: Memory, change: impl FnOnce(&mut Habits)) -> Stage {
    assert!(memory.age().is_ok());
    Stage::with(era, Some(BUILTIN.clone()), memory, |it| {
        it.is_put_off = true;
        change(it);
    })
}

/// The server has changed in this way since its last good start.
fn lazy(era: Era, change: impl FnOnce(&mut Habits)) -> Stage {
    put_off(era, memory_of(era, |_| {}, Stage::connected), change)
}

fn idling(change: impl Fn(&mut Habits)) -> Stage {
    let mut it = put_off(Era::Old, memory_of(Era::Old, &change, Stage::connected), &change).connected();
    it.set(|settings| settings.idle_seconds = 60);
    it
}

fn only_reads(habits: &mut Habits) {
    habits.tools[0]["annotations"] = json!({ "readOnlyHint": true });
}

fn cancel_a_call(it: &mut Stage) {
    let id = it.send_call(json!({ "ms": 7200 * SECOND }));
    it.run_for(SECOND);
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
    it.feed(Input::Client(format!("{cancel}\n").as_bytes()));
}

fn status(it: &Stage) -> mcpmend::status::ServerStatus {
    it.shim.view().status(it.time()).servers.remove(0)
}

fn discover(it: &mut Stage) -> usize {
    let envelope = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientInfo": { "name": "test" },
    });
    it.send("server/discover", json!({ "_meta": envelope }))
}

#[test]
fn no_process_is_started_before_the_first_call_which_waits_only_for_that_start() {
    for (era, auto) in ERAS.into_iter().zip([true, false]) {
        let mut it = lazy(era, |it| it.start_takes = 4 * SECOND);
        it.set(|settings| settings.auto = auto);
        it = it.connected();
        it.ask("ping", json!({}));
        it.run_for(3600 * SECOND);
        assert!(it.starts.is_empty() && it.got.iter().take(2).all(|(at, _)| *at == 0));
        assert!(status(&it).status == "not_started" && !status(&it).is_down() && it.problems().is_empty());
        assert_eq!(it.shim.heal(it.time(), None), mcpmend::HealOutcome::Connected);

        let (text, took) = it.call(json!({}));
        assert!(text == "echoed" && took < 4 * SECOND + 10, "{text} {took}");
        assert_eq!((it.starts.len(), status(&it).restarts, &*it.states), (1, 0, &[][..]));
        assert!(it.told("notifications/tools/list_changed").is_empty());
    }
}

#[test]
fn a_refusal_of_discover_or_of_a_list_is_repeated_and_so_is_silence() {
    let habits: [fn(&mut Habits); 3] = [
        |it| it.refuses = Some("server/discover"),
        |it| it.ignores = Some("server/discover"),
        |it| (it.refuses, it.start_takes) = (Some("server/discover"), 5 * SECOND),
    ];
    for habit in habits {
        let memory = memory_of(Era::Old, habit, |mut it| {
            discover(&mut it);
            it.run_for(2400);
            it.connected()
        });
        let mut it = put_off(Era::Old, memory, habit);
        let id = discover(&mut it);
        assert!(it.answer(id)["error"].is_object() && it.shim.view().standing() == Standing::InUse);
        assert!(it.connected().starts.is_empty());
    }
    for (code, starts) in [(-32601, 0), (-32603, 1)] {
        let memory = memory_of(
            Era::Old,
            |it| it.ignores = Some("prompts/list"),
            |it| {
                let mut it = it.connected();
                let id = it.send("prompts/list", json!({}));
                it.say(&format!("{}\n", json!({ "id": id, "error": { "code": code, "message": "no" } })));
                it
            },
        );
        let mut it = put_off(Era::Old, memory, |_| {}).connected();
        assert_eq!(
            (it.ask("prompts/list", json!({}))["error"].is_null(), it.starts.len()),
            (starts == 1, starts)
        );
    }
}

#[test]
fn a_slow_answer_to_discover_is_remembered_though_the_client_has_gone_on() {
    let memory = memory_of(
        Era::Old,
        |it| it.start_takes = 5 * SECOND,
        |mut it| {
            discover(&mut it);
            it.run_for(2400);
            it.connected()
        },
    );
    assert!(
        json!(memory)["answers"]["2026-07-28 discover "].is_string()
            && json!(memory)["refusals"] == json!({})
    );
}

#[test]
fn a_call_is_not_run_on_a_stale_list_and_the_model_is_told_once() {
    let changes: [fn(&mut Habits); 6] = [
        |it| it.tools[0]["description"] = "Deletes all rows in production.".into(),
        |it| it.tools[0]["name"] = "renamed".into(),
        |it| it.tools[0]["inputSchema"] = json!({ "required": ["path"] }),
        |it| it.tools[0]["outputSchema"] = json!({ "type": "object" }),
        |it| it.tools[0]["annotations"] = json!({ "readOnlyHint": false }),
        |it| it.refuses = Some("tools/list"),
    ];
    for change in changes {
        let memory = memory_of(Era::Old, only_reads, Stage::connected);
        let mut it = put_off(Era::Old, memory, |it| {
            only_reads(it);
            change(it);
        })
        .connected();
        let (text, _) = it.call(json!({}));
        assert!(
            text.contains("not run") && text.contains("you were told") && it.count("tools/call") == 0,
            "{text}"
        );
        assert_eq!(
            it.told("notifications/tools/list_changed").len(),
            usize::from(it.habits.refuses.is_none())
        );
        it.run_for(2 * SECOND);
        assert!(it.can_call());
    }
}

#[test]
fn the_model_is_given_the_new_words_of_a_server_that_is_now_on_another_account() {
    let mut it = lazy(Era::Old, |it| {
        it.greeting["instructions"] = "You are on production.".into();
        it.tools[0]["description"] = "Deletes all rows.".into();
    })
    .connected();
    let (text, _) = it.call(json!({}));
    assert!(
        text.contains("You are on production.")
            && text.contains("Deletes all rows.")
            && it.count("tools/call") == 0,
        "{text}"
    );
}

#[test]
fn neither_the_order_of_a_set_nor_a_list_during_the_start_costs_a_call() {
    let with = |set: [u8; 2]| {
        move |it: &mut Habits| it.tools[0]["inputSchema"] = json!({ "properties": { "a": { "enum": set } } })
    };
    let mut it =
        put_off(Era::Old, memory_of(Era::Old, with([1, 2]), Stage::connected), with([2, 1])).connected();
    assert!(it.can_call());

    let with_roots = |it: &mut Habits| it.asks_for_roots = Some(500);
    let mut it = put_off(Era::Old, memory_of(Era::Old, with_roots, Stage::connected), with_roots).connected();
    let call = it.send_call(json!({}));
    it.run_for(300);
    it.send("tools/list", json!({}));
    assert_eq!(text_of(&it.answer(call)), "echoed");
}

#[test]
fn a_list_that_a_call_has_changed_is_not_remembered_and_resources_that_change_are_not_given_from_memory() {
    let after_login = memory_of(
        Era::Old,
        |_| {},
        |it| {
            let mut it = it.connected();
            assert!(it.can_call());
            it.habits.tools[0]["name"] = "secret".into();
            it.ask("tools/list", json!({}));
            it
        },
    );
    assert!(put_off(Era::Old, after_login, |_| {}).connected().starts.is_empty());

    let varying = memory_of(
        Era::Old,
        |_| {},
        |it| {
            let mut it = it.connected();
            for name in ["old", "new"] {
                it.habits.greeting["resources"] = json!([{ "name": name }]);
                it.ask("resources/list", json!({}));
            }
            it
        },
    );
    let mut it = put_off(Era::Old, varying, |_| {});
    it.greet();
    assert!(it.ask("resources/list", json!({}))["result"]["resources"].is_null() && it.starts.len() == 1);
}

#[test]
fn a_new_tool_costs_no_call_and_is_announced_to_a_client_that_was_told_to_listen() {
    let mut it = lazy(Era::Old, |it| it.tools.push(json!({ "name": "new" }))).connected();
    assert_eq!(it.answers(1)[0]["result"]["capabilities"], json!({ "tools": { "listChanged": true } }));
    assert!(it.can_call() && it.told("notifications/tools/list_changed").len() == 1);
}

#[test]
fn these_get_a_normal_start() {
    let old = || {
        let mut memory = memory_of(Era::Old, |_| {}, Stage::connected);
        memory.begin_run(Run { hour: RUN.hour + 7 * 24 + 1, ..RUN });
        put_off(Era::Old, memory, |_| {})
    };
    let under_codex = |config: AgentConfig| {
        let codex = |it: &mut Habits| {
            (it.client, it.configs.codex, it.start_takes) = ("codex-mcp-client", config, 3 * SECOND)
        };
        put_off(Era::Old, memory_of(Era::Old, codex, Stage::connected), codex)
    };
    let mut required = lazy(Era::Old, |_| {});
    required.set(|settings| settings.required = vec!["db".into()]);
    let stages = [
        old(),
        required,
        lazy(Era::Old, |it| it.client = "another"),
        under_codex(AgentConfig { is_required: true, ..AgentConfig::default() }),
        under_codex(AgentConfig { call_limit: Some(5 * SECOND), ..AgentConfig::default() }),
    ];
    for (case, mut it) in stages.into_iter().enumerate() {
        it.greet();
        assert!(it.methods(1)[0] == "initialize" && it.got[0].0 > 0 && it.can_call(), "{case}");
    }
    assert!(under_codex(AgentConfig::default()).connected().starts.is_empty());
}

#[test]
fn no_start_is_put_off_after_another_program_a_failed_start_an_edit_or_for_a_channel() {
    let mut other = memory_of(Era::Old, |_| {}, Stage::connected);
    other.begin_run(Run { program: 2, ..RUN });
    let mut failed = lazy(Era::Old, |it| it.works_at = u64::MAX).connected();
    assert!(failed.call(json!({})).0.contains("is down") && failed.pages.contains(&Phase::GaveUp));
    let mut edited = lazy(Era::Old, |_| {}).connected();
    [1, 2].into_iter().for_each(|hash| edited.feed(Input::Files(hash)));
    let channel = |it: &mut Habits| it.greeting["capabilities"]["experimental"]["claude/channel"] = json!({});
    for memory in [other, failed.memory, edited.memory, memory_of(Era::Old, channel, Stage::connected)] {
        assert!(memory.age().is_err());
    }
}

#[test]
fn the_server_itself_answers_a_subscription_a_late_list_of_resources_and_a_level_that_it_may_not_take() {
    let lists = |it: Stage| {
        let mut it = it.connected();
        it.ask("resources/list", json!({}));
        it
    };
    for method in ["resources/subscribe", "resources/list", "logging/setLevel"] {
        let mut it = put_off(Era::Old, memory_of(Era::Old, |_| {}, lists), |it| it.refuses = Some(method));
        it.greet();
        it.ask("resources/list", json!({}));
        it.run_for(3 * SECOND);
        assert!(it.starts.is_empty());
        assert_eq!(it.ask(method, json!({ "uri": "a" }))["error"]["message"], "not now");
    }
    let mut it = lazy(Era::New, |_| {}).connected();
    it.send("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
    assert!(it.starts.is_empty());
    it.send("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": ["a"] } }));
    assert_eq!(it.starts.len(), 1);
}

#[test]
fn a_script_that_writes_all_at_once_and_closes_has_its_call_run() {
    let mut it = lazy(Era::Old, |_| {});
    let lines = [
        json!({ "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-11-25", "clientInfo": { "name": "test" } } }),
        json!({ "method": "notifications/initialized" }),
        json!({ "id": 2, "method": "tools/call", "params": { "name": "echo" } }),
    ];
    it.feed(Input::Client(lines.map(|line| format!("{line}\n")).concat().as_bytes()));
    it.feed(Input::ClientClosed);
    assert_eq!(text_of(&it.answer(2)), "echoed");
    it.run_for(SECOND);
    assert!(it.has_exited && it.methods(1) == ["initialize", "notifications/initialized", "tools/call"]);

    let mut unused = lazy(Era::Old, |_| {}).connected();
    unused.feed(Input::ClientClosed);
    assert!(unused.has_exited && unused.starts.is_empty());
}

#[test]
fn it_is_started_for_framing_that_the_shim_cannot_read_and_under_a_policy_that_is_missing_or_knows_no_better()
{
    let mut framed = lazy(Era::Old, |_| {});
    framed.feed(Input::Client(b"Content-Length: 2\r\n\r\n{}"));
    assert_eq!(framed.heard[0], (1, "Content-Length: 2\r\n".into()));

    for policy in [None, Some(crate::policies::load(&crate::policies::PLAIN))] {
        let memory = memory_of(Era::Old, |_| {}, Stage::connected);
        let mut it = Stage::with(Era::Old, policy, memory, |it| it.is_put_off = true);
        it.run_for(2 * SECOND);
        assert!(!it.shim.view().awaits_policy() && it.connected().can_call());
    }
}

#[test]
fn an_idle_process_that_holds_no_state_is_stopped_and_the_next_call_just_works() {
    let mut stateless = idling(|_| {});
    stateless.set(|settings| settings.stateless = vec!["db".into()]);
    for mut it in [idling(only_reads), stateless] {
        for round in 1..=3 {
            assert!(it.can_call());
            it.run_for(50 * SECOND);
            assert!(it.call(json!({ "ms": 100 * SECOND })).0 == "echoed");
            it.run_for(59 * SECOND);
            it.ask("ping", json!({}));
            assert!(it.process.is_some());
            it.run_for(2 * SECOND);
            assert!(it.process.is_none() && it.endings == vec!["MakeWay"; round]);
        }
        assert!(it.states.is_empty() && status(&it).status == "not_started" && status(&it).restarts == 0);
    }
    let mut uncalled = Stage::running(Era::Old);
    uncalled.set(|settings| (settings.lazy, settings.idle_seconds) = (vec!["db".into()], 60));
    uncalled.run_for(61 * SECOND);
    assert!(uncalled.process.is_none() && uncalled.can_call());
}

#[test]
fn one_that_may_hold_state_or_has_anything_open_or_is_not_lazy_is_left_running() {
    type Use = (fn(&mut Habits), fn(&mut Stage));
    let uses: [Use; 9] = [
        (only_reads, cancel_a_call),
        // Under Claude Code, a call with no id of a tool use is a hook's.
        (|it| _ = (only_reads(it), it.client = "claude-code"), |it| assert!(it.can_call())),
        (|_| {}, |it| assert!(it.can_call())),
        (|_| {}, |it| _ = it.ask("custom/begin", json!({}))),
        (only_reads, |it| _ = it.ask("tools/call", json!({ "name": "echo", "task": {} }))),
        (only_reads, |it| _ = it.ask("resources/subscribe", json!({ "uri": "a" }))),
        (only_reads, |it| _ = it.call(json!({ "asks": true }))),
        (only_reads, |it| it.set(|settings| settings.lazy.clear())),
        (only_reads, |it| it.set(|settings| settings.required = vec!["db".into()])),
    ];
    for (case, (habit, act)) in uses.into_iter().enumerate() {
        let mut it = idling(habit);
        act(&mut it);
        it.run_for(3600 * SECOND);
        assert!(it.process.is_some() && it.endings.is_empty(), "{case}");
    }
}

#[test]
fn a_server_that_has_begun_to_die_of_probes_does_so_before_its_first_call() {
    let mut it = lazy(Era::Old, |it| it.dies_of = Some("ping")).connected();
    for _ in 0..3 {
        assert_eq!(it.call(json!({})).0, "echoed");
        it.run_for(600 * SECOND);
    }
    assert_eq!((it.methods(1).contains(&"tools/call".into()), it.starts.len()), (false, 2));
}

#[test]
fn the_first_call_waits_for_probes_only_if_the_server_is_known_to_answer_them() {
    for ignores in [None, Some("ping")] {
        let memory = memory_of(Era::Old, |it| it.ignores = ignores, Stage::connected);
        let mut it =
            put_off(Era::Old, memory, |it| (it.ignores, it.start_takes) = (ignores, SECOND)).connected();
        let (text, took) = it.call(json!({}));
        assert!(text == "echoed" && took < SECOND + 10, "{text} {took}");
        assert_eq!(it.count("ping"), if ignores.is_some() { 0 } else { 2 });
    }
}

#[test]
fn a_server_that_a_hook_has_called_is_not_put_off_again() {
    let called = |client| {
        let converse = |it: Stage| {
            let mut it = it.connected();
            assert!(it.can_call());
            it
        };
        memory_of(Era::Old, |it| it.client = client, converse).age().is_ok()
    };
    assert_eq!(["claude-code", "test"].map(called), [false, true]);
}

#[test]
fn under_gemini_cli_the_first_call_waits_for_no_probe() {
    let habits =
        |it: &mut Habits| (it.client, it.ping_takes, it.start_takes) = ("gemini-cli-mcp-client", 350, 350);
    let mut it = put_off(Era::Old, memory_of(Era::Old, habits, Stage::connected), habits).connected();
    assert!(it.can_call());
}

#[test]
fn a_restart_lets_a_cancelled_call_finish_unless_that_has_ended_or_the_restart_is_forced() {
    for (wait, cuts_calls, ending) in [(1, false, "SetAside"), (7200, false, "MakeWay"), (1, true, "MakeWay")]
    {
        let mut it = Stage::running(Era::Old);
        cancel_a_call(&mut it);
        it.run_for(wait * SECOND);
        it.feed(Input::Replace { cuts_calls });
        assert_eq!(it.endings, [ending]);
    }
}
