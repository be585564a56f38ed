//! A shell prefix for Claude Code. It becomes a shim for an MCP server, and the shell for all else.
//!
//! Every Bash call and hook comes through here, so it touches no file until it is sure that it has a server.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::Duration;

use mcpmend::Invocation;
use mcpmend::prefix::{PREFIX_VARIABLE, is_own, opens_session, server_started_by};
use mcpmend::supervisor::unix::{exec, parents_arguments, peek_stdin, stdio_is_sockets};

/// The CLI writes to a server or a hook as soon as it has started it, but may be busy with many.
const FIRST_BYTES: Duration = Duration::from_secs(2);

/// How the CLI learns which folder a Bash call has ended in.
const BASH_CALL: &str = " && pwd -P >| ";

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let (error, code) = match &args[..] {
        [line] if !line.as_encoded_bytes().starts_with(b"-") => (run(line), 126),
        _ => (
            format!(
                "it takes one line of shell, as Claude Code's {PREFIX_VARIABLE}; `mcpmend-claude` sets that up"
            ),
            2,
        ),
    };
    let _ = writeln!(std::io::stderr(), "mcpmend-prefix: {error}");
    ExitCode::from(code)
}

/// Servers and hooks have sockets, and Bash calls normally don't. For those the CLI names its shell in `SHELL`.
fn run(line: &OsStr) -> String {
    let has_sockets = stdio_is_sockets() && !line.to_string_lossy().contains(BASH_CALL);
    if has_sockets && opens_session(&peek_stdin(FIRST_BYTES)) {
        // If this fails, the server runs as it would without us.
        shim(line).map(unprefixed).map(exec);
    }
    let program =
        env::var_os("SHELL").filter(|shell| !has_sockets && !shell.is_empty()).unwrap_or("/bin/sh".into());
    let mut shell = Command::new(&program);
    shell.arg("-c").arg(line);
    format!("can't run {}: {}", program.display(), exec(unprefixed(shell)))
}

/// What runs is to see no trace of us.
fn unprefixed(mut command: Command) -> Command {
    if env::var(PREFIX_VARIABLE).is_ok_and(|prefix| is_own(&prefix)) {
        command.env_remove(PREFIX_VARIABLE);
    }
    command
}

/// The line is the entry's command and arguments, quoted. None if that is a shim already.
fn shim(line: &OsStr) -> Option<Command> {
    let words = shlex::split(line.to_str()?)?;
    if matches!(&words[..], [program, command, ..] if program.ends_with("mcpmend") && command == "shim") {
        return None;
    }
    let cli =
        Invocation::new("claude", env::current_dir().ok()?).args(parents_arguments()).envs(env::vars_os());
    let name = server_started_by(cli, &words).map(|name| format!("--name={name}"));
    let mut shim = Command::new(env::current_exe().ok()?.with_file_name("mcpmend"));
    shim.arg("shim").args(name).arg("--").args(words);
    Some(shim)
}
