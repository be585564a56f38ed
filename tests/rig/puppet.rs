//! A model on loopback that does what the test says, one request at a time, in the API of any of four makers.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::model::{events, fresh_id, read_request, reply, text_block, tool_block};

pub struct Puppet {
    pub url: String,
    requests: Mutex<Receiver<Request>>,
}

/// It waits for the test's answer.
pub struct Request {
    api: Api,
    pub body: Value,
    stream: TcpStream,
}

#[derive(Clone, Copy)]
enum Api {
    Messages,
    Responses,
    Chat,
    Gemini,
}

impl Puppet {
    pub fn start() -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (stream, sender) in listener.incoming().flatten().zip(std::iter::repeat(sender)) {
                std::thread::spawn(move || serve(stream, &sender));
            }
        });
        Self { url, requests: requests.into() }
    }

    pub fn next(&self, patience: Duration) -> Option<Request> {
        self.requests.lock().unwrap().recv_timeout(patience).ok()
    }
}

fn serve(stream: TcpStream, test: &Sender<Request>) -> io::Result<()> {
    let (line, body) = read_request(&stream)?;
    let paths = [
        ("/messages?", Api::Messages),
        ("/responses", Api::Responses),
        ("/chat/completions", Api::Chat),
        (":streamGenerateContent", Api::Gemini),
    ];
    let Some((_, api)) = paths.into_iter().find(|(path, _)| line.contains(path)) else {
        return reply(&stream, 200, "application/json", r#"{"models":[],"data":[],"totalTokens":1}"#);
    };
    let request = Request { api, body, stream };
    // A request on the side, such as for a title, has no tools.
    if request.body["tools"].to_string().contains("\"name\"") {
        let _ = test.send(request);
    } else {
        request.answer(None);
    }
    Ok(())
}

impl Request {
    /// What has come since the model's last answer, as JSON.
    pub fn news(&self) -> String {
        let key = match self.api {
            Api::Messages | Api::Chat => "messages",
            Api::Responses => "input",
            Api::Gemini => "contents",
        };
        let is_own = |item: &Value| {
            item["role"] == "assistant" || item["role"] == "model" || item["type"] == "function_call"
        };
        json!(self.body[key].as_array().unwrap().rsplit(is_own).next()).to_string()
    }

    /// With a call of a tool, named as Claude Code names it, or else with the end of the turn.
    pub fn answer(self, call: Option<(&str, Value)>) {
        let id = format!("call_{}", fresh_id());
        let stream =
            |events: &[Value]| events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>();
        let body = match self.api {
            Api::Messages => {
                events(call.map_or_else(
                    || text_block("done"),
                    |(tool, input)| tool_block(&format!("{tool} {input}")),
                ))
            }
            Api::Responses => {
                let item = match call.map(|(tool, input)| {
                    (
                        tool.rsplit_once("__").map_or((None, tool), |(server, tool)| (Some(server), tool)),
                        input.to_string(),
                    )
                }) {
                    Some(((server, tool), input)) => {
                        json!({ "type": "function_call", "call_id": id, "namespace": server, "name": tool, "arguments": input })
                    }
                    None => {
                        json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "done" }] })
                    }
                };
                stream(&[
                    json!({ "type": "response.output_item.done", "item": item }),
                    json!({ "type": "response.completed", "response": { "id": id } }),
                ])
            }
            Api::Chat => {
                let (delta, reason) = call.map_or((json!({ "content": "done" }), "stop"), |(tool, input)| {
                    let function = json!({ "name": tool.trim_start_matches("mcp__").replace("__", "_"), "arguments": input.to_string() });
                    (json!({ "tool_calls": [{ "index": 0, "id": id, "type": "function", "function": function }] }), "tool_calls")
                });
                stream(&[
                    json!({ "id": id, "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] }),
                ]) + "data: [DONE]\n\n"
            }
            Api::Gemini => {
                let part = call.map_or(json!({ "text": "done" }), |(tool, input)| {
                    json!({ "functionCall": { "name": tool.replace("__", "_"), "args": input } })
                });
                stream(&[
                    json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] }),
                ])
            }
        };
        let _ = reply(&self.stream, 200, "text/event-stream", &body);
    }
}
