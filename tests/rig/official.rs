//! Other people's servers, pinned: those made with the official SDKs, and some that users really run.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use super::{Project, installed, on_path, source};

/// The first major versions speak the protocol of 2025, and the second that of 2026-07-28.
#[derive(Clone, Copy, Debug)]
pub enum Sdk {
    TypeScript(u8),
    Python(u8),
}

impl Sdk {
    /// `level` is `high` or `low`. With a port as one more argument, it serves HTTP.
    pub fn command(self, level: &str) -> Command {
        let mut command = Command::new(match self {
            Self::TypeScript(_) => on_path("node"),
            Self::Python(major) => installed(&format!("mcp-{major}/bin/python3")),
        });
        match self {
            Self::TypeScript(major) => command
                .arg(source("tests/rig/official_server.mjs"))
                .arg(installed("servers"))
                .arg(major.to_string()),
            Self::Python(_) => command.arg(source("tests/rig/official_server.py")),
        };
        command.arg(level);
        command
    }

    pub fn stdio(self, level: &str) -> Value {
        let command = self.command(level);
        let args: Vec<_> = command.get_args().map(|arg| arg.to_str()).collect();
        json!({ "command": command.get_program().to_str(), "args": args })
    }
}

/// The SDK's own example server, which answers 400 for a session that it does not know. Its port is its last argument.
pub fn everything() -> Command {
    let mut shell = Command::new(on_path("sh"));
    shell.args(["-c", r#"PORT=$2 exec "$0" "$1" streamableHttp >/dev/null 2>&1"#]).arg(on_path("node"));
    shell.arg(installed("everything/node_modules/@modelcontextprotocol/server-everything/dist/index.js"));
    shell
}

impl Project {
    /// `npx` finds the package in the project, and needs no network.
    pub fn npx(&self, args: &[&str]) -> Value {
        let _ = symlink(installed("servers/node_modules"), self.path("project/node_modules"));
        let env = json!({ "npm_config_offline": "true", "MEMORY_FILE_PATH": self.path("memory.jsonl") });
        json!({ "command": on_path("npx"), "args": ([&["-y"], args].concat()), "env": env })
    }

    pub fn uvx_time(&self) -> Value {
        let env = json!({
            "UV_OFFLINE": "1", "UV_NO_CONFIG": "1", "UV_PYTHON": installed("uv/bin/python3"), "PATH": "/usr/bin:/bin",
            "UV_FIND_LINKS": installed("uvx/wheels"), "UV_CACHE_DIR": installed("uvx/cache"),
        });
        json!({ "command": installed("uv/bin/uvx"), "args": ["mcp-server-time", "--local-timezone=UTC"], "env": env })
    }
}
