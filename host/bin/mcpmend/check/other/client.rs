//! The few requests that an agent makes of a stdio server at its start.

use std::path::Path;

use mcpmend::internal::evidence::Outcome;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

/// A longer line is taken for stray output.
const LONGEST_LINE: u64 = 16 << 20;

const MOST_PAGES: usize = 1000;

pub struct Client {
    to_server: ChildStdin,
    from_server: BufReader<ChildStdout>,
    /// The project's folder, for a server that asks.
    root: String,
    asked: u64,
    pub has_handshake: bool,
}

impl Client {
    pub fn new(to_server: ChildStdin, from_server: ChildStdout, root: &Path) -> Self {
        let root = format!("file://{}", root.display());
        Self { to_server, from_server: BufReader::new(from_server), root, asked: 0, has_handshake: false }
    }

    /// `name` is what the agent calls itself.
    pub async fn list_tools(&mut self, name: &str) -> Outcome {
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": { "roots": {} }, "clientInfo": { "name": name, "version": "0" } });
        let offers_tools = match self.ask("initialize", hello).await {
            Some(Ok(result)) => !result["capabilities"]["tools"].is_null(),
            Some(Err(error)) => return Outcome::Refused(error),
            None => return Outcome::Closed,
        };
        self.has_handshake = true;
        self.send(json!({ "method": "notifications/initialized" })).await;
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MOST_PAGES {
            let page = match self.ask("tools/list", params).await {
                Some(Ok(page)) => page,
                Some(Err(error)) if offers_tools => return Outcome::NotListed(error),
                Some(Err(_)) => break,
                None => return Outcome::Closed,
            };
            tools.extend(
                page["tools"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|tool| Some(tool["name"].as_str()?.into())),
            );
            let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else { break };
            params = json!({ "cursor": cursor });
        }
        Outcome::Listed(tools)
    }

    /// Answers the server's own requests until its stdout ends.
    pub async fn attend(&mut self) {
        while self.next_answer().await.is_some() {}
    }

    /// None once the server's stdout has ended.
    async fn ask(&mut self, method: &str, params: Value) -> Option<Result<Value, String>> {
        self.asked += 1;
        self.send(json!({ "id": self.asked, "method": method, "params": params })).await;
        loop {
            let mut answer = self.next_answer().await?;
            if answer["id"] == self.asked && answer["result"].is_object() {
                return Some(Ok(answer["result"].take()));
            } else if answer["id"] == self.asked && answer["error"].is_object() {
                return Some(Err(answer["error"]["message"]
                    .as_str()
                    .unwrap_or("an error with no message")
                    .into()));
            }
        }
    }

    async fn next_answer(&mut self) -> Option<Value> {
        loop {
            let mut line = Vec::new();
            (&mut self.from_server)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
                .await
                .ok()
                .filter(|length| *length > 0)?;
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let (id, roots) = (&message["id"], json!({ "roots": [{ "uri": self.root }] }));
            match message["method"].as_str() {
                _ if id.is_null() => {}
                None => return Some(message),
                Some("ping") => self.send(json!({ "id": id, "result": {} })).await,
                Some("roots/list") => self.send(json!({ "id": id, "result": roots })).await,
                Some(_) => {
                    self.send(json!({ "id": id, "error": { "code": -32601, "message": "Method not found" } }))
                        .await
                }
            }
        }
    }

    /// If the server is gone, the end of its stdout says so.
    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.to_server.write_all(format!("{message}\n").as_bytes()).await;
    }
}
