//! `mcpmend setup` and `wrap --project`, under the real Codex, Gemini CLI and opencode.

use std::fs;

use mcpmend::Invocation;
use serde_json::{Value, json};

use crate::rig::client::Client;
use crate::rig::{Project, Server, on_path, once_told, run, wait_until};

struct Machine {
    project: Project,
    client: Client,
    agent: Invocation,
    /// The user's, the project's, and an extension's where the agent has those.
    servers: Vec<(&'static str, Server)>,
}

impl Machine {
    fn new(client: Client) -> Self {
        let mut project = Project::new();
        let state = project.path("state");
        project.set("XDG_STATE_HOME", state.display()).set("MCPMEND_STATELESS", "db,shared,extra");
        let names = &["db", "shared", "extra"][..2 + usize::from(client == Client::Gemini)];
        let servers =
            Vec::from_iter(names.iter().map(|name| (*name, project.unlisted_server(name, json!({})))));
        let (agent, shared) =
            (client.set_up(&mut project, &servers[0].1.stdio(), false), servers[1].1.stdio());
        let (command, args) = (&shared["command"], &shared["args"]);
        let trusted =
            |server: &Server| json!({ "command": command, "args": server.stdio()["args"], "trust": true });
        match client {
            Client::Codex => {
                let trust =
                    format!("\n[projects.{:?}]\ntrust_level = \"trusted\"\n", project.path("project"));
                project.write("home/.codex/config.toml", project.read("home/.codex/config.toml") + &trust);
                let more = "required = true\ndefault_tools_approval_mode = \"approve\"";
                project.write(
                    "project/.codex/config.toml",
                    format!("[mcp_servers.shared]\ncommand = {command}\nargs = {args}\n{more}\n"),
                );
            }
            Client::Gemini => {
                project.write(
                    "project/.gemini/settings.json",
                    json!({ "mcpServers": { "shared": trusted(&servers[1].1) } }).to_string(),
                );
                let manifest = json!({ "name": "extra", "version": "1.0.0", "mcpServers": { "extra": trusted(&servers[2].1) } });
                project.write("home/.gemini/extensions/extra/gemini-extension.json", manifest.to_string());
            }
            _ => {
                let line = Value::from_iter([command].into_iter().chain(args.as_array().unwrap()).cloned());
                project.write(
                    "project/opencode.json",
                    json!({ "mcp": { "shared": { "type": "local", "command": line } } }).to_string(),
                );
            }
        }
        project.write("home/.bashrc", "");
        fs::remove_file(project.path("bin/mcpmend")).unwrap();
        Self { project, client, agent, servers }
    }

    /// As from a new terminal, whose shell has read its start-up file.
    fn in_shell(&self, command: &Invocation) -> Invocation {
        let mut shell = command.clone();
        shell.program = on_path("bash");
        shell.args.splice(
            ..0,
            ["-c".into(), ". ~/.bashrc; exec \"$0\" \"$@\"".into(), command.program.clone().into()],
        );
        shell
    }

    #[track_caller]
    fn mcpmend(&self, args: &[&str]) -> String {
        let ran = run(&self.project.invocation(self.project.path("venv/mcpmend")).args(args), b"");
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.stdout
    }

    /// For each server, whether the agent's own list has it, and says that it is fine.
    fn listed(&self) -> Vec<bool> {
        let mut list = self.agent.clone();
        list.args.truncate(usize::from(self.client == Client::Gemini));
        let ran = run(&self.in_shell(&list.args(["mcp", "list"])), b"");
        let text = ran.stdout + &ran.stderr;
        let is_fine =
            |line: &str| [" Connected", "mconnected", " enabled"].iter().any(|word| line.contains(word));
        let has = |line: &str, name: &str| line.split([' ', ':']).take(5).any(|word| word == name);
        self.servers
            .iter()
            .map(|(name, _)| text.lines().any(|line| has(line, name) && is_fine(line)))
            .collect()
    }

    /// Calls each server in one turn. If it `kills`, it does so again after killing each.
    #[track_caller]
    fn calls_each(&self, kills: bool) {
        let mut agent = self.agent.clone();
        if self.client == Client::Gemini {
            agent.args.insert(1, "--yolo".into());
        }
        let mut turn = self.client.run(&self.project, self.in_shell(&agent));
        turn.await_tools();
        for (round, (name, server)) in
            (0..=u8::from(kills)).flat_map(|round| self.servers.iter().map(move |it| (round, it)))
        {
            if round == 1 {
                server.kill();
            }
            let number = std::cell::Cell::new(0);
            let answer = once_told(|| {
                turn.use_tool(
                    &format!("mcp__{name}__echo"),
                    json!({ "round": round, "number": number.replace(number.get() + 1) }),
                )
            });
            assert!(answer.contains("echoed"), "{name}: {answer}");
        }
        turn.end();
    }
}

fn it_heals_every_server_and_the_agent_works_without_it(client: Client, word: &str) {
    let machine = Machine::new(client);
    let (project, all) = (&machine.project, vec![true; machine.servers.len()]);
    assert_eq!(machine.listed(), all);
    project.install_in("venv");
    assert!(machine.mcpmend(&["setup", "--yes"]).contains(&format!("wrap {word} --project")));
    machine.mcpmend(&["wrap", word, "--project"]);
    assert_eq!(machine.listed(), all);
    if client == Client::Gemini {
        // A project may replace the `args` of an extension's server, which has its shim by now.
        let mut settings: Value =
            serde_json::from_str(&project.read("project/.gemini/settings.json")).unwrap();
        settings["mcpServers"]["extra"] = json!({ "args": machine.servers[2].1.stdio()["args"] });
        project.write("project/.gemini/settings.json", settings.to_string());
    }
    machine.calls_each(true);
    for (name, _) in &machine.servers {
        wait_until("the log, in the user's state folder", || {
            machine.mcpmend(&["logs", name]).contains("signal 9")
        });
    }

    fs::rename(project.path("venv"), project.path("uninstalled")).unwrap();
    machine.calls_each(false);
    fs::rename(project.path("uninstalled"), project.path("venv")).unwrap();
    machine.mcpmend(&["setup", "--undo", "--yes"]);
    fs::remove_dir_all(project.path("home/.local/share/mcpmend")).unwrap();
    machine.calls_each(false);
}

#[test]
fn under_codex() {
    it_heals_every_server_and_the_agent_works_without_it(Client::Codex, "codex");
}

#[test]
fn under_gemini() {
    it_heals_every_server_and_the_agent_works_without_it(Client::Gemini, "gemini");
}

#[test]
fn under_opencode() {
    it_heals_every_server_and_the_agent_works_without_it(Client::Opencode, "opencode");
}

/// Without the entry's limit, the shim would hold the call for longer than the agent waits, and the model would get no reason.
#[test]
fn the_model_hears_of_an_outage_within_the_entrys_own_limit() {
    for (client, word, file) in [
        (Client::Gemini, "gemini", "home/.gemini/settings.json"),
        (Client::Opencode, "opencode", "home/.config/opencode/opencode.json"),
    ] {
        let mut project = Project::new();
        let db = project.unlisted_server("db", json!({ "hangs_from": 1 }));
        let agent = client.set_up(&mut project, &db.stdio(), false);
        project
            .write(file, project.read(file).replacen("\"command\":", "\"timeout\": 9000, \"command\":", 1));
        project.mcpmend(&["wrap", word]);
        let mut turn = client.run(&project, agent);
        turn.await_tools();
        db.kill();
        let answer = turn.call(json!({}));
        assert!(answer.contains("[mcpmend]"), "{word}: {answer}");
    }
}
