//! `mcpmend run`: one prompt, with the output of `claude -p`.

use std::ffi::OsString;
use std::io::{IsTerminal, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpmend::supervisor::unix;
use mcpmend::{STREAM_JSON_ARGS, user_message};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::output::{Output, write_raw};
use crate::shared::{self, Agent, Config};

/// The longest prompt that is read from stdin.
const MAX_PROMPT_BYTES: usize = 64 << 20;

/// With a prompt as an argument, stdin may be a pipe that nobody writes to or closes.
const STDIN_WAIT: Duration = Duration::from_secs(3);

/// What is printed of a `result` frame.
#[derive(Deserialize)]
struct Outcome {
    r#type: String,
    #[serde(default)]
    subtype: String,
    result: Option<String>,
    #[serde(default)]
    errors: Vec<String>,
}

pub async fn run(prompt: Option<String>, claude_args: Vec<OsString>, output: &Output) -> Result<ExitCode> {
    let config = Config::load()?;
    let cli = config.claude(STREAM_JSON_ARGS)?.args(claude_args);
    ensure!(
        cli.speaks_stream_json(),
        "`run` chooses the CLI's formats itself; use `mcpmend run --json` for the result frame"
    );
    let piped = read_stdin(prompt.is_some().then_some(STDIN_WAIT))?;
    let prompt =
        prompt.into_iter().chain([piped]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    ensure!(!prompt.trim().is_empty(), "there is no prompt; give one as an argument, or on stdin");

    let mut agent = Agent::open(&config)?;
    let ((to_cli, input), (cli_output, from_cli)) =
        (tokio::io::duplex(64 << 10), tokio::io::duplex(64 << 10));
    let (exit, last) =
        tokio::join!(agent.pane.run(cli, input, cli_output), converse(&prompt, to_cli, from_cli));
    agent.close().await;

    match last {
        Some((frame, _)) if output.json => write_raw(&frame)?,
        Some((_, Outcome { result: Some(text), .. })) => {
            write_raw(format!("{}\n", text.strip_suffix('\n').unwrap_or(&text)).as_bytes())?
        }
        Some((_, Outcome { errors, .. })) if !errors.is_empty() => {
            write_raw(format!("Error: {}\n", errors.join("; ")).as_bytes())?
        }
        Some((_, Outcome { subtype, .. })) => write_raw(format!("Error: {subtype}\n").as_bytes())?,
        None => {}
    }
    Ok(shared::end_as(exit?))
}

fn read_stdin(patience: Option<Duration>) -> Result<String> {
    let mut bytes = Vec::new();
    if !std::io::stdin().is_terminal() && patience.is_none_or(unix::stdin_is_ready) {
        std::io::stdin()
            .take(MAX_PROMPT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .context("can't read the prompt")?;
    }
    ensure!(
        bytes.len() <= MAX_PROMPT_BYTES,
        "the prompt is over {} MB; put the bulk in a file, and name that",
        MAX_PROMPT_BYTES >> 20
    );
    Ok(mcpmend::text::decode_lossy(&bytes).into_owned())
}

/// Keeps the CLI's stdin open until the first result, so that repairs go on during the turn, and
/// returns the last: background tasks can add turns.
async fn converse(
    prompt: &str,
    mut to_cli: DuplexStream,
    from_cli: DuplexStream,
) -> Option<(Vec<u8>, Outcome)> {
    // If the CLI is gone, its exit says why.
    let _ = to_cli.write_all(user_message(prompt).as_bytes()).await;
    let (mut lines, mut last) = (BufReader::new(from_cli).split(b'\n'), None);
    while let Ok(Some(mut line)) = lines.next_segment().await {
        if let Some(outcome) =
            serde_json::from_slice::<Outcome>(&line).ok().filter(|frame| frame.r#type == "result")
        {
            let _ = to_cli.shutdown().await;
            line.push(b'\n');
            last = Some((line, outcome));
        }
    }
    last
}
