//! `run` with real processes, on any system. The CLI is this program again, running the same test.

use std::io::BufRead;
use std::time::Duration;

use mcpmend::{Exit, Invocation, PaneHandle, PaneOptions, Stop, Supervisor, user_message};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex};
use tokio::task::JoinHandle;

use crate::supervisor::start;

/// It is set in a process that is to play the CLI.
const ROLE: &str = "PLAYS_THE_CLI";

/// Only a test that is about to fail waits this long.
const AGES: Duration = Duration::from_secs(600);

/// It echoes prompts. At the end of its stdin it finishes its turn and exits with 7, unless it was told to `hang`.
fn play_the_cli_if_asked() {
    if std::env::var_os(ROLE).is_some() {
        let prompts =
            std::io::stdin().lock().lines().map(Result::unwrap).filter(|line| line.contains("\"user\""));
        if prompts.inspect(|prompt| println!("{prompt}")).filter(|prompt| prompt.contains("hang")).count() > 0
        {
            std::thread::sleep(AGES);
        }
        println!("the turn is over");
        std::process::exit(7);
    }
}

struct Client {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    run: JoinHandle<Exit>,
    _project: tempfile::TempDir,
}

impl Client {
    /// Returns once the CLI has had the prompt.
    async fn start(mut pane: PaneHandle, prompt: &str) -> Self {
        let (test, project) =
            (std::thread::current().name().unwrap().to_owned(), tempfile::tempdir().unwrap());
        let cli = Invocation::new(std::env::current_exe().unwrap(), project.path()).args([
            &test,
            "--exact",
            "--nocapture",
        ]);
        let system = std::env::vars_os().filter(|(name, _)| name != "CLAUDE_CONFIG_DIR");
        let cli = cli.envs(system).envs(["HOME", "USERPROFILE", ROLE].map(|name| (name, project.path())));
        let ((input, from_client), (to_client, output)) = (duplex(1 << 16), duplex(1 << 16));
        let run = tokio::spawn(async move { pane.run(cli, from_client, to_client).await.unwrap() });
        let mut client = Self { input, output: BufReader::new(output).lines(), run, _project: project };
        client.input.write_all(user_message(prompt).as_bytes()).await.unwrap();
        while !client.output.next_line().await.unwrap().unwrap().contains(prompt) {}
        client
    }

    /// The exit, and whether the client has had the CLI's last words.
    async fn end(mut self) -> (Exit, bool) {
        let mut is_over = false;
        while let Some(line) = self.output.next_line().await.unwrap() {
            is_over |= line.contains("the turn is over");
        }
        (self.run.await.unwrap(), is_over)
    }
}

async fn running(prompt: &str) -> (Supervisor, Client) {
    play_the_cli_if_asked();
    let supervisor = start(|options| options.settings.hold_seconds = 0).await;
    let client = Client::start(supervisor.open(PaneOptions::new("p")).unwrap(), prompt).await;
    (supervisor, client)
}

fn has_finished((exit, is_over): (Exit, bool)) -> bool {
    matches!(exit, Exit::Cli(status) if status.code() == Some(7)) && is_over
}

#[tokio::test]
async fn the_end_of_the_clients_input_and_the_exit_code_pass() {
    let (_supervisor, mut client) = running("hello").await;
    client.input.shutdown().await.unwrap();
    assert!(has_finished(client.end().await));
}

#[tokio::test]
async fn a_stop_ends_it_at_once() {
    let (supervisor, client) = running("hang").await;
    supervisor.stop("p").unwrap();
    assert_eq!(client.end().await, (Exit::Stopped(Stop::Requested), false));
}

#[tokio::test]
async fn a_graceful_stop_lets_the_turn_finish_but_only_within_its_time() {
    let (supervisor, client) = running("hello").await;
    supervisor.stop_gracefully("p", Duration::MAX).unwrap();
    assert!(has_finished(client.end().await));

    let (supervisor, client) = running("hang").await;
    supervisor.stop_gracefully("p", Duration::from_millis(100)).unwrap();
    assert_eq!(client.end().await, (Exit::Stopped(Stop::Requested), false));
}

#[tokio::test]
async fn a_graceful_take_over_lets_it_finish_too_and_the_new_handle_works() {
    let (supervisor, old) = running("hello").await;
    let pane = supervisor.take_over_gracefully(PaneOptions::new("p"), AGES).await;
    assert!(old.end().await.1);
    let mut new = Client::start(pane, "again").await;
    new.input.shutdown().await.unwrap();
    assert!(has_finished(new.end().await));
}
