//! A hundred remote servers that were down, and are back when a turn starts.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::Project;
use crate::row;

const SERVERS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);

/// The servers that the turn starts with, and the time from the message until all are connected.
fn trial(is_wrapped: bool) -> (usize, Option<Duration>) {
    let mut project = Project::new();
    let mut web = project.unlisted_server("web", json!({}));
    (0..SERVERS).for_each(|number| {
        project
            .list(&format!("s{number}"), json!({ "type": "http", "url": format!("{}/{number}", web.url()) }));
    });
    let mut agent = if is_wrapped { project.wrapped() } else { project.bare() };
    agent.turn("hello");
    std::thread::sleep(PATIENCE);
    web.listen();

    let connected = |servers: &serde_json::Value| {
        servers.as_array().unwrap().iter().filter(|server| server["status"] == "connected").count()
    };
    let (began, mark) = (Instant::now(), agent.say("hello"));
    let at_start = connected(&agent.wait_from(mark, |frame| frame["subtype"] == "init")["mcp_servers"]);
    while began.elapsed() < PATIENCE {
        if connected(&agent.request(json!({ "subtype": "mcp_status" }))["response"]["mcpServers"]) == SERVERS
        {
            return (at_start, Some(began.elapsed()));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    (at_start, None)
}

pub fn run() {
    let [ours, bare] = [true, false].map(trial);
    let show = |(at_start, all): (usize, Option<Duration>)| {
        let all = all.map_or_else(|| "over 30 s".into(), |time| format!("{:.1} s", time.as_secs_f64()));
        format!("{all}; the turn starts with {at_start}")
    };
    let met = ours.1.is_some_and(|time| time.as_secs() < 10);
    row(
        [
            "100 remote servers back, from the next message",
            &show(ours),
            &format!("{}, the bare CLI", show(bare)),
            "",
            "≤ 10 s",
        ],
        met,
    );
}
