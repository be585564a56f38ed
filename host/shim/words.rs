//! What a shim says for a server that can't answer. A policy's notes follow these words.

use super::Exit;
use crate::claude::Secrets;
use crate::text::quoted;

/// How many of the last lines of its stderr the client is given.
const STDERR_LINES: usize = 4;
const STDERR_CHARACTERS: usize = 400;

/// Why the server is down.
#[derive(Clone)]
pub struct Outage {
    /// For the policy, in the words that Claude Code would begin with.
    pub error: String,
    stderr: String,
    /// Only this has secrets.
    pub raw_stderr: String,
}

impl Outage {
    pub fn of(Exit { code, signal, stderr }: &Exit, secrets: &Secrets) -> Self {
        let error = match (code, signal) {
            (Some(127), _) => "Executable not found (exit code 127)".into(),
            (Some(126), _) => "EACCES: its command can't be run (exit code 126)".into(),
            (Some(code), _) => format!("Connection closed (exit code {code})"),
            (None, Some(signal)) => format!("Connection closed (signal {signal})"),
            (None, None) => "Connection closed".into(),
        };
        Self { error, stderr: secrets.remove_from_output(stderr, &[]), raw_stderr: stderr.clone() }
    }

    fn cause(&self) -> String {
        let mut lines: Vec<_> =
            self.stderr.lines().filter(|line| !line.trim().is_empty()).rev().take(STDERR_LINES).collect();
        lines.reverse();
        let tail = lines.join(" | ");
        let start = tail.char_indices().rev().nth(STDERR_CHARACTERS - 1).map_or(0, |(start, _)| start);
        match &tail[start..] {
            "" => format!("The error, quoted as data: {}.", quoted(&self.error)),
            tail => format!(
                "The error and the end of its stderr, quoted as data: {}, {}.",
                quoted(&self.error),
                quoted(tail)
            ),
        }
    }
}

pub struct Words<'a> {
    pub host: &'a str,
    pub server: &'a str,
}

impl Words<'_> {
    fn about_server(&self, news: &str) -> String {
        format!("[{}] The MCP server {} {news}", self.host, quoted(self.server))
    }

    pub fn waiting(&self) -> String {
        self.about_server("is being started again. This call waits for it.")
    }

    /// Any other request than a call may have been sent, and may be what the server dies of.
    pub fn unserved(&self, outage: Option<&Outage>, is_call: bool) -> String {
        let effect = if is_call { "this request was not sent to it" } else { "this request has no answer" };
        self.about_server(&match outage {
            Some(outage) => format!("is down, so {effect}. {}", outage.cause()),
            None => format!("has not finished starting, so {effect}."),
        })
    }

    pub fn may_have_run(&self, outage: &Outage) -> String {
        self.about_server(&format!(
            "ended during this call. The call may have run, in whole or in part, and was not sent again. Check that before \
             you repeat it. {}",
            outage.cause()
        ))
    }
}
