//! Each story runs on the bare CLI, under the wrapper, and with shims. Neither of those may come out worse than the first.

mod faults;
mod harm;
mod official;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{Agent, NEW, Project, Server, is_lazy_run, once_told, wait_until};

/// How a story went.
#[derive(Debug, Default)]
struct Score {
    /// Whether each call worked.
    calls: Vec<bool>,
    /// The count of calls that a server remembered, each time that one was asked.
    remembered: Vec<u32>,
    /// The processes that outlived the agent.
    left: Vec<String>,
    /// The requests that got a 401, and how many more than the bare CLI's the story allows.
    rejected: usize,
    allowance: usize,
    /// Calls that worked in a turn which opened with a note that their server is down.
    contradicted: usize,
    /// Up to the last call: every note to the model, and every notice as `server state`.
    notes: Vec<String>,
    notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Bare,
    Wrapped,
    /// It plays the bare side's part.
    Shimmed,
    /// The same, with every server lazy after a conversation in which all were well.
    Lazy,
}

struct Trial {
    project: Project,
    side: Side,
    agent: Option<Agent>,
    /// A healthy bystander, whose shim's pings tell the time.
    clock: Server,
    /// How many waits this side has been through, and how many the wrapped side has.
    waits: (usize, Arc<AtomicUsize>),
    is_patient: bool,
    score: Score,
}

/// Returns the bare score and the wrapped one.
#[track_caller]
fn compare(story: impl Fn(&mut Trial) + Sync) -> [Score; 2] {
    compare_on(NEW, &[Side::Wrapped, if is_lazy_run() { Side::Lazy } else { Side::Shimmed }], story)
}

#[track_caller]
fn compare_lazy(story: impl Fn(&mut Trial) + Sync) -> [Score; 2] {
    compare_on(NEW, &[Side::Wrapped, Side::Lazy], story)
}

/// A shim has no part in a story of remote servers.
#[track_caller]
fn compare_remote(story: impl Fn(&mut Trial) + Sync) -> [Score; 2] {
    compare_on(NEW, &[Side::Wrapped], story)
}

#[track_caller]
fn compare_on(version: &str, ours: &[Side], story: impl Fn(&mut Trial) + Sync) -> [Score; 2] {
    let waits = Arc::<AtomicUsize>::default();
    let run = |side| {
        let mut project = Project::on(version);
        let clock = project.server("clock", json!({}));
        project.set("MCPMEND_PROBE_SECONDS", 1);
        // The wrapped side's clock must run, and so must the servers that a story waits for.
        project.set("MCPMEND_LAZY", if side == Side::Lazy { "*" } else { "" });
        let mut trial = Trial {
            project,
            side,
            agent: None,
            clock,
            waits: (0, waits.clone()),
            is_patient: false,
            score: Score::default(),
        };
        story(&mut trial);
        trial.end()
    };
    let mut scores: Vec<_> = std::thread::scope(|scope| {
        let trials: Vec<_> =
            [Side::Bare].iter().chain(ours).map(|&side| scope.spawn(move || run(side))).collect();
        trials.into_iter().map(|trial| trial.join().unwrap()).collect()
    });
    let bare = scores.remove(0);
    for (side, ours) in ours.iter().zip(&scores) {
        let worse = [
            ("calls", bare.calls.iter().zip(&ours.calls).any(|(bare, ours)| bare > ours)),
            ("state", bare.remembered.iter().zip(&ours.remembered).any(|(bare, ours)| bare > ours)),
            ("processes", ours.left.len() > bare.left.len()),
            ("rejected requests", ours.rejected > bare.rejected + ours.allowance),
            ("notes", ours.contradicted > 0),
        ];
        for (measure, is_worse) in worse {
            assert!(!is_worse, "worse in {measure}\nBare: {bare:?}\n{side:?}: {ours:?}");
        }
    }
    [bare, scores.remove(0)]
}

/// For stories in which nothing is wrong.
#[track_caller]
fn assert_untouched([bare, wrapped]: [Score; 2]) {
    assert!(!bare.calls.is_empty() && !bare.calls.contains(&false), "{bare:?}");
    assert!(wrapped.notes.is_empty() && wrapped.notices.is_empty(), "{wrapped:?}");
}

impl Trial {
    /// Adds any server to `.mcp.json`.
    fn add(&mut self, name: &str, config: Value) {
        drop(self.project.unlisted_server(name, json!({})));
        self.project.list(name, config);
    }

    fn is_wrapped(&self) -> bool {
        self.side == Side::Wrapped
    }

    fn launch(&mut self) {
        if matches!(self.side, Side::Shimmed | Side::Lazy) {
            assert_eq!(self.project.mcpmend(&["wrap", ".mcp.json"]).code, 0);
            // `wrap` passes over an entry with a `PATH` of its own in a file that may be shared.
            let file: Value = serde_json::from_str(&self.project.read("project/.mcp.json")).unwrap();
            for (name, entry) in file["mcpServers"].as_object().unwrap() {
                if entry["env"]["PATH"].is_string() {
                    self.project.list(name, crate::rig::mcp::shimmed(name, entry));
                }
            }
        }
        if self.side == Side::Lazy {
            self.converse_with_no_faults();
        }
        self.agent = Some(if self.is_wrapped() { self.project.wrapped() } else { self.project.bare() });
    }

    /// It leaves no trace but the shims' memory.
    fn converse_with_no_faults(&mut self) {
        let folders = fs::read_dir(self.project.path("servers")).unwrap().map(|it| it.unwrap().path());
        let programs = Vec::from_iter(folders.filter(|folder| !folder.join("starts").exists()));
        programs.iter().for_each(|it| fs::rename(it.join("faults.json"), it.join("later.json")).unwrap());
        self.agent = Some(self.project.bare());
        self.await_servers();
        self.agent().close_stdin();
        self.agent().exit();
        wait_until("its shims to end", || self.project.pane().is_null());
        for folder in programs {
            fs::rename(folder.join("later.json"), folder.join("faults.json")).unwrap();
            ["starts", "heard"].into_iter().for_each(|log| drop(fs::remove_file(folder.join(log))));
        }
    }

    /// Starts the agent, and waits until the CLI has tried each server.
    fn start(&mut self) {
        self.launch();
        self.await_servers();
    }

    fn await_servers(&mut self) {
        wait_until("the servers to start", || {
            let status = self.agent().request(json!({ "subtype": "mcp_status" }));
            status["response"]["mcpServers"]
                .as_array()
                .unwrap()
                .iter()
                .all(|entry| entry["status"] != "pending")
        });
    }

    fn agent(&mut self) -> &mut Agent {
        self.agent.as_mut().unwrap()
    }

    /// Lets the wrapped side's shims ping so many times, a second apart.
    fn rest(&mut self, probes: usize) {
        let until = self.clock.probes() + probes;
        self.wait(|trial| wait_until("the probes", || trial.clock.probes() >= until));
    }

    fn expect(&mut self, server: &str, state: &str) {
        self.wait(|trial| drop(trial.agent().notice(server, state)));
    }

    /// The wrapped side waits for something of its own, and the bare side for as long.
    fn wait(&mut self, wrapped: impl FnOnce(&mut Self)) {
        self.waits.0 += 1;
        if self.is_wrapped() {
            wrapped(self);
            self.waits.1.fetch_add(1, SeqCst);
        }
        wait_until("the other side", || self.waits.1.load(SeqCst) >= self.waits.0);
    }

    /// For servers that take seconds to start, on a machine that other tests keep busy.
    fn be_patient(&mut self) {
        self.is_patient = true;
        self.project.set("MCPMEND_HOLD_SECONDS", 90).set("MCP_TIMEOUT", 90_000);
        self.project.write("home/.config/mcpmend/config.toml", "[policy-settings]\nstart-wait-seconds = 90");
    }

    /// A server with no tools is reconnected only if its last start was well within this limit, which a busy machine can spoil.
    fn allow_slow_reconnects(&mut self) {
        self.project
            .write("home/.config/mcpmend/config.toml", "[policy-settings]\nreconnect-limit-seconds = 60");
    }

    /// Calls `echo`, which is to count its calls.
    fn call(&mut self, server: &str) {
        let answer = self.use_tool(server, r#"echo {"count":true}"#, "echoed");
        let answer = answer.lines().next().unwrap_or_default();
        self.score.remembered.push(answer.rsplit(' ').next().unwrap().parse().unwrap_or(0));
    }

    fn use_tool(&mut self, server: &str, tool_and_input: &str, expected: &str) -> String {
        let answer = once_told(|| self.agent().turn(&format!("use mcp__{server}__{tool_and_input}")));
        let notes = notes_in(&self.project.model.last_heard());
        let is_down = |note: &String| note.contains(&format!("\"{server}\" is down"));
        let worked = answer.contains(expected);
        self.score.contradicted += usize::from(worked && notes[self.score.notes.len()..].iter().any(is_down));
        self.score.calls.push(worked);
        self.score.notes = notes;
        let row = |notice: &Value| format!("{} {}", notice["server"], notice["state"]).replace('"', "");
        let notices = self.agent().notices();
        // On a busy machine a start can take so long that it is rightly reported.
        let is_slow_start = |notice: &Value| {
            let is_same = |other: &Value| ["server", "episode"].iter().all(|key| other[key] == notice[key]);
            self.is_patient
                && notices
                    .iter()
                    .filter(|it| is_same(it))
                    .all(|it| it["step"] == "start" || it["state"] == "ok")
        };
        self.score.notices = notices.iter().filter(|it| !is_slow_start(it)).map(row).collect();
        answer
    }

    /// A call that would hang the bare CLI's turn for good.
    fn call_unless_bare(&mut self, server: &str, tool_and_input: &str, expected: &str) {
        if self.side != Side::Bare {
            self.use_tool(server, tool_and_input, expected);
        } else {
            self.score.calls.push(false);
        }
    }

    fn tools_of(&self, server: &str) -> Value {
        let pane = self.project.pane();
        pane["servers"].as_array().unwrap().iter().find(|it| it["name"] == server).unwrap()["tools"].clone()
    }

    /// The processes with this in their command line, oldest first.
    fn pids(&self, part: &str) -> Vec<u32> {
        self.project
            .processes()
            .into_iter()
            .filter(|(_, line)| line.contains(part))
            .map(|(pid, _)| pid)
            .collect()
    }

    fn end(mut self) -> Score {
        self.agent().close_stdin();
        self.agent().exit();
        // What is merely on its way out goes at once. What stays is the result, so this can't wait for a condition alone.
        // A shim gives a server ten seconds to finish.
        let (ended, grace) = (Instant::now(), if self.side == Side::Bare { 5 } else { 15 });
        wait_until("the processes to end", || {
            self.score.left = self.project.processes().into_iter().map(|(_, line)| line).collect();
            self.score.left.is_empty() || ended.elapsed() > Duration::from_secs(grace)
        });
        let logs = fs::read_dir(self.project.path("servers"))
            .unwrap()
            .map(|server| server.unwrap().path().join("rejections"));
        let log: String = logs.filter_map(|log| fs::read_to_string(log).ok()).collect();
        // The CLI opens streams again on timers of its own, so those can't be compared.
        self.score.rejected =
            log.lines().filter(|line| line.starts_with("401 ") && *line != "401 GET").count();
        self.score
    }
}

fn notes_in(conversation: &str) -> Vec<String> {
    let messages: Vec<Value> = serde_json::from_str(conversation).unwrap();
    let blocks = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
    let lines = blocks.filter_map(|block| block["text"].as_str()).flat_map(str::lines);
    lines.filter(|line| line.starts_with("[mcpmend]")).map(Into::into).collect()
}
