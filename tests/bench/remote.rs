//! A shim for a server at a URL, beside a direct connection and beside mcp-remote.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Target::AtMost;
use crate::rig::mcp::Mcp;
use crate::rig::web::{STREAM, Web};
use crate::rig::{Project, installed, on_path, wait_until};
use crate::shim::Client;
use crate::{compare, in_turns, median, memory, micros, row};

/// The least that a client can do: one connection, and no parsing.
struct Direct {
    stream: BufReader<TcpStream>,
    session: String,
}

impl Direct {
    fn connect(url: &str) -> Self {
        let stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut direct = Self { stream: BufReader::new(stream), session: String::new() };
        direct.ask("initialize", json!({}));
        direct
    }

    /// In microseconds.
    fn ask(&mut self, method: &str, params: Value) -> f64 {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        let request =
            format!("POST /mcp HTTP/1.1\r\n{}content-length: {}\r\n\r\n{body}", self.session, body.len());
        let (began, mut length) = (Instant::now(), 0);
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        for line in (&mut self.stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
            length = line.strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
            if line.starts_with("mcp-session-id") {
                self.session = line + "\r\n";
            }
        }
        self.stream.read_exact(&mut vec![0; length]).unwrap();
        micros(began.elapsed())
    }
}

pub fn run() {
    let (mut project, web) = (Project::new(), Web::start());
    project.mcpmend(&["policy", "show"]);
    let (url, script) = (web.port.url(), installed("servers/node_modules/mcp-remote/dist/proxy.js"));
    let peer = project.invocation(on_path("node")).args([script]).args([
        &url,
        "--allow-http",
        "--transport",
        "http-only",
        "--silent",
    ]);
    let mut tls = project.unlisted_server("tls", json!({ "tls": project.certificate() }));
    tls.listen();
    let with_tls = project
        .bridge_to(&tls.url().replace("http:", "https:"))
        .envs([("NODE_EXTRA_CA_CERTS", project.path("root.pem"))]);
    let contestants = [project.bridge_to(&url), peer, with_tls];
    let [ours, theirs, with_tls] = in_turns(21, |index| {
        let (client, took) = Client::connect(&contestants[index]);
        client.close();
        took
    })
    .map(|samples| median(&samples));
    compare("Remote: start to handshake", "ms", ours, ("mcp-remote", theirs), AtMost(0.1));
    compare(
        "The same, with TLS and the system's roots",
        "ms",
        with_tls,
        ("mcp-remote with no TLS", theirs),
        AtMost(0.1),
    );

    let (mut clients, mut direct) = (contestants.map(|it| Client::connect(&it).0), Direct::connect(&url));
    wait_until("the policy", || project.pane()["policy"]["name"] == "default");
    let call = json!({ "name": "echo", "arguments": { "text": "a few words" } });
    let [ours, theirs, direct] = in_turns(20, |index| {
        let trip =
            |_| if index == 2 { direct.ask("tools/call", call.clone()) } else { clients[index].call() };
        median(&Vec::from_iter((0..250).map(trip)))
    })
    .map(|samples| median(&samples));
    let cells = [
        format!("{ours:.0} µs"),
        format!("{direct:.0} µs, direct; {theirs:.0} µs, mcp-remote"),
        format!("{:+.0} µs", ours - direct),
    ];
    row(["Remote: round trip, median", &cells[0], &cells[1], &cells[2], "≤ +300 µs"], ours - direct <= 300.0);

    clients[2].call();
    let [ours, theirs, with_tls] = clients.each_ref().map(|client| memory(client.pid(), "RssAnon"));
    let cells = [
        format!("{ours:.1} MB"),
        format!("{theirs:.1} MB, mcp-remote"),
        format!("{with_tls:.1} MB with TLS"),
    ];
    row(["Remote: private memory", &cells[0], &cells[1], &cells[2], "≤ 6 MB"], ours.max(with_tls) <= 6.0);
    clients.into_iter().for_each(Client::close);
}

/// A call whose stream has not one byte for ten minutes.
pub fn silence() {
    const SILENCE: Duration = Duration::from_secs(600);
    let (project, web) = (Project::new(), Web::start());
    web.script(|hit, mut stream| {
        (hit.method() == "tools/call").then(|| {
            stream.write_all(STREAM.as_bytes()).unwrap();
            std::thread::sleep(SILENCE);
            format!("data: {}\n\n", hit.echo())
        })
    });
    let mut shim = Mcp::start(&project.bridge_to(&web.port.url())).connected();
    let call = shim.send("tools/call", json!({ "name": "echo" }));
    let answer = shim.process.try_wait_from(0, 2 * SILENCE, |message| message["id"] == call);
    let (has_worked, outages) =
        (answer.is_some_and(|it| it.to_string().contains("echoed")), &project.pane()["counters"]["episodes"]);
    let cells = [
        if has_worked { "answered" } else { "lost" },
        &format!("{outages} outages, {} pings", web.heard("ping")),
    ];
    row(
        [
            "Remote: a stream that is silent for ten minutes",
            cells[0],
            "",
            cells[1],
            "answered, with no outage",
        ],
        has_worked && *outages == 0,
    );
}
