//! The small program that an agent's environment or config names. It becomes a shim, or the plain server if mcpmend is gone.
//!
//! Under its own name it is a shell prefix for Claude Code, and becomes the shell for all that is no MCP server. Every Bash
//! call and hook comes through here, so it touches no file until it is sure that it has a server. `shared/launcher.rs` lists its other names.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use mcpmend::Invocation;
use mcpmend::internal::prefix::{
    CommandLink, PREFIX_VARIABLE, SHELL_VARIABLE, SPARE, is_own, opens_session, runs_shim, servers_command,
    servers_started_by, serves_url,
};
use mcpmend::internal::supervisor::SOCKET_VARIABLE;
use mcpmend::internal::unix::{end_with_parent, exec, parents_arguments, peek_stdin, stdio_is_sockets};

/// The CLI writes to a server or a hook as soon as it has started it, but may be busy with many.
const FIRST_BYTES: Duration = Duration::from_secs(2);

/// How the CLI learns which folder a Bash call has ended in.
const BASH_CALL: &str = " && pwd -P >| ";

fn main() -> ExitCode {
    let mut args = env::args_os();
    let (name, args): (PathBuf, Vec<_>) = (args.next().unwrap_or_default().into(), args.collect());
    let (error, code) = match (CommandLink::parse(&name), &args[..]) {
        (Some(link), _) => (run_installed(&linked_shim(&link, args)), 127),
        _ if name.ends_with("mcpmend") => (run_installed(&args), 127),
        _ if name.ends_with("mcpmend-claude") => (run_claude(&args), 127),
        (_, [line]) if !line.as_encoded_bytes().starts_with(b"-") => (run_line(line), 126),
        _ => (
            format!(
                "it takes one line of shell, as Claude Code's {PREFIX_VARIABLE}; `mcpmend-claude` sets that up"
            ),
            2,
        ),
    };
    say(&error);
    ExitCode::from(code)
}

fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "mcpmend-prefix: {line}");
}

fn installed() -> Command {
    Command::new(
        env::current_exe().and_then(|own| own.canonicalize()).unwrap_or_default().with_file_name("mcpmend"),
    )
}

fn linked_shim(link: &CommandLink, args: Vec<OsString>) -> Vec<OsString> {
    let config = link.codex_config().into_iter().flat_map(|config| ["--codex-config".into(), config.into()]);
    let own = ["shim".into(), format!("--name={}", link.name).into()].into_iter().chain(config);
    own.chain(["--".into(), link.command.clone().into()]).chain(args).collect()
}

/// Returns only if neither mcpmend nor the server in these `args` can be run.
fn run_installed(args: &[OsString]) -> String {
    let mut mcpmend = installed();
    mcpmend.args(args);
    let gone = format!("mcpmend is no longer where it was installed ({})", exec(mcpmend));
    if serves_url(args) {
        let mut spare = Command::new(PathBuf::from(installed().get_program()).with_file_name(SPARE));
        spare.args(args);
        exec(spare);
    }
    let Some((program, args)) = servers_command(args).and_then(|index| args[index..].split_first()) else {
        return format!("{gone}; install it again, if only to run `mcpmend setup --undo`");
    };
    say(&format!("this server is unsupervised, as {gone}; install it, and run `mcpmend setup`"));
    let mut server = Command::new(program);
    server.args(args);
    format!("can't start the server: {}", exec(server))
}

/// Returns only if neither the wrapper nor the CLI can be run.
fn run_claude(args: &[OsString]) -> String {
    // After `claude &`, `$!` is a subshell that waits for this process. `kill $!` must end the agent all the same.
    if env::var(SHELL_VARIABLE).is_ok_and(|shell| shell != parent_id().to_string()) {
        end_with_parent();
    }
    let run = |program: PathBuf| {
        let mut command = Command::new(program);
        command.args(args).env_remove(SHELL_VARIABLE);
        exec(command)
    };
    if let Ok(mcpmend) = std::fs::canonicalize(installed().get_program()) {
        run(mcpmend.with_file_name("mcpmend-claude"));
    }
    say("the MCP servers are unsupervised, as mcpmend is no longer where it was installed");
    format!("can't start `claude`: {}", run("claude".into()))
}

/// Servers and hooks have sockets, and Bash calls normally don't. For those the CLI names its shell in `SHELL`.
fn run_line(line: &OsStr) -> String {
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

/// The line is the entry's command and arguments, quoted. None if the server is to get no shim, or has one already.
fn shim(line: &OsStr) -> Option<Command> {
    let words = shlex::split(line.to_str()?)?;
    if runs_shim(&words) {
        return None;
    }
    let cli =
        Invocation::new("claude", env::current_dir().ok()?).args(parents_arguments()).envs(env::vars_os());
    let name = match Vec::from_iter(servers_started_by(cli, &words)).as_slice() {
        [name] => Some(format!("--name={name}")),
        // The pane could not tell either, and its ladder can look after each under the right name.
        [_, _, ..] if env::var_os(SOCKET_VARIABLE).is_some() => return None,
        _ => None,
    };
    let mut shim = installed();
    shim.arg("shim").args(name).arg("--").args(words);
    Some(shim)
}
