//! What can be typed.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Keeps the MCP servers of coding agents working.
///
/// Begin with `mcpmend setup`, which covers Claude Code, Codex, Gemini CLI, opencode, Cursor, VS Code and Claude Desktop.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  mcpmend setup                Give the servers of every agent on this machine a shim
  mcpmend status               Every running agent and its servers, trouble first
  mcpmend doctor               What is wrong, and how to fix it
  mcpmend logs db              What the server db has written, and what has happened to it
  mcpmend restart db           Start it anew, as after mending its code
  mcpmend history --since 12h  What happened overnight
  mcpmend check                Do this project's servers start? If not, why?
  mcpmend run \"Fix the build\"  One supervised prompt, for CI and cron

Exit codes: 0 all is well, 1 a server or a policy is not, 2 the command failed.
Settings: ~/.config/mcpmend/config.toml, or variables like MCPMEND_REQUIRED=db."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Give the servers of every agent on this machine a shim, or take them all out again
    #[command(
        after_help = "Examples:\n  mcpmend setup --dry-run\n  mcpmend setup --yes\n  mcpmend setup --undo"
    )]
    Setup(Setup),
    /// Start each agent's servers here, with no model call, and say what is wrong
    #[command(after_help = "\
Examples:
  mcpmend check
  mcpmend check --agent codex
  mcpmend check --no-repairs --require db --require-tool mcp__db__query
  mcpmend check --json -- --mcp-config servers.json")]
    Check(Check),
    /// Run one prompt, supervised, and print the result
    #[command(after_help = "\
Examples:
  mcpmend run \"List the open bugs\" -- --allowedTools mcp__tracker
  mcpmend run --require db --timeout 10m < prompt.txt
  mcpmend run --require db --fail-on-outage \"Migrate\" -- --output-format json

It exits as Claude Code does, or with 3 if a required server can't be started, 4 after an outage, and 124 after a timeout.")]
    Run(Run),
    /// List your running agents and their servers; exit 1 while any server is down
    #[command(
        after_help = "Examples:\n  mcpmend status --watch\n  mcpmend status --json | jq '.agents[].servers'"
    )]
    Status {
        /// Keep the list up to date
        #[arg(long)]
        watch: bool,
        /// One line for a status bar, empty when all is well. Inside an agent it covers that agent alone
        #[arg(long, conflicts_with_all = ["watch", "json"])]
        short: bool,
    },
    /// Explain what is wrong in your running agents, and how to fix it
    #[command(
        after_help = "Examples:\n  mcpmend doctor\n  mcpmend doctor 4711\n  mcpmend doctor --heal --all"
    )]
    Doctor(Doctor),
    /// Show what a server has written to its stderr, with its starts, exits and repairs
    #[command(
        after_help = "Examples:\n  mcpmend logs db\n  mcpmend logs db --since 2h\n  mcpmend logs db -f"
    )]
    Logs(Logs),
    /// Give a server a new process, without restarting its agent
    #[command(after_help = "Examples:\n  mcpmend restart db\n  mcpmend restart db --force --agent 4711")]
    Restart(Restart),
    /// List past outages, also of agents that are gone, or tell the story of one
    #[command(after_help = "Examples:\n  mcpmend history --since 12h --server db\n  mcpmend history 3fa9c1")]
    History(History),
    /// Print counters of outages, and the servers that are down now, for Prometheus
    #[command(after_help = "Example:\n  mcpmend metrics --output /var/lib/node_exporter/mcpmend.prom")]
    Metrics {
        /// Replace this file in one step, as a textfile collector needs
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Lay a catalog over a project's .mcp.json, and have its running agents load what they miss
    #[command(
        after_help = "Examples:\n  mcpmend sync --catalog servers.json --dry-run\n  mcpmend sync --catalog servers.json --agent reviewer /work/project\n  mcpmend sync --catalog servers.json --reload --prune /work/*/"
    )]
    Sync(Sync),
    /// Stand in for one server, for any MCP client, and keep it working
    #[command(
        after_help = "Examples:\n  mcpmend shim --name memory -- npx -y @modelcontextprotocol/server-memory\n  mcpmend shim --name docs --url https://example.com/mcp --bearer-env DOCS_TOKEN"
    )]
    Shim {
        /// What `status`, notices and settings call it [default: from its command or its host]
        #[arg(long)]
        name: Option<String>,
        /// A link to the config of Codex's that has the server's entry
        #[arg(long, hide = true)]
        codex_config: Option<PathBuf>,
        /// The server's command and arguments
        #[arg(required_unless_present = "address", trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<OsString>,
        #[command(flatten)]
        address: crate::address::Address,
    },
    /// Put a shim in front of each server in an agent's config
    #[command(
        after_help = "Examples:\n  mcpmend wrap codex --dry-run\n  mcpmend wrap gemini --project\n  mcpmend wrap ~/.config/zed/settings.json"
    )]
    Wrap(Wrap),
    /// Take the shims out of an agent's config again
    Unwrap(Wrap),
    /// Run a shim's server, and end it when the shim ends
    #[command(hide = true)]
    Keep {
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Tell Claude Code what its user has yet to hear of its servers
    #[command(hide = true)]
    Hook,
    /// Write, check, swap or replay the policy that decides on repairs
    #[command(
        subcommand,
        after_help = "Examples:\n  mcpmend policy new my-policy\n  mcpmend policy replay --policy policy.wasm\n  mcpmend policy swap policy.wasm"
    )]
    Policy(Policy),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(mcpmend completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub struct Run {
    /// What is piped to stdin is added to it, or stands in for it
    pub prompt: Option<String>,
    /// Exit 3, before any token is spent, unless this server can be connected
    #[arg(long, value_name = "NAME")]
    pub require: Vec<String>,
    /// End the run after this long, such as 90s or 10m, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = crate::when::duration)]
    pub timeout: Option<Duration>,
    /// Exit 4 if a required server was down at any time, even if it came back
    #[arg(long)]
    pub fail_on_outage: bool,
    /// Passed to the CLI
    #[arg(last = true)]
    pub claude_args: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Setup {
    /// Make the changes without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Also have each stdio server started only when it is first needed
    #[arg(long, conflicts_with = "undo")]
    pub lazy: bool,
    /// Take out all that `setup` and `wrap` have put in
    #[arg(long)]
    pub undo: bool,
}

#[derive(clap::Args)]
pub struct Check {
    /// Only this agent: claude, codex, gemini, opencode, cursor, vscode or claude-desktop
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Fail unless this server is connected
    #[arg(long, value_name = "NAME")]
    pub require: Vec<String>,
    /// Fail unless the model gets this tool, such as `query` or `mcp__db__query`
    #[arg(long, value_name = "NAME")]
    pub require_tool: Vec<String>,
    /// Repair nothing, so that a server that needs it fails the check
    #[arg(long)]
    pub no_repairs: bool,
    /// Start the project's servers that nobody has approved, without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Passed to Claude Code
    #[arg(last = true)]
    pub claude_args: Vec<OsString>,
}

#[derive(Clone, clap::Args)]
pub struct Doctor {
    /// Its process, as `status` shows it, or a server's name [default: the agent that this runs in, or else all]
    pub agent: Option<String>,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Start the repairs over, and wait for their outcome
    #[arg(long)]
    pub heal: bool,
    /// Let the repair start configs that have changed since the agent started. Read them first
    #[arg(long, requires = "heal")]
    pub accept_changes: bool,
    /// Reconnect the server however well it looks. A call that it is in fails
    #[arg(long, requires_all = ["heal", "server"])]
    pub force: bool,
    /// Every running agent
    #[arg(long, conflicts_with_all = ["agent", "accept_changes"])]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Logs {
    /// As `status` lists it
    #[arg(value_name = "NAME")]
    pub server: String,
    /// Go on showing new lines until Ctrl-C
    #[arg(long, short)]
    pub follow: bool,
    /// Only what came after this: such as 10m, 7d, or 2026-01-31T22:00 in UTC
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only the last so many lines [default: 200, or all with --since]
    #[arg(long, short = 'n', value_name = "COUNT")]
    pub lines: Option<usize>,
    /// Only where it ran in this folder, or below it
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Restart {
    /// As `status` lists it
    #[arg(value_name = "NAME")]
    pub server: String,
    /// Don't wait for a call that the server is in. That call fails
    #[arg(long, short)]
    pub force: bool,
    /// The agent's process, as `status` shows it [default: the agent that this runs in, or the only one with that server]
    #[arg(long, value_name = "AGENT")]
    pub agent: Option<String>,
    /// In every agent that has it
    #[arg(long, conflicts_with = "agent")]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct History {
    /// An outage's id, or the start of it
    pub id: Option<String>,
    /// Only what went on after this: such as 12h, 7d, or 2026-01-31T22:00 in UTC
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Only agents that ran in this folder, or below it
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Wrap {
    /// codex, gemini, opencode, cursor, vscode, claude-desktop, or a config file such as one with `mcpServers`
    #[arg(value_name = "AGENT|FILE")]
    pub target: PathBuf,
    /// The agent's files in this project, rather than your own. Whoever shares them then needs mcpmend
    #[arg(long)]
    pub project: bool,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub struct Sync {
    /// A {"servers":[…]} catalog, or an ordinary {"mcpServers":{…}} file
    #[arg(long, value_name = "FILE")]
    pub catalog: PathBuf,
    /// Also take the rows that are private or bound to this agent
    #[arg(long, value_name = "ID")]
    pub agent: Option<String>,
    /// Of the global rows, take only those marked in_containers
    #[arg(long)]
    pub container: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Have running agents reconnect each changed server, once it is in no call
    #[arg(long)]
    pub reload: bool,
    /// Remove the entries that `sync` wrote and the catalog has dropped
    #[arg(long)]
    pub prune: bool,
    /// The projects' folders
    #[arg(default_value = ".", value_name = "DIR")]
    pub dirs: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum Policy {
    /// Make a Rust crate for a policy of your own, from the default policy's source
    New {
        /// A new or empty folder. The policy is named after it
        dir: PathBuf,
        /// Start from a small policy in one file instead
        #[arg(long)]
        plain: bool,
    },
    /// Show the installed policy, and what the running agents use
    Show,
    /// Write the installed policy to a file
    Export {
        /// Where to write it
        file: PathBuf,
    },
    /// Try a policy with your settings: in the safety scenarios, and on a copy of each running agent
    Check {
        /// A component, or the module that `cargo build` makes [default: the installed policy]
        file: Option<PathBuf>,
    },
    /// Check a policy, install it, and have every running agent take it
    Swap {
        /// A component, or the module that `cargo build` makes
        file: PathBuf,
    },
    /// Go back to the policy before the last swap, or else to the built-in one
    Rollback,
    /// Run journals again. Prints the timeline of one, or a summary of several
    Replay(Replay),
}

#[derive(clap::Args)]
pub struct Replay {
    /// Journals, or folders of them; `doctor AGENT` shows where an agent's are [default: all of yours]
    #[arg(value_name = "JOURNAL")]
    pub journals: Vec<PathBuf>,
    /// Show where this policy would have acted differently
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Show where the policy would have acted differently with this settings file
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,
}
