//! A shim beside the bare server, and the prefix beside the bare shell.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::Instant;

use mcpmend::Invocation;
use serde_json::{Value, json};

use crate::Target::AtMost;
use crate::rig::{MCPMEND, PREFIX_PROGRAM, Project, on_path, wait_until};
use crate::{added, compare, in_turns, median, memory, micros, row};

/// A server that does nothing but this `work` for each request.
pub fn fake_server(work: fn()) {
    let mut stdout = std::fs::File::create("/dev/stdout").unwrap();
    for line in io::stdin().lines().map(Result::unwrap) {
        if let Some(id) = serde_json::from_str::<Value>(&line).unwrap().get("id") {
            work();
            let result = r#"{"content":[{"type":"text","text":"echoed"}]}"#;
            stdout
                .write_all(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n").as_bytes())
                .unwrap();
        }
    }
}

pub struct Client {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    ids: u64,
}

impl Client {
    /// With the milliseconds from its start to the answer to `initialize`.
    pub fn connect(server: &Invocation) -> (Self, f64) {
        let began = Instant::now();
        let mut child = server.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut client = Self { child, input, output, ids: 0 };
        client.ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "bench", "version": "1" } }));
        let took = micros(began.elapsed()) / 1e3;
        client.input.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n").unwrap();
        (client, took)
    }

    /// In microseconds.
    pub fn ask(&mut self, method: &str, params: Value) -> f64 {
        self.ids += 1;
        let line =
            format!("{}\n", json!({ "jsonrpc": "2.0", "id": self.ids, "method": method, "params": params }));
        let began = Instant::now();
        self.input.write_all(line.as_bytes()).unwrap();
        assert!(self.output.skip_until(b'\n').unwrap() > 0);
        micros(began.elapsed())
    }

    pub fn call(&mut self) -> f64 {
        self.ask("tools/call", json!({ "name": "echo", "arguments": { "text": "a few words" } }))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn close(mut self) {
        drop(self.input);
        self.child.wait().unwrap();
    }
}

pub fn run() {
    let mut project = Project::new();
    let db = project.unlisted_server("db", json!({}));
    let shim_of = |server: &Invocation| {
        project.invocation(MCPMEND).args(["shim", "--"]).args([&server.program]).args(&server.args)
    };
    project.mcpmend(&["policy", "show"]);
    let bare = project.command_of(&db.stdio());
    let cold = shim_of(&bare).envs([("XDG_CACHE_HOME", project.path("cold"))]);
    let contestants = [shim_of(&bare), cold, bare];
    let [warm, cold, bare] = in_turns(41, |index| {
        let _ = std::fs::remove_dir_all(project.path("cold"));
        let (client, took) = Client::connect(&contestants[index]);
        client.close();
        took
    })
    .map(|samples| median(&samples));
    added("Shim: start to handshake", warm, ("the bare server", bare), 15.0);
    added("The same, with an empty cache", cold, ("the bare server", bare), 15.0);

    let own = std::env::current_exe().unwrap();
    let between_cats =
        project.invocation("sh").args(["-c", &format!("cat | {} fake-server | cat", own.display())]);
    let shim = shim_of(&project.invocation(own).args(["fake-server"]));
    let (mut clients, mut trips) =
        ([shim, between_cats].map(|it| Client::connect(&it).0), [Vec::new(), Vec::new()]);
    wait_until("the policy", || project.pane()["policy"]["name"] == "default");
    for batch in 0..100 {
        trips[batch % 2].extend((0..1000).map(|_| clients[batch % 2].call()));
    }
    compare("Shim: round trip, median", "µs", median(&trips[0]), ("`cat`", median(&trips[1])), AtMost(1.5));

    let ours = project
        .processes()
        .into_iter()
        .filter(|(_, line)| line.contains(" shim ") || line.contains(" keep "));
    let private: Vec<_> = ours.map(|(pid, _)| memory(pid, "RssAnon")).collect();
    let [shim, reaper] = private[..] else { panic!("{private:?}") };
    let parts = format!("{reaper:.1} MB of it is the reaper's");
    row(
        ["Shim: private memory", &format!("{:.1} MB", shim + reaper), "", &parts, "≤ 4 MB"],
        shim + reaper <= 4.0,
    );
    clients.into_iter().for_each(Client::close);

    let bash = project.set("SHELL", on_path("bash").display()).invocation(on_path("bash"));
    let calls =
        [format!("{PREFIX_PROGRAM} true"), "true".into()].map(|line| bash.clone().args(["-c", &line]));
    let [ours, bare] = in_turns(501, |index| {
        let began = Instant::now();
        assert!(calls[index].command().stdin(Stdio::null()).status().unwrap().success());
        micros(began.elapsed()) / 1e3
    })
    .map(|samples| median(&samples));
    added("Prefix: a Bash call", ours, ("the bare shell", bare), 2.0);
}
