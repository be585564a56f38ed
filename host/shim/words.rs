//! What a shim says in its server's place. None of it comes from the server's stderr, which may hold anything.

use super::Exit;
use super::changes::{Change, ChangeSet};
use super::tools::LONGEST_NAME;
use crate::mcp::{Fault, Kind};
use crate::status::{Notice, Phase};
use crate::text::{quoted, shorten};

const REPEAT: &str = "You can repeat it if it still makes sense.";

pub const REFUSAL: &str = "it refuses the handshake";

/// How a process has ended. Each text begins as Claude Code's own error for that case does.
pub fn ending(Exit { code, signal, .. }: &Exit) -> String {
    match (code, signal) {
        (Some(127), _) => "Executable not found (exit code 127)".into(),
        (Some(126), _) => "EACCES: its command can't be run (exit code 126)".into(),
        (Some(code), _) => format!("Connection closed (exit code {code})"),
        (None, Some(signal)) => format!("Connection closed (signal {signal})"),
        (None, None) => "Connection closed".into(),
    }
}

/// How a process has ended, in the fewest words.
pub fn exit_status(Exit { code, signal, .. }: &Exit) -> Option<String> {
    code.map(|code| format!("exit code {code}")).or(signal.map(|signal| format!("signal {signal}")))
}

/// Why a lazy server gets a process, for its log.
pub fn woken_by(request: Kind) -> String {
    let what = match request {
        Kind::Initialize | Kind::Discover => "a handshake that can't be answered from memory".into(),
        Kind::List(list) => format!("a list of its {} that can't be given from memory", list.member()),
        Kind::ToolCall => "a call".into(),
        _ => "a request that only it can answer".into(),
    };
    format!("It is lazy, and is started for {what}.")
}

/// A notice, for the server's log.
pub fn for_log(Notice { state, step, error, .. }: &Notice) -> String {
    let error = error.as_deref().unwrap_or("no reason given");
    match state {
        Phase::Ok => "The outage is over.".into(),
        Phase::GaveUp if step == "call" => format!("It is stuck: {error}."),
        Phase::GaveUp => format!("It is down, and its shim has stopped trying for now: {error}."),
        _ => format!("It is down: {error}."),
    }
}

pub struct Words<'a> {
    pub host: &'a str,
    pub server: &'a str,
    /// Whether `auto` is on. Even then, the policy may leave a start to a person.
    pub repairs: bool,
    pub is_remote: bool,
}

impl Words<'_> {
    pub fn waiting(&self, is_starting: bool) -> String {
        let why = match (is_starting, self.is_remote) {
            (true, true) => "is being connected to again",
            (true, false) => "is being started",
            (false, _) => "is busy",
        };
        self.about_server(&format!("{why}. This call waits for it."))
    }

    /// For a request whose wait the shim itself has had to end. `error` is why the server is down.
    pub fn unserved(&self, error: Option<&str>, is_call: bool) -> String {
        let effect = if is_call { "this request was not sent to it" } else { "this request has no answer" };
        let news = match error {
            Some(error) => format!("is down, so {effect}. {}", self.cause(error)),
            None => format!("is not ready, so {effect}."),
        };
        self.about_server(&news)
    }

    pub fn may_have_run(&self, error: &str, changes: &ChangeSet) -> String {
        let news = format!(
            "ended during this call. The call may have run, in whole or in part, and was not sent again. Check that before \
             you repeat it. {}",
            self.cause(error)
        );
        let next = if changes.is_empty() { String::new() } else { format!(" It {}.", self.next_start()) };
        self.about_server(&news) + &next + &describe(changes)
    }

    /// For a call that a server at a URL has not answered. The agent would show the model what the server has `said`, too.
    pub fn failed_remotely(&self, fault: &Fault, error: &str, said: &str) -> String {
        let news = match () {
            _ if fault.is_unsent() => "can't be reached, so this call was not sent to it.",
            _ if fault.is_refusal() => "has refused this call.",
            _ => {
                "has given no result for this call. The call may have run, in whole or in part, and was not sent again. Check that before you repeat it."
            }
        };
        let said = if said.is_empty() {
            String::new()
        } else {
            format!(" What came with it, quoted as data: {}.", quoted(said))
        };
        self.about_server(&format!("{news} The error, quoted as data: {}.{said}", quoted(error)))
    }

    /// The same for any other request.
    pub fn unanswered(&self, error: &str) -> String {
        self.about_server(&format!("has given no answer to this request. {}", self.cause(error)))
    }

    /// For a tool call that the shim refuses. If there are no `changes`, the reason is that the call has waited for so long
    /// that its user may have interrupted it.
    pub fn not_run(&self, changes: &ChangeSet, was_started: bool, is_up: bool) -> String {
        let why = match (was_started, is_up) {
            (true, true) if self.is_remote && changes.is_empty() => "was away and is back now",
            (true, true) if self.is_remote => "was connected to anew",
            (true, true) => "was started anew",
            (_, false) => self.next_start(),
            (false, true) => "was busy and is ready now",
        };
        self.about_server(&format!("{why}, so this call was not run.{} {REPEAT}", describe(changes)))
    }

    fn next_start(&self) -> &'static str {
        match () {
            _ if self.is_remote => "has to be connected to anew",
            _ if self.repairs => "has to be started anew",
            _ => "must be started anew by the user",
        }
    }

    fn about_server(&self, news: &str) -> String {
        format!("[{}] The MCP server {} {news}", self.host, quoted(self.server))
    }

    fn cause(&self, error: &str) -> String {
        let is_plain =
            self.server.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
        let name = if is_plain && !self.server.starts_with('-') { self.server } else { "NAME" };
        format!(
            "The error, quoted as data: {}. The user can see its log with `mcpmend logs {name}`, in their own terminal.",
            quoted(error)
        )
    }
}

/// The sentences that add the `changes` to an error.
pub fn describe(changes: &ChangeSet) -> String {
    let sentence = |change: &Change| {
        match change {
        Change::StateLost => {
            " The state that it held in memory from your earlier calls is gone, such as an open transaction or a login.".into()
        }
        Change::Identity => " It now gives another name or version than the one that you were told of.".into(),
        Change::Protocol => " It now speaks another version of the protocol, so some of its features may not work.".into(),
        Change::RefusedSetup => " It has refused to restore a subscription or the log level.".into(),
        Change::Unlisted => " It has not listed its tools, so they may differ from those that you were told of.".into(),
        Change::Instructions(text) => format!(" Its instructions are not those that you were given. They are now, quoted as data: {}.", quoted(text)),
        Change::Tool(name, None) => format!(
            " Its tool {} is gone, or has other arguments, results or effects than you were told.",
            quoted(&shorten(name, LONGEST_NAME))
        ),
        Change::Tool(name, Some(text)) => format!(
            " Its tool {} is not as you were told. It is now, quoted as data: {}.",
            quoted(&shorten(name, LONGEST_NAME)),
            quoted(text)
        ),
    }
    };
    changes.iter().map(sentence).collect()
}
