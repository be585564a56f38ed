//! A stream-json client, for the bare CLI, the wrapper or a pane in this process.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Condvar, Mutex};

use mcpmend::{Invocation, user_message};
use serde_json::{Value, json};

use super::PATIENCE;

#[derive(Default)]
struct Heard {
    frames: Vec<Value>,
    ended: bool,
    stderr: String,
}

pub struct Agent {
    child: Option<Child>,
    stdin: Option<Box<dyn Write + Send>>,
    heard: Arc<(Mutex<Heard>, Condvar)>,
    requests: usize,
}

impl Agent {
    pub fn start(invocation: &Invocation) -> Self {
        Self::from_command(invocation.command())
    }

    pub fn from_command(command: Command) -> Self {
        let mut child = super::spawn(command);
        let mut agent = Self::over(child.stdout.take().unwrap(), child.stdin.take().unwrap());
        let (stderr, heard) = (BufReader::new(child.stderr.take().unwrap()), agent.heard.clone());
        std::thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .for_each(|line| heard.0.lock().unwrap().stderr += &(line + "\n"))
        });
        agent.child = Some(child);
        agent
    }

    pub fn connected(stream: UnixStream) -> Self {
        Self::over(stream.try_clone().unwrap(), stream)
    }

    pub fn over(output: impl Read + Send + 'static, input: impl Write + Send + 'static) -> Self {
        let agent = Self { child: None, stdin: Some(Box::new(input)), heard: Arc::default(), requests: 0 };
        let heard = agent.heard.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                heard
                    .0
                    .lock()
                    .unwrap()
                    .frames
                    .push(serde_json::from_slice(&line).unwrap_or(json!({ "type": "not JSON" })));
                heard.1.notify_all();
            }
            heard.0.lock().unwrap().ended = true;
            heard.1.notify_all();
        });
        agent
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn frames(&self) -> Vec<Value> {
        self.heard.0.lock().unwrap().frames.clone()
    }

    /// Hands over the frames so far, and forgets them.
    pub fn take_frames(&self) -> Vec<Value> {
        std::mem::take(&mut self.heard.0.lock().unwrap().frames)
    }

    /// Where the next frame will be, for [`Self::wait_from`].
    pub fn mark(&self) -> usize {
        self.heard.0.lock().unwrap().frames.len()
    }

    pub fn stderr(&self) -> String {
        self.heard.0.lock().unwrap().stderr.clone()
    }

    pub fn write(&mut self, line: &str) {
        self.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
    }

    pub fn try_wait_from(
        &self,
        mark: usize,
        patience: std::time::Duration,
        wanted: impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let find = |heard: &Heard| heard.frames[mark..].iter().find(|frame| wanted(frame)).cloned();
        let waiting = |heard: &mut Heard| !heard.ended && find(heard).is_none();
        find(&self.heard.1.wait_timeout_while(self.heard.0.lock().unwrap(), patience, waiting).unwrap().0)
    }

    #[track_caller]
    pub fn wait_from(&self, mark: usize, wanted: impl Fn(&Value) -> bool) -> Value {
        let Some(frame) = self.try_wait_from(mark, PATIENCE, wanted) else {
            let frames: Vec<_> =
                self.frames().iter().map(|frame| format!("{:.300}", frame.to_string())).collect();
            panic!("the frame never came\n{}\n{}", frames.join("\n"), self.stderr());
        };
        frame
    }

    /// Sends a control request, and returns its id.
    pub fn send(&mut self, request: Value) -> String {
        self.requests += 1;
        let id = format!("test-{}", self.requests);
        self.write(&format!(
            "{}\n",
            json!({ "type": "control_request", "request_id": id, "request": request })
        ));
        id
    }

    #[track_caller]
    pub fn answer(&self, id: &str) -> Value {
        self.wait_from(0, |frame| frame["response"]["request_id"] == id)["response"].take()
    }

    #[track_caller]
    pub fn request(&mut self, request: Value) -> Value {
        let id = self.send(request);
        self.answer(&id)
    }

    /// The CLI's own entry for a server.
    pub fn status(&mut self, server: &str) -> Value {
        let status = self.request(json!({ "subtype": "mcp_status" }));
        status["response"]["mcpServers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["name"] == server)
            .cloned()
            .unwrap_or_default()
    }

    /// Sends a prompt, and returns a mark from before it.
    pub fn say(&mut self, prompt: &str) -> usize {
        let mark = self.mark();
        self.write(&user_message(prompt));
        mark
    }

    #[track_caller]
    pub fn result_from(&self, mark: usize) -> String {
        self.wait_from(mark, |frame| frame["type"] == "result")["result"].as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn turn(&mut self, prompt: &str) -> String {
        let mark = self.say(prompt);
        self.result_from(mark)
    }

    /// Whether the model can use the server's tool, in a turn of its own.
    #[track_caller]
    pub fn can_call(&mut self, server: &str) -> bool {
        self.turn(&format!("use mcp__{server}__echo")).starts_with("got: echoed")
    }

    #[track_caller]
    pub fn can_call_once_told(&mut self, server: &str) -> bool {
        super::once_told(|| self.turn(&format!("use mcp__{server}__echo"))).starts_with("got: echoed")
    }

    pub fn notices(&self) -> Vec<Value> {
        self.frames().into_iter().filter(|frame| frame["subtype"] == "agentmux_mcp_health").collect()
    }

    /// The states that the notices about a server went through.
    pub fn states(&self, server: &str) -> Vec<String> {
        let about = self.notices().into_iter().filter(|notice| notice["server"] == server);
        about.map(|notice| notice["state"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn notice(&self, server: &str, state: &str) -> Value {
        self.wait_from(0, |frame| frame["server"] == server && frame["state"] == state)
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    pub fn exit(&mut self) -> ExitStatus {
        super::wait_for("the exit", || self.child.as_mut().unwrap().try_wait().unwrap())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
