//! `docs/guide.md`, followed on the real Claude Code. Its files are saved, its commands are run, and what it shows must be printed.

use std::collections::VecDeque;
use std::os::unix::fs::symlink;

use mcpmend::Invocation;
use serde_json::{Value, json};

use crate::rig::client::{Client, Screen, Turn};
use crate::rig::{Project, installed, let_the_model_read, on_path, run, source, wait_until};

struct Reader {
    project: Project,
    /// The guide's blocks of code that have not been followed yet, each with its language.
    blocks: VecDeque<(String, String)>,
    differences: Vec<String>,
}

impl Reader {
    fn new() -> Self {
        let mut project = Project::new();
        project.write("home/.bashrc", "");
        project.write("home/.codex/config.toml", "[mcp_servers.time]\ncommand = \"mcp-server-time\"\n");
        let settings = json!({
            "enableAllProjectMcpServers": true,
            "permissions": { "defaultMode": "default", "allow": ["mcp__basket"] },
        });
        project.write("home/.claude/settings.json", settings.to_string());
        project.script("bin/python3", &format!("exec {} \"$@\"", installed("mcp-2/bin/python3").display()));
        symlink(on_path("mv"), project.path("bin/mv")).unwrap();
        project.use_own_cache().set("SHELL", on_path("bash").display()).set("COLUMNS", 100);
        // This points Claude Code at the model whose calls the test chooses.
        Client::ClaudeTerminal.set_up(&mut project, &json!({}), true);

        let guide = std::fs::read_to_string(source("docs/guide.md")).unwrap();
        let blocks = guide.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let blocks = blocks.map(|(language, text)| (language.into(), text.into())).collect();
        Self { project, blocks, differences: Vec::new() }
    }

    #[track_caller]
    fn next(&mut self, language: &str) -> String {
        let (found, text) = self.blocks.pop_front().unwrap();
        assert_eq!(found, language, "{text}");
        text
    }

    /// As typed into a new terminal.
    fn in_shell(&self, line: &str) -> Invocation {
        let mut shell =
            self.project.invocation(on_path("bash")).args(["-c", &format!(". ~/.bashrc\ncd ~/shop\n{line}")]);
        shell.cwd = self.project.path("home/shop");
        shell
    }

    fn basket(&self) -> Value {
        self.project.mcpmend(&["status", "--json"]).json()["agents"][0]["servers"][0].take()
    }

    fn compare(&mut self, shown: &str, printed: &str) {
        let printed = printed.replace(self.project.path("home").to_str().unwrap(), "/home/you");
        if shape(shown) != shape(&printed) {
            self.differences.push(format!("The guide shows:\n{shown}\nThis was printed:\n{printed}"));
        }
    }

    fn run_commands(&mut self) {
        for step in format!("\n{}", self.next("console")).split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let is_kill = command.starts_with("kill ");
            let command = if is_kill { format!("kill {}", self.basket()["pid"]) } else { command.into() };
            let printed = run(&self.in_shell(&format!("{command} 2>&1")), b"").stdout;
            self.compare(shown, &printed);
            wait_until("the server's exit", || !is_kill || self.basket()["state"] == "exited");
        }
    }

    fn add(&mut self, turn: &mut Turn, item: &str) {
        turn.order("mcp__basket__add", json!({ "item": item }));
        let answer = last_result(turn);
        let shown = self.next("text");
        self.compare(&shown, &answer);
    }
}

fn last_result(turn: &mut Turn) -> String {
    let messages = turn.request().body["messages"].as_array().unwrap();
    let mut blocks = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
    let content = &blocks.rfind(|block| block["type"] == "tool_result").unwrap()["content"];
    let text = content.as_str().or(content[0]["text"].as_str()).unwrap();
    // Claude Code may add paragraphs of its own.
    text.split("\n\n").next().unwrap().into()
}

/// The words of a text, less the numbers, ids and units of time, which differ from run to run.
fn shape(text: &str) -> Vec<&str> {
    let is_id = |word: &str| word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
    let varies = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit()) || is_id(word) || ["s", "min"].contains(&word)
    };
    text.split_whitespace().filter(|word| !varies(word)).collect()
}

#[test]
fn the_guide_shows_what_its_commands_print() {
    let mut reader = Reader::new();
    // `scripts/test-install` builds and installs the package.
    reader.next("sh");
    reader.project.write("home/shop/.mcp.json", "{}");
    reader.run_commands();
    for (language, file) in [("python", "basket.py"), ("json", ".mcp.json")] {
        let text = reader.next(language);
        reader.project.write(&format!("home/shop/{file}"), text);
    }
    reader.run_commands();

    // Only an interactive shell has the alias.
    let mut claude = reader.in_shell("claude");
    claude.args.insert(0, "-i".into());
    let mut turn = Client::ClaudeTerminal.run(&reader.project, claude);
    turn.await_tools_of("basket");
    reader.add(&mut turn, "apple");
    reader.run_commands();
    reader.run_commands();
    reader.add(&mut turn, "pear");
    let_the_model_read();
    reader.add(&mut turn, "pear");
    let Screen::Terminal(terminal) = &turn.screen else { unreachable!() };
    let (shown, screen) = (reader.next("text"), terminal.wait_for("was restarted"));
    assert!(shape(&screen).join(" ").contains(&shape(&shown).join(" ")), "{screen}");

    reader.run_commands();
    reader.add(&mut turn, "plum");
    while !reader.blocks.is_empty() {
        reader.run_commands();
    }
    assert!(reader.differences.is_empty(), "{}", reader.differences.join("\n----\n"));
    assert_eq!(reader.project.read("home/.bashrc"), "");
}
