//! Real agents under random kills, freezes, redeploys and swaps. It panics if a line is lost, repeated or reordered, if a call
//! runs twice, if the model is not told of lost state, if a server needs `--force` or does not come back, or if a process is left.

mod ledger;

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::ledger::Ledger;
use crate::rig::mcp::shimmed;
use crate::rig::official::Sdk;
use crate::rig::{
    Agent, MCPMEND, Project, Server, Signal, is_running, once_told, policies, signal, wait_until,
};
use crate::{median, memory};

/// Each server's name, a part of its innermost process's command line, a call, and a part of the answer.
const SERVERS: [(&str, &str, &str, &str); 4] = [
    ("ours", "servers/ours", r#"echo {"count":1}"#, "echoed"),
    ("remote", "official_server", "echo", "echoed"),
    ("memory", "bin/mcp-server-memory", "read_graph", "entities"),
    ("files", "bin/mcp-server-filesystem", "list_allowed_directories", "/project"),
];

/// A frozen server that has been neither woken nor replaced by then is replaced by force, and counted.
const FORCE_AFTER: Duration = Duration::from_secs(45);

#[derive(Default)]
struct Tally {
    turns: usize,
    /// One that was only told of lost state is repeated, and counts once.
    calls: usize,
    worked: usize,
    /// The calls that failed though nothing had just been done to their server.
    unexplained: usize,
    faults: usize,
    redeploys: usize,
    forced: usize,
    swaps: usize,
    /// For the two servers that count their calls.
    stdio: Ledger,
    remote: Ledger,
    frames: Vec<Value>,
    /// The memory and the descriptors of all our processes, after each turn under the built-in policy. A swapped one takes more.
    vitals: Vec<(f64, f64)>,
}

struct Soak {
    agent: Agent,
    ours: Server,
    remote: Option<Server>,
    project: Project,
    random: u64,
    /// The server that has been killed or redeployed since the last call, and which of the two.
    last_fault: Option<(&'static str, &'static str)>,
    tally: Tally,
}

impl Soak {
    /// The wrapper gets a tap on both sides of its CLI.
    fn start(seed: u64, is_shimmed: bool) -> Self {
        let mut project = Project::new();
        let [ours, mut remote, ..] = SERVERS.map(|(name, ..)| project.unlisted_server(name, json!({})));
        deploy(&mut remote);
        let entries = [
            ours.stdio(),
            remote.http(),
            project.npx(&["@modelcontextprotocol/server-memory"]),
            project.npx(&["@modelcontextprotocol/server-filesystem", "."]),
        ];
        for ((name, ..), entry) in SERVERS.into_iter().zip(entries) {
            let entry = match entry.get("url") {
                _ if !is_shimmed => entry,
                Some(url) => json!({ "command": MCPMEND, "args": ["shim", "--name", name, "--url", url] }),
                None => shimmed(name, &entry),
            };
            project.list(name, entry);
        }
        let cli = &project.set("MCPMEND_PROBE_SECONDS", 2).env["MCPMEND_CLAUDE"];
        let tap = format!("/usr/bin/tee \"$HOME/in\" | \"{cli}\" \"$@\" | /usr/bin/tee \"$HOME/out\"");
        let agent = match is_shimmed {
            true => project.bare(),
            false => project.set("MCPMEND_CLAUDE", project.script("tap", &tap)).wrapped(),
        };
        Self {
            agent,
            ours,
            remote: Some(remote),
            project,
            random: seed,
            last_fault: None,
            tally: Tally::default(),
        }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % bound
    }

    /// The youngest process that has this in its command line.
    fn process(&self, part: &str) -> Option<u32> {
        let is_server =
            |line: &String| line.contains(part) && !line.contains(" keep ") && !line.contains(" shim ");
        self.project
            .processes()
            .into_iter()
            .filter(|(_, line)| is_server(line))
            .map(|(pid, _)| pid)
            .next_back()
    }

    fn call(&mut self, (name, _, tool, expected): (&str, &str, &str, &str)) -> bool {
        let answer = once_told(|| {
            self.tally.turns += 1;
            let answer = self.agent.turn(&format!("turn {}\nuse mcp__{name}__{tool}", self.tally.turns - 1));
            if self.has_had_note_of_remote_state() {
                self.tally.remote.told();
            }
            match name {
                "ours" => self.tally.stdio.read(&answer),
                "remote" => self.tally.remote.read(&answer),
                _ => {}
            }
            answer
        });
        self.tally.calls += 1;
        if !answer.contains(expected) {
            let cause = self.last_fault.filter(|(server, _)| *server == name).map_or("nothing", |it| it.1);
            eprintln!("A call to {name} has failed right after {cause}: {answer:.200}");
            self.tally.unexplained += usize::from(cause == "nothing");
        }
        self.last_fault = None;
        self.tally.worked += usize::from(answer.contains(expected));
        self.tally.frames.extend(self.agent.take_frames());
        answer.contains(expected)
    }

    /// Whether the last prompt came with a note that the remote server's state may be gone.
    fn has_had_note_of_remote_state(&self) -> bool {
        let (heard, before) = (self.project.model.last_heard(), self.tally.turns.saturating_sub(2));
        heard.rsplit(&format!("turn {before}\\n")).next().unwrap().contains("earlier calls may be gone")
    }

    fn heal(&self, more: &[&str]) -> bool {
        self.project.mcpmend(&[&["doctor", "--heal", "--all"], more].concat()).code == 0
    }

    /// The server is away for up to four seconds, in which it gets a call.
    fn redeploy(&mut self) {
        let (mut remote, away) = (self.remote.take().unwrap(), Duration::from_millis(self.below(4000)));
        self.tally.redeploys += 1;
        self.last_fault = Some(("remote", "a redeploy"));
        remote.stop_listening();
        thread::scope(|scope| {
            scope.spawn(|| {
                sleep(away);
                deploy(&mut remote);
            });
            self.call(SERVERS[1]);
        });
        self.remote = Some(remote);
    }

    fn round(&mut self) {
        let server @ (name, part, ..) = SERVERS[self.below(4) as usize];
        self.call(server);
        sleep(Duration::from_millis(500 + self.below(2000)));
        if self.tally.swaps.is_multiple_of(2) {
            self.take_vitals();
        }
        match (self.below(60), self.process(part)) {
            (0..4, _) if name == "remote" => self.redeploy(),
            (0..3, Some(pid)) => {
                self.tally.faults += 1;
                let failures = 2 * self.below(3) as usize;
                self.ours.fail_next(if name == "ours" { failures } else { 0 });
                signal(pid, Signal::KILL);
                self.last_fault = Some((name, "a kill"));
            }
            (3, Some(pid)) => {
                self.tally.faults += 1;
                signal(pid, Signal::STOP);
                // The signal takes a moment to stop it.
                sleep(Duration::from_millis(200));
                let began = Instant::now();
                let is_stopped =
                    || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| it.contains(") T "));
                while is_stopped() && began.elapsed() < FORCE_AFTER {
                    sleep(Duration::from_millis(200));
                }
                if is_stopped() {
                    self.tally.forced += 1;
                    self.heal(&["--force", "--server", name]);
                    wait_until("the frozen process to end", || !is_running(pid));
                }
            }
            (4 | 5, _) => {
                let swap = ["policy", "swap", policies::COUSIN.to_str().unwrap()];
                let command =
                    if self.tally.swaps.is_multiple_of(2) { &swap[..] } else { &["policy", "rollback"] };
                assert_eq!(self.project.mcpmend(command).code, 0);
                self.tally.swaps += 1;
            }
            (6, _) => drop(self.heal(&[])),
            _ => {}
        }
    }

    /// Of the wrapper, or of the shims. Code that they share is left out.
    fn take_vitals(&mut self) {
        let is_ours = |line: &String| line.contains("mcpmend-claude ") || line.contains("mcpmend shim ");
        let ours = self.project.processes().into_iter().filter(|(_, line)| is_ours(line));
        let each = ours.map(|(pid, _)| {
            (memory(pid, "RssAnon"), fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64)
        });
        self.tally.vitals.push(each.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1)));
    }

    /// Returns how many it has compared.
    fn compare_lines(&mut self) -> usize {
        let lines = |file| {
            self.project
                .read(file)
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect::<Vec<Value>>()
        };
        let is_ours =
            |frame: &Value| frame["sdk_host_only"] == true || frame["response"]["request_id"].is_string();
        let frames = &mut self.tally.frames;
        frames.extend(self.agent.take_frames());
        frames.retain(|frame| frame["subtype"] != "agentmux_mcp_health");
        assert!(
            lines("home/out").iter().filter(|it| !is_ours(it)).eq(&*frames),
            "the client's lines are not the CLI's"
        );
        let prompts: Vec<_> = lines("home/in").into_iter().filter(|frame| frame["type"] == "user").collect();
        let is_in_order =
            prompts.iter().zip(0..).all(|(it, turn)| it.to_string().contains(&format!("turn {turn}\\n")));
        assert!(prompts.len() == self.tally.turns && is_in_order);
        frames.len()
    }

    fn end(mut self, is_shimmed: bool) {
        wait_until("every server to be well", || self.heal(&[]));
        assert!(SERVERS.into_iter().all(|server| self.call(server)));
        self.agent.close_stdin();
        assert!(self.agent.exit().success());
        self.remote.take().unwrap().stop_listening();
        sleep(Duration::from_secs(10));
        let left = self.project.processes();
        let compared = if is_shimmed { "–".into() } else { self.compare_lines().to_string() };
        let episodes =
            self.project.mcpmend(&["history", "--json"]).json()["episodes"].as_array().unwrap().len();

        let Tally { calls, worked, faults, redeploys, forced, swaps, vitals, stdio, remote, .. } = self.tally;
        let ran_twice = stdio.ran_twice + remote.ran_twice;
        let told = |ledger: &Ledger| format!("{} of {}", ledger.losses - ledger.untold, ledger.losses);
        // One sample may fall in the middle of a repair.
        let [early, middle, last] = [0, 1, 2].map(|third| {
            let (memory, descriptors): (Vec<_>, Vec<_>) =
                vitals[vitals.len() * third / 3..vitals.len() * (third + 1) / 3].iter().copied().unzip();
            (median(&memory), median(&descriptors))
        });
        println!(
            "| {} | {worked} of {calls} | {ran_twice} | {} | {} | {compared} | {faults} | {redeploys} | {swaps} | {forced} | {episodes} | {:.1}, {:.1}, {:.1} | {}, {}, {} | {} |",
            if is_shimmed { "Shims" } else { "Wrapper" },
            told(&stdio),
            told(&remote),
            early.0,
            middle.0,
            last.0,
            early.1,
            middle.1,
            last.1,
            left.len()
        );
        assert!(left.is_empty(), "{left:?}");
        assert_eq!([ran_twice, forced, stdio.untold, remote.untold, self.tally.unexplained], [0; 5]);
    }
}

fn deploy(remote: &mut Server) {
    remote.listen_with(Sdk::TypeScript(1).command("high"));
}

pub fn run(minutes: u64) {
    std::sync::LazyLock::force(&policies::COUSIN);
    let end = Instant::now() + Duration::from_secs(60 * minutes);
    println!(
        "| Under | Calls that worked | Ran twice | Lost state told, stdio | Lost state told, remote | Lines compared | Kills and freezes | Redeploys | Swaps | Forced | Outages | Private memory, MB | Descriptors | Processes left |\n|{}",
        "---|".repeat(14)
    );
    let soak = |(seed, is_shimmed)| {
        thread::spawn(move || {
            let mut soak = Soak::start(seed, is_shimmed);
            while Instant::now() < end {
                soak.round();
            }
            soak.end(is_shimmed);
        })
    };
    let agents = [(1, false), (2, false), (3, true), (4, true)].map(soak);
    assert_eq!(agents.into_iter().filter_map(|agent| agent.join().err()).count(), 0);
}
