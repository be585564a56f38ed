//! `mcpmend run`: one prompt, with the output of `claude -p`.

mod outages;
mod printer;
mod timeout;

use std::cell::RefCell;
use std::io::{IsTerminal, Read};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::unix;
use mcpmend::{Exit, STREAM_JSON_ARGS, user_message};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use self::outages::Outages;
use self::printer::{Format, Printer};
use self::timeout::{Progress, Servers};
use crate::args::Run;
use crate::output::Output;
use crate::shared::{self, Agent, Config, say_fatal};

/// The longest prompt that is read from stdin.
const MAX_PROMPT_BYTES: usize = 64 << 20;

/// With a prompt as an argument, stdin may be a pipe that nobody writes to or closes.
const STDIN_WAIT: Duration = Duration::from_secs(3);

/// A CLI that is stopped gets SIGKILL after five seconds. Past this, only a reader of our stdout can be holding the run up.
const STOP_WAIT: Duration = Duration::from_secs(7);
const LAST_OUTPUT: Duration = Duration::from_secs(1);

pub async fn run(args: Run, output: &Output) -> Result<ExitCode> {
    let mut config = Config::load()?;
    let deadline = args.timeout.and_then(|limit| Instant::now().checked_add(limit));
    let timed_out = |awaited: &str| {
        let limit = jiff::SignedDuration::try_from(args.timeout.unwrap_or_default()).unwrap_or_default();
        say_fatal(&format!("timed out after {limit:#}, waiting for {awaited}"));
        Ok(ExitCode::from(timeout::EXIT_CODE))
    };
    config.options.settings.strict |= !args.require.is_empty();
    config.require(args.require);
    let mut cli = config.claude(args.claude_args)?;
    let mut printer = Printer::new(if output.json { Format::Json } else { Format::asked_of(&cli)? });
    ensure!(
        args.prompt.is_some() || cli.value("--input-format") != Some("stream-json"),
        "`run` takes one prompt as text; for stream-json on stdin, run `mcpmend-claude` with the same arguments"
    );
    cli.remove_flags(&["--input-format", "--output-format"]);
    cli.args.splice(..0, STREAM_JSON_ARGS.map(Into::into));

    let patience = args.prompt.is_some().then_some(STDIN_WAIT);
    let Some(piped) = until(deadline, spawn_blocking(move || read_stdin(patience))).await else {
        return timed_out("the end of the prompt on stdin");
    };
    let piped = piped??;
    let prompt =
        args.prompt.into_iter().chain([piped]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    ensure!(!prompt.trim().is_empty(), "there is no prompt; give one as an argument, or on stdin");

    let mut agent = Agent::open(&config)?;
    let mut outages = args.fail_on_outage.then(|| Outages::of(&agent, config.options.settings.required));
    let ((to_cli, input), (cli_output, from_cli)) =
        (tokio::io::duplex(64 << 10), tokio::io::duplex(64 << 10));
    let (supervisor, id) = (agent.supervisor().clone(), agent.pane.id().to_owned());
    let progress = deadline.map(|_| RefCell::default());
    let ended = {
        let conversation =
            converse(&prompt, to_cli, from_cli, &mut printer, outages.as_mut(), progress.as_ref());
        let mut running =
            pin!(async { tokio::join!(agent.pane.run(cli, input, cli_output), conversation).0 });
        match until(deadline, &mut running).await {
            Some(exit) => Ok(exit),
            None => {
                let pane = supervisor.snapshot(&id).ok();
                let awaited =
                    progress.iter().map(|it| it.borrow().awaited(pane.as_ref())).collect::<String>();
                let servers = Servers::of(pane.as_ref());
                supervisor.stop(&id)?;
                until(Some(Instant::now() + STOP_WAIT), running).await;
                Err((awaited, servers))
            }
        }
    };
    let exit = match ended {
        Ok(exit) => exit,
        Err((awaited, servers)) => {
            tokio::join!(servers.end(), agent.close());
            until(Some(Instant::now() + LAST_OUTPUT), printer.finish(None)).await;
            return timed_out(&awaited);
        }
    };
    let lost = outages.map(Outages::verdict);
    agent.close().await;

    printer.finish(lost.as_deref()).await?;
    let (exit, lost) = (exit?, lost.unwrap_or_default());
    // A signal, or a stop under `strict`, says more.
    if !lost.is_empty() && matches!(exit, Exit::Cli(status) if status.code().is_some_and(|code| code < 128)) {
        say_fatal(&format!("a required server was missing, or was down during the run: {}", lost.join(", ")));
        return Ok(ExitCode::from(4));
    }
    Ok(shared::end_as(exit))
}

/// None if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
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
    Ok(mcpmend::internal::text::decode_lossy(&bytes).into_owned())
}

/// Keeps the CLI's stdin open until the first result, so that repairs go on during the turn. Background tasks can add turns.
async fn converse(
    prompt: &str,
    mut to_cli: DuplexStream,
    from_cli: DuplexStream,
    printer: &mut Printer,
    mut outages: Option<&mut Outages>,
    progress: Option<&RefCell<Progress>>,
) {
    // If the CLI is gone, its exit says why.
    let _ = to_cli.write_all(user_message(prompt).as_bytes()).await;
    let mut lines = BufReader::new(from_cli).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        progress.iter().for_each(|progress| progress.borrow_mut().hear(&line));
        if printer.hear(line).await {
            if let Some(outages) = outages.take() {
                outages.look();
            }
            let _ = to_cli.shutdown().await;
        }
    }
}
