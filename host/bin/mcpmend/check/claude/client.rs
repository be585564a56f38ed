//! The few requests that `check` makes of the CLI, as its client.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpmend::internal::evidence::{answer_in, reconnect_request, tools_request};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::sync::mpsc;

type Tools = BTreeMap<String, Vec<String>>;

/// A reconnect of the ladder's may be ahead of ours.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    to_cli: DuplexStream,
    answers: mpsc::UnboundedReceiver<Tools>,
}

impl Client {
    /// With the CLI's input and output.
    pub fn new() -> (Self, DuplexStream, DuplexStream) {
        let ((to_cli, input), (output, from_cli)) = (duplex(64 << 10), duplex(64 << 10));
        let (sender, answers) = mpsc::unbounded_channel();
        // Output that nobody reads would stop the pane.
        tokio::spawn(async move {
            let mut lines = BufReader::new(from_cli).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                answer_in(&line).map(|answer| sender.send(answer));
            }
        });
        (Self { to_cli, answers }, input, output)
    }

    pub async fn reconnect(&mut self, server: &str) -> Result<()> {
        self.ask(reconnect_request(server)).await.map(drop)
    }

    pub async fn tools(&mut self) -> Result<Tools> {
        self.ask(tools_request()).await
    }

    async fn ask(&mut self, request: String) -> Result<Tools> {
        // If the CLI is gone, its exit says why.
        let _ = self.to_cli.write_all(request.as_bytes()).await;
        let answer = tokio::time::timeout(PATIENCE, self.answers.recv()).await;
        answer.ok().flatten().context("the CLI has stopped answering; run the check again")
    }
}
