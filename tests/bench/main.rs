//! Every figure of `docs/performance.md`, each beside its baseline. Run it with `scripts/bench`.

mod delays;
mod demand;
mod faults;
mod history;
mod lazy;
mod panes;
mod person;
mod relay;
mod remote;
mod remote_faults;
#[path = "../rig/mod.rs"]
mod rig;
mod secrets;
mod shim;
mod soak;
mod start;
mod step;

use std::time::Duration;

const PARTS: [(&str, fn()); 17] = [
    ("relay", relay::run),
    ("start", start::run),
    ("shim", shim::run),
    ("lazy", lazy::run),
    ("remote", remote::run),
    ("silence", remote::silence),
    ("person", person::run),
    ("step", step::run),
    ("secrets", secrets::run),
    ("panes", panes::run),
    ("history", history::run),
    ("demand", demand::run),
    ("delays", delays::run),
    ("faults", faults::on_stream_json),
    ("agents", faults::under_other_agents),
    ("remote-faults", remote_faults::run),
    ("bridges", remote_faults::beside_other_bridges),
];

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fake-cli", ..] => relay::fake_cli(),
        ["fake-server"] => shim::fake_server(|| ()),
        ["flooding-server"] => shim::fake_server(person::flood),
        ["stopwatch", name, command @ ..] => lazy::stopwatch(name, command),
        ["parsing-relay"] => relay::parsing_relay(),
        ["soak"] => soak::run(30),
        ["soak", minutes] => soak::run(minutes.parse().expect("a number of minutes")),
        chosen => {
            assert!(
                chosen.iter().all(|name| PARTS.iter().any(|(part, _)| part == name)),
                "the parts are soak and {:?}",
                PARTS.map(|part| part.0)
            );
            println!("| Measure | mcpmend | Baseline | Result | Target | Met |\n|---|---|---|---|---|---|");
            PARTS
                .into_iter()
                .filter(|(name, _)| chosen.is_empty() || chosen.contains(name))
                .for_each(|(_, run)| run());
        }
    }
}

enum Target {
    AtMost(f64),
    AtLeast(f64),
    Unset,
}

/// A figure, its baseline, and their ratio against the target.
fn compare(measure: &str, unit: &str, ours: f64, (baseline, theirs): (&str, f64), target: Target) {
    let ratio = ours / theirs;
    let figure = |value: f64| format!("{value:.*} {unit}", usize::from(value < 100.0));
    let (our_figure, their_figure) = (figure(ours), format!("{}, {baseline}", figure(theirs)));
    let cells = [measure, &our_figure, &their_figure, &format!("{ratio:.2}×")];
    let (wanted, met) = match target {
        Target::AtMost(most) => (format!("≤ {most}"), ratio <= most),
        Target::AtLeast(least) => (format!("≥ {least}"), ratio >= least),
        Target::Unset => return println!("| {} | none | |", cells.join(" | ")),
    };
    row([cells[0], cells[1], cells[2], cells[3], &wanted], met);
}

/// A time in milliseconds, its baseline, and their difference against the target.
fn added(measure: &str, ours: f64, (baseline, theirs): (&str, f64), most: f64) {
    let cells =
        [format!("{ours:.1} ms"), format!("{theirs:.1} ms, {baseline}"), format!("{:+.1} ms", ours - theirs)];
    row([measure, &cells[0], &cells[1], &cells[2], &format!("≤ +{most} ms")], ours - theirs <= most);
}

fn row(cells: [&str; 5], met: bool) {
    println!("| {} | {} |", cells.join(" | "), if met { "yes" } else { "**no**" });
}

fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// Takes the contestants in turn, so that a noisy moment hits them alike.
fn in_turns<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [Vec<f64>; N] {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds * N {
        samples[round % N].push(measure(round % N));
    }
    samples
}

fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}

/// A figure of `/proc/PID/status`, such as `VmRSS`, in MB.
fn memory(pid: u32, figure: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// What a CLI with ten servers of this status says to one of a pane's requests.
fn answer(request: &serde_json::Value, status: &str) -> String {
    use serde_json::json;
    let server = |number| {
        let config = json!({ "type": "stdio", "command": "npx", "args": ["-y", "package", format!("--key=secret-number-{number}")] });
        json!({ "name": format!("server{number}"), "status": status, "source": "project", "config": config, "tools": vec![json!({ "name": "tool" }); 8] })
    };
    let mut response = match request["request"]["subtype"].as_str() {
        Some("mcp_status") => {
            json!({ "subtype": "success", "response": { "mcpServers": (0..10).map(server).collect::<Vec<_>>() } })
        }
        _ => json!({ "subtype": "success" }),
    };
    response["request_id"] = request["request_id"].clone();
    format!("{}\n", json!({ "type": "control_response", "response": response }))
}
