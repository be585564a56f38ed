//! Whether one of the agent's hooks calls a server. Such a server may be a guard, so it is never lazy.

use std::os::unix::process::parent_id;
use std::path::Path;

use mcpmend::Invocation;
use mcpmend::internal::config;
use mcpmend::internal::unix::{Process, parents_arguments};
use serde_json::Value;

use crate::adapters::{Place, codex};

/// The shim does not know its client yet, so the hooks of both Claude Code and Codex count. The two have the same form.
pub fn is_named_by_hook(name: &str, server: &Invocation, codex_config: Option<&Path>) -> bool {
    let claude = Invocation::new("claude", &server.cwd).args(parents_arguments()).envs(server.env().clone());
    let place = Process::read(parent_id()).map(|agent| Place::of(&agent));
    let of_codex = place.iter().flat_map(|place| codex::all_hooks(place, codex_config));
    config::all_hooks(&claude).into_iter().chain(of_codex).any(|hooks| calls(&hooks, name))
}

fn calls(hooks: &Value, server: &str) -> bool {
    let matchers =
        hooks.as_object().into_iter().flatten().filter_map(|(_, event)| event.as_array()).flatten();
    let mut each = matchers.filter_map(|matcher| matcher["hooks"].as_array()).flatten();
    each.any(|hook| hook["type"] == "mcp_tool" && hook["server"] == server)
}
