//! The entries that a shim would break, or take out from under somebody's rule.

use std::path::Path;

use mcpmend::Invocation;
use mcpmend::internal::config::has_command_rules;

use crate::adapters::codex;

/// What speaks against a shim for every entry of this file.
pub fn against_file(path: &Path, is_codex: bool) -> Option<&'static str> {
    let cli = || {
        let project = path.parent().filter(|_| path.ends_with(".mcp.json")).map(Into::into);
        Invocation::new("claude", project.or(std::env::current_dir().ok()).unwrap_or_default())
            .envs(std::env::vars_os())
    };
    if is_codex {
        codex::forbids_shims()
    } else if is_claudes(path) && has_command_rules(&cli()) {
        Some(
            "skipped, as a `serverCommand` rule of Claude Code's would no longer see its command; use `mcpmend-claude`",
        )
    } else {
        None
    }
}

pub fn is_claudes(path: &Path) -> bool {
    [".mcp.json", ".claude.json"].iter().any(|name| path.ends_with(name))
}

/// What speaks against a shim for a server with this `command`. Some agents do more with one than to run it.
pub fn against_command(command: &str) -> Option<&'static str> {
    if command.contains(char::is_whitespace) && !Path::new(command).is_file() {
        Some("skipped, as its `command` is a whole command line; move the arguments to `args`")
    } else if command.starts_with('~') {
        Some("skipped, as its `command` begins with `~`; write the full path")
    } else if command == "opencode" {
        Some("skipped, as opencode starts this command in a way of its own")
    } else {
        None
    }
}
