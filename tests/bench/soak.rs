//! Real agents under random kills, freezes and swaps. It panics if a line is lost, repeated or reordered.

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::memory;
use crate::rig::{Project, policies, wait_until};

const AGENTS: u64 = 4;
const NAMES: [&str; 3] = ["a", "b", "c"];

fn agent(seed: u64, end: Instant) -> String {
    let mut state = seed;
    let mut random = move |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let mut project = Project::new();
    let servers = NAMES.map(|name| project.server(name, json!({})));
    let tap = format!(
        "/usr/bin/tee \"$HOME/in\" | \"{}\" \"$@\" | /usr/bin/tee \"$HOME/out\"",
        project.env["MCPMEND_CLAUDE"]
    );
    let mut agent =
        project.set("MCPMEND_CLAUDE", project.script("tap", &tap)).set("MCPMEND_PROBE_SECONDS", 2).wrapped();
    let vitals = |pid| (memory(pid, "VmRSS"), fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());

    let (mut turns, mut worked, mut faults, mut swaps, mut frames, mut samples) =
        (0, 0, 0, 0, Vec::new(), Vec::new());
    while Instant::now() < end {
        let index = random(3) as usize;
        let mark = agent.say(&format!("turn {turns}\nuse mcp__{}__echo", NAMES[index]));
        worked += usize::from(agent.result_from(mark) == "got: echoed");
        turns += 1;
        frames.extend(agent.take_frames());
        sleep(Duration::from_millis(500 + random(2000)));
        samples.push(vitals(agent.pid()));
        let (server, is_up) =
            (&servers[index], servers[index].running().last() == servers[index].starts().last());
        match random(60) {
            0..3 if is_up => {
                faults += 1;
                server.fail_next(2 * random(3) as usize);
                server.kill();
            }
            3 if is_up && project.pane()["servers"][index]["phase"] == "ok" => {
                faults += 1;
                let (probes, starts) = (server.probes(), server.starts().len());
                wait_until("an answered probe", || server.probes() > probes + 1);
                server.freeze();
                wait_until("its replacement", || {
                    project.mcpmend(&["doctor", "--heal"]).code < 2 && server.starts().len() > starts
                });
            }
            4 | 5 => {
                let file = policies::COUSIN.to_str().unwrap();
                assert_eq!(
                    project
                        .mcpmend(&if swaps % 2 == 0 {
                            vec!["policy", "swap", file]
                        } else {
                            vec!["policy", "rollback"]
                        })
                        .code,
                    0
                );
                swaps += 1;
            }
            6 => drop(project.mcpmend(&["doctor", "--heal"])),
            _ => {}
        }
    }
    wait_until("every server to be well", || project.mcpmend(&["doctor", "--heal"]).code == 0);
    let counters = project.pane()["counters"].take();
    agent.close_stdin();
    assert!(agent.exit().success());

    let lines = |file| {
        project.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    };
    let is_ours =
        |frame: &Value| frame["sdk_host_only"] == true || frame["response"]["request_id"].is_string();
    frames.extend(agent.take_frames());
    frames.retain(|frame| frame["subtype"] != "agentmux_mcp_health");
    assert!(
        lines("home/out").iter().filter(|frame| !is_ours(frame)).eq(&frames),
        "the client's lines are not the CLI's"
    );
    let prompts: Vec<_> = lines("home/in").into_iter().filter(|frame| frame["type"] == "user").collect();
    assert!(
        prompts.len() == turns
            && prompts
                .iter()
                .zip(0..)
                .all(|(frame, turn)| frame.to_string().contains(&format!("turn {turn}\\n")))
    );
    wait_until("the servers to be gone", || servers.iter().all(|server| server.running().is_empty()));

    let [early, middle, last] = [3, 2, 1].map(|part| samples[samples.len() / part - 1]);
    format!(
        "| {turns} | {worked} | {} | {faults} | {swaps} | {} | {:.1}, {:.1}, {:.1} | {}, {}, {} |",
        frames.len(),
        counters["repairs"],
        early.0,
        middle.0,
        last.0,
        early.1,
        middle.1,
        last.1
    )
}

pub fn run(minutes: u64) {
    std::sync::LazyLock::force(&policies::COUSIN);
    let end = Instant::now() + Duration::from_secs(60 * minutes);
    println!(
        "| Turns | Calls that worked | Lines compared | Kills and freezes | Swaps | Repairs | RSS, MB | Descriptors |\n|---|---|---|---|---|---|---|---|"
    );
    let agents: Vec<_> =
        (1..=AGENTS).map(|seed| thread::spawn(move || println!("{}", agent(seed, end)))).collect();
    assert_eq!(agents.into_iter().filter_map(|agent| agent.join().err()).count(), 0);
}
