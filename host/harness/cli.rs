//! A simulated CLI, with the habits of the real one that the contract tests pin down: a status that
//! lies, and a reconnect that blocks stdin.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::{Prompt, Seen, Server};
use crate::claude::servers::tool_prefix;
use crate::claude::{Invocation, PREFIX_VARIABLE};
use crate::policy::types::Millis;

const BOOT: Millis = 300;
const TURN: Millis = 100;

const UNREACHED: &str = "ECONNREFUSED: Unable to connect";

type Fate = Box<dyn FnMut(&str) -> Vec<Millis>>;

/// What outlives a CLI.
#[derive(Default)]
pub struct World {
    pub now: Millis,
    pub servers: Vec<Server>,
    pub is_old: bool,
    pub fate: Option<Fate>,
    pub timeline: Vec<(Millis, Seen)>,
}

impl World {
    pub fn saw(&mut self, seen: Seen) {
        self.timeline.push((self.now, seen));
    }
}

/// An attempt to connect to the server with the same index.
struct Attempt {
    ends: Millis,
    error: Option<String>,
    has_tools: bool,
}

pub struct Cli {
    has_prefix: bool,
    connect_limit: Millis,
    attempts: BTreeMap<usize, Attempt>,
    stdin: VecDeque<u8>,
    reads_from: Millis,
    prompts: VecDeque<String>,
    /// When the running turn ends, and the frames that end it.
    turn: Option<(Millis, Vec<Value>)>,
    /// By time, and then in order.
    stdout: BTreeMap<(Millis, usize), String>,
    lines_written: usize,
}

impl Cli {
    pub fn start(invocation: &Invocation, world: &mut World) -> Self {
        let mut cli = Self {
            has_prefix: invocation.var(PREFIX_VARIABLE).is_some(),
            connect_limit: invocation.var("MCP_TIMEOUT").and_then(|ms| ms.parse().ok()).unwrap_or(30_000),
            attempts: BTreeMap::new(),
            stdin: VecDeque::new(),
            reads_from: world.now + BOOT,
            prompts: VecDeque::new(),
            turn: None,
            stdout: BTreeMap::new(),
            lines_written: 0,
        };
        for (index, server) in world.servers.iter_mut().enumerate() {
            cli.attempts.insert(index, cli.attempt(server, world.now + BOOT));
        }
        cli
    }

    pub fn stdin(&mut self, bytes: &[u8]) {
        self.stdin.extend(bytes);
    }

    pub fn deadline(&self) -> Option<Millis> {
        let read = self.stdin.contains(&b'\n').then_some(self.reads_from);
        [read, self.stdout.keys().next().map(|(at, _)| *at), self.turn.as_ref().map(|(ends, _)| *ends)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Does what is due, up to its next line of output.
    pub fn next_line(&mut self, world: &mut World) -> Option<String> {
        loop {
            if let Some(line) = self.stdout.first_entry().filter(|line| line.key().0 <= world.now) {
                return Some(line.remove());
            } else if let Some((_, frames)) = self.turn.take_if(|(ends, _)| *ends <= world.now) {
                self.end_turn(frames, world);
            } else if let Some(prompt) = self.prompts.pop_front_if(|_| self.turn.is_none()) {
                self.begin_turn(&prompt, world);
            } else {
                let end = self
                    .stdin
                    .iter()
                    .position(|&byte| byte == b'\n')
                    .filter(|_| self.reads_from <= world.now)?;
                let line: Vec<_> = self.stdin.drain(..=end).collect();
                self.read(&serde_json::from_slice(&line).unwrap_or_default(), world);
            }
        }
    }

    fn attempt(&self, server: &mut Server, now: Millis) -> Attempt {
        let fails = server.failures > 0 || server.is_away || (server.refused_by_prefix && self.has_prefix);
        server.failures = server.failures.saturating_sub(1);
        (server.is_dead, server.is_silent) = (false, false);
        let has_tools = server.toolless_starts == 0;
        server.toolless_starts = server.toolless_starts.saturating_sub(1);
        let error = match fails {
            _ if server.start_time > self.connect_limit => Some("Request timed out".into()),
            true => Some(server.error.clone()),
            false => None,
        };
        Attempt { ends: now + server.start_time.min(self.connect_limit), error, has_tools }
    }

    fn write(&mut self, at: Millis, frame: &Value) {
        self.lines_written += 1;
        self.stdout.insert((at, self.lines_written), format!("{frame}\n"));
    }

    fn read(&mut self, frame: &Value, world: &mut World) {
        if frame["type"] == "user" {
            let content = &frame["message"]["content"];
            let blocks = content.as_array().into_iter().flatten().map(|block| &block["text"]);
            let mut notes: Vec<_> =
                blocks.chain([content]).filter_map(Value::as_str).map(String::from).collect();
            let text = notes.pop().unwrap_or_default();
            self.prompts.push_back(text.clone());
            world.saw(Seen::Prompt(Prompt { at: world.now, text, notes }));
        } else if let Some(subtype) = frame["request"]["subtype"].as_str() {
            let response = match self.answer(subtype, &frame["request"], world) {
                Ok(body) => {
                    json!({ "subtype": "success", "request_id": frame["request_id"], "response": body })
                }
                Err(error) => {
                    json!({ "subtype": "error", "request_id": frame["request_id"], "error": error })
                }
            };
            let answer = json!({ "type": "control_response", "response": response });
            for delay in world.fate.as_mut().map_or(vec![0], |fate| fate(subtype)) {
                self.write(self.reads_from.max(world.now + 1) + delay, &answer);
            }
        }
    }

    fn answer(&mut self, subtype: &str, request: &Value, world: &mut World) -> Result<Value, String> {
        let name = request["serverName"].as_str().unwrap_or_default();
        let index = world.servers.iter().position(|server| server.name == name);
        world.saw(match subtype {
            "mcp_status" => Seen::Status,
            "mcp_reconnect" => Seen::Reconnect { server: name.into(), limit: self.connect_limit },
            _ => Seen::Request(subtype.into()),
        });
        match (subtype, index) {
            ("list_permission_rules", _) if world.is_old => {
                Err(format!("Unsupported control request subtype: {subtype}"))
            }
            ("mcp_status", _) => Ok(json!({ "mcpServers": self.statuses(world) })),
            ("mcp_reconnect", None) => Err(format!("Server not found: {name}")),
            ("mcp_reconnect", Some(index)) => {
                let attempt = self.attempt(&mut world.servers[index], world.now);
                self.reads_from = attempt.ends;
                let answer = attempt.error.clone().map_or(Ok(Value::Null), Err);
                self.attempts.insert(index, attempt);
                answer
            }
            ("apply_flag_settings", _) => {
                let limit = request["settings"]["env"]["MCP_TIMEOUT"].as_str().and_then(|ms| ms.parse().ok());
                self.connect_limit = limit.unwrap_or(self.connect_limit);
                Ok(Value::Null)
            }
            ("interrupt", _) => {
                self.turn.iter_mut().for_each(|(ends, _)| *ends = world.now);
                Ok(Value::Null)
            }
            ("get_settings", _) => Ok(json!({ "effective": {} })),
            ("list_permission_rules", _) => Ok(json!({ "state": { "rules": [] } })),
            _ => Ok(json!({})),
        }
    }

    fn status<'w>(&self, index: usize, world: &'w World) -> &'w str {
        world.servers[index].status.as_deref().unwrap_or(match self.attempts.get(&index) {
            Some(attempt) if world.now < attempt.ends => "pending",
            Some(Attempt { error: None, .. }) => "connected",
            _ => "failed",
        })
    }

    fn is_dead(&self, index: usize, world: &World) -> bool {
        let server = &world.servers[index];
        server.is_dead || world.now.saturating_sub(self.attempts[&index].ends) >= server.lifetime
    }

    fn statuses(&self, world: &World) -> Vec<Value> {
        let entry = |(&index, attempt): (&usize, &Attempt)| {
            let (server, status) = (&world.servers[index], self.status(index, world));
            let mut entry = json!({ "name": server.name, "status": status, "source": "project", "config": server.config });
            if status == "failed" {
                entry["error"] = json!(attempt.error);
            } else if (status == "connected" && attempt.has_tools)
                || server.status.as_deref() == Some("pending")
            {
                entry["tools"] = json!([{ "name": "echo" }]);
            }
            entry
        };
        self.attempts.iter().map(entry).collect()
    }

    fn write_state(&mut self, state: &str, world: &World) {
        if !world.is_old {
            let frame = json!({ "type": "system", "subtype": "session_state_changed", "state": state, "sdk_host_only": true });
            self.write(world.now, &frame);
        }
    }

    fn begin_turn(&mut self, prompt: &str, world: &mut World) {
        let servers = self.statuses(world);
        let tool =
            |server: &Value| Some(tool_prefix(server.get("tools").and(server["name"].as_str())?) + "echo");
        let brief = |server: &Value| json!({ "name": server["name"], "status": server["status"], "source": "project" });
        self.write_state("running", world);
        self.write(world.now, &json!({
            "type": "system", "subtype": "init", "session_id": "session", "cwd": "/project", "model": "model",
            "permissionMode": "default", "tools": servers.iter().filter_map(tool).collect::<Vec<_>>(),
            "mcp_servers": servers.iter().map(brief).collect::<Vec<_>>(),
        }));

        let words: Vec<_> = prompt.split(' ').collect();
        let mut length = words.last().and_then(|word| word.parse().ok()).unwrap_or(TURN);
        let (mut said, mut last) = (json!({ "type": "text", "text": "ok" }), Vec::new());
        if let ["call", name, ..] = words[..] {
            let id = format!("toolu_{}", self.lines_written);
            said = json!({ "type": "tool_use", "id": id, "name": tool_prefix(name) + "echo", "input": {} });
            let index = world.servers.iter().position(|server| server.name == name);
            let index = index
                .filter(|&index| self.status(index, world) == "connected" && self.attempts[&index].has_tools);
            let (text, source) = match index {
                None => ("No such tool available".into(), None),
                Some(index) if self.is_dead(index, world) => {
                    (format!("MCP server \"{name}\" is not connected"), Some("downstream_unreachable"))
                }
                Some(index) if world.servers[index].is_away => {
                    (UNREACHED.into(), Some("downstream_unreachable"))
                }
                Some(_) => ("echo".into(), None),
            };
            if index.is_some_and(|index| world.servers[index].is_silent) {
                length = Millis::MAX;
            }
            let result = json!({ "type": "tool_result", "tool_use_id": id, "is_error": text != "echo", "content": text });
            let meta =
                Vec::from_iter((!world.is_old).then(|| json!({ "id": id, "mcp_error_source": source })));
            last.push(
                json!({ "type": "user", "message": { "content": [result] }, "tool_result_meta": meta }),
            );
        }
        self.write(world.now, &json!({ "type": "assistant", "message": { "content": [said] } }));
        last.push(json!({ "is_error": prompt == "fail", "type": "result" }));
        self.turn = Some((world.now.saturating_add(length), last));
    }

    fn end_turn(&mut self, frames: Vec<Value>, world: &mut World) {
        for frame in frames {
            if let Some(failed) = frame["message"]["content"][0]["is_error"].as_bool() {
                world.saw(Seen::Call { worked: !failed });
            }
            self.write(world.now, &frame);
        }
        self.write_state("idle", world);
    }
}
