//! The CLI's frames, printed in the format that `claude -p` was asked for.

use std::io;

use anyhow::{Result, bail};
use mcpmend::Invocation;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, Stdout};

use crate::output::{quiet_if_closed, write_raw};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    /// The last result.
    Json,
    /// A list of every frame.
    VerboseJson,
    Stream,
}

impl Format {
    pub fn asked_of(cli: &Invocation) -> Result<Self> {
        Ok(match cli.value("--output-format") {
            None if !cli.has_flag("--output-format") => Self::Text,
            Some("text") => Self::Text,
            Some("json") if cli.has_flag("--verbose") => Self::VerboseJson,
            Some("json") => Self::Json,
            Some("stream-json") => Self::Stream,
            _ => bail!("`--output-format` must be text, json or stream-json"),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kind {
    r#type: String,
    subtype: String,
}

impl Kind {
    fn of(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }
}

pub struct Printer {
    format: Format,
    /// What is printed at the end.
    kept: Vec<Vec<u8>>,
    /// A reader that dawdles must not stop the thread that answers the operator.
    stdout: Stdout,
    streamed: io::Result<()>,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self { format, kept: Vec::new(), stdout: tokio::io::stdout(), streamed: Ok(()) }
    }

    /// Returns whether it is a result.
    pub async fn hear(&mut self, mut line: Vec<u8>) -> bool {
        let kind = Kind::of(&line);
        let is_result = kind.r#type == "result";
        match self.format {
            // Our notices are no part of what the CLI would print.
            _ if kind.subtype == "agentmux_mcp_health" => {}
            Format::Stream if self.streamed.is_ok() => {
                line.push(b'\n');
                self.streamed = self.stdout.write_all(&line).await;
            }
            Format::VerboseJson if !kind.r#type.is_empty() => self.kept.push(line),
            Format::Text | Format::Json if is_result => self.kept = vec![line],
            _ => {}
        }
        is_result
    }

    /// `outages` are added to a result in JSON.
    pub async fn finish(mut self, outages: Option<&[String]>) -> Result<()> {
        if let Some(outages) = outages
            && let Some(result) = self.kept.iter_mut().rfind(|line| Kind::of(line).r#type == "result")
            && let Some(end) = result.iter().rposition(|byte| *byte == b'}')
        {
            result.splice(end..end, format!(",\"outages\":{}", Value::from(outages)).into_bytes());
        }
        match (self.format, self.kept.last()) {
            (_, None) => quiet_if_closed(self.streamed.and(self.stdout.flush().await)),
            (Format::Text, Some(result)) => write_raw(in_words(result).as_bytes()),
            (Format::Json, Some(result)) => write_raw(&[result, &b"\n"[..]].concat()),
            _ => write_raw(&[b"[", &*self.kept.join(&b','), b"]\n"].concat()),
        }
    }
}

/// The CLI ends an error with no newline.
fn in_words(result: &[u8]) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outcome {
        subtype: String,
        result: Option<String>,
        errors: Vec<String>,
    }
    let Outcome { subtype, result, errors } = serde_json::from_slice(result).unwrap_or_default();
    let limit = errors.first().and_then(|error| Some(error.rsplit_once('(')?.1.trim_start_matches('$')));
    match (result, &*subtype, limit) {
        (Some(text), ..) => format!("{}\n", text.strip_suffix('\n').unwrap_or(&text)),
        (None, "error_max_turns", Some(limit)) => format!("Error: Reached max turns ({limit}"),
        (None, "error_max_budget_usd", Some(limit)) => format!("Error: Exceeded USD budget ({limit}"),
        _ if errors.is_empty() => format!("Error: {subtype}\n"),
        _ => format!("Error: {}\n", errors.join("; ")),
    }
}
