//! A scripted Messages API on loopback.
//!
//! A line `use TOOL [JSON]` in the last user message makes the model call that tool, and it then
//! replies `got: ` and the result. `stall` is never answered, and `refuse` gets an API error.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = model.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                std::thread::spawn(move || serve(&stream, &requests));
            }
        });
        model
    }

    pub fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// The whole conversation, as the model was last sent it.
    pub fn last_heard(&self) -> String {
        self.requests.lock().unwrap().last().expect("the model got no request").to_string()
    }
}

/// An HTTP request's first line, and its body.
pub(super) fn read_request(stream: &TcpStream) -> io::Result<(String, Value)> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok((head.into_iter().next().unwrap_or_default(), serde_json::from_slice(&body).unwrap_or_default()))
}

pub(super) fn reply(mut stream: &TcpStream, status: u16, kind: &str, body: &str) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\nconnection: close\r\n\r\n{body}").as_bytes())
}

fn serve(mut stream: &TcpStream, requests: &Mutex<Vec<Value>>) -> io::Result<()> {
    let (_, request) = read_request(stream)?;
    let Some(messages) = request["messages"].as_array().filter(|_| request["stream"] == true) else {
        return reply(stream, 404, "application/json", "{}");
    };
    let last = &messages.iter().rfind(|message| message["role"] == "user").unwrap()["content"];
    let results: Vec<_> =
        last.as_array().into_iter().flatten().filter(|block| block["type"] == "tool_result").collect();
    let said = text_of(last);
    let order =
        said.lines().rev().find(|line| line.starts_with("use ") || matches!(*line, "stall" | "refuse"));
    {
        let mut requests = requests.lock().unwrap();
        // A soak makes thousands, and only the last is ever read.
        requests.last_mut().map(Value::take);
        requests.push(request["messages"].clone());
    }
    let body = match (results.first(), order) {
        (Some(result), _) => events(text_block(&format!("got: {}", text_of(result)))),
        (_, Some("stall")) => return stream.read(&mut [0]).map(drop),
        (_, Some("refuse")) => {
            let error = json!({ "type": "error", "error": { "type": "invalid_request_error", "message": "refused" } });
            return reply(stream, 400, "application/json", &error.to_string());
        }
        (_, Some(order)) => events(tool_block(&order["use ".len()..])),
        (_, None) => events(text_block("noted")),
    };
    reply(stream, 200, "text/event-stream", &body)
}

fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => block.get("text").or(block.get("content")).map(text_of).unwrap_or_default(),
        _ => String::new(),
    }
}

pub fn fresh_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// A block's start, its delta, and the stop reason.
type Block = (Value, Value, &'static str);

pub(super) fn text_block(text: &str) -> Block {
    (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }), "end_turn")
}

pub(super) fn tool_block(order: &str) -> Block {
    let (name, input) = order.split_once(' ').unwrap_or((order, "{}"));
    let start =
        json!({ "type": "tool_use", "id": format!("toolu_{}", fresh_id()), "name": name, "input": {} });
    (start, json!({ "type": "input_json_delta", "partial_json": input }), "tool_use")
}

pub(super) fn events((start, delta, stop): Block) -> String {
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let id = format!("msg_{}", fresh_id());
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": start }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
    .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
    .concat()
}
