//! An MCP client of the old era, for a server or its shim.

use mcpmend::Invocation;
use serde_json::{Value, json};

use super::{Agent, MCPMEND, Project};

pub struct Mcp {
    pub process: Agent,
    ids: u64,
}

/// The same entry of a config, behind a shim.
pub fn shimmed(name: &str, entry: &Value) -> Value {
    let ours = [json!("shim"), json!(format!("--name={name}")), json!("--"), entry["command"].clone()];
    let mut shimmed = entry.clone();
    shimmed["args"] = ours.iter().chain(entry["args"].as_array().into_iter().flatten()).cloned().collect();
    shimmed["command"] = MCPMEND.into();
    shimmed
}

impl Project {
    /// What a client runs for an entry of its config.
    pub fn command_of(&self, entry: &Value) -> Invocation {
        let text = |value: &Value| value.as_str().unwrap().to_string();
        let env = entry["env"].as_object().into_iter().flatten().map(|(name, value)| (name, text(value)));
        self.invocation(text(&entry["command"]))
            .args(entry["args"].as_array().unwrap().iter().map(text))
            .envs(env)
    }

    /// After the handshake, and the list of tools.
    #[track_caller]
    pub fn shim(&self, entry: &Value) -> Mcp {
        Mcp::start(&self.command_of(&shimmed("db", entry))).connected()
    }

    /// A shim named `db`, for the server at this URL.
    pub fn bridge_to(&self, url: &str) -> Invocation {
        self.invocation(MCPMEND).args(["shim", "--name=db", "--url", url])
    }
}

impl Mcp {
    pub fn start(command: &Invocation) -> Self {
        Self::from_command(command.command())
    }

    pub fn from_command(command: std::process::Command) -> Self {
        Self { process: Agent::from_command(command), ids: 0 }
    }

    #[track_caller]
    pub fn greet(&mut self) -> Value {
        let client = json!({ "name": "test", "version": "1" });
        self.ask(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        )
    }

    #[track_caller]
    pub fn connected(mut self) -> Self {
        let greeting = self.greet();
        assert!(greeting["result"].is_object(), "{greeting}");
        self.process.write("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        assert!(self.ask("tools/list", json!({}))["result"]["tools"][0].is_object());
        self
    }

    /// Returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.ids += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.ids, "method": method, "params": params });
        self.process.write(&format!("{request}\n"));
        self.ids
    }

    #[track_caller]
    pub fn answer(&self, id: u64) -> Value {
        self.process.wait_from(0, |message| message["id"] == id && message["method"].is_null())
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    /// The whole answer, as JSON.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        self.ask("tools/call", json!({ "name": tool, "arguments": arguments })).to_string()
    }

    #[track_caller]
    pub fn can_call(&mut self) -> bool {
        self.call("echo", json!({})).contains("echoed")
    }

    #[track_caller]
    pub fn can_call_once_told(&mut self) -> bool {
        super::once_told(|| self.call("echo", json!({}))).contains("echoed")
    }
}
