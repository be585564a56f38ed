//! The test's end of `faulty_server.py`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::{self, AddressFamily, SocketType};
use serde_json::{Value, json};

use super::{Signal, installed, signal, source, table, wait_until};

pub struct Server {
    folder: PathBuf,
    port: u16,
    process: Option<Child>,
}

impl Server {
    /// For `works_from`.
    pub const NEVER: u32 = u32::MAX;

    pub fn new(folder: PathBuf, faults: Value) -> Self {
        fs::create_dir_all(&folder).unwrap();
        let server = Self { folder, port: free_port(), process: None };
        server.set(faults);
        server
    }

    pub fn set(&self, faults: Value) {
        fs::write(self.folder.join("new"), faults.to_string()).unwrap();
        fs::rename(self.folder.join("new"), self.folder.join("faults.json")).unwrap();
    }

    /// The next `count` starts fail.
    pub fn fail_next(&self, count: usize) {
        self.set(json!({ "works_from": self.starts().len() + count }));
    }

    pub fn stdio(&self) -> Value {
        json!({ "command": installed("python/bin/python3"), "args": ["-IS", source("tests/rig/faulty_server.py"), self.folder] })
    }

    /// `habit_server.py` in its place.
    pub fn with_habits(&self) -> Value {
        let mut entry = self.stdio();
        entry["args"][1] = json!(source("tests/rig/habit_server.py"));
        entry
    }

    pub fn http(&self) -> Value {
        json!({ "type": "http", "url": self.url(), "headers": { "Authorization": "Bearer a-test-token" } })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }

    /// The same as [`Self::stdio`], behind a shell script in which it is `"$@"`.
    pub fn behind_shell(&self, script: &str) -> Value {
        let mut args = vec![json!("-c"), json!(script), json!("sh"), self.stdio()["command"].take()];
        args.append(self.stdio()["args"].as_array_mut().unwrap());
        json!({ "command": "sh", "args": args })
    }

    pub fn end_job(&self) {
        fs::write(self.folder.join("done"), "").unwrap();
    }

    pub fn listen(&mut self) {
        let mut python = Command::new(installed("python/bin/python3"));
        python.arg(source("tests/rig/faulty_server.py")).arg(&self.folder).arg("--port");
        self.listen_with(python);
    }

    /// Runs another server on its port, which becomes the command's last argument.
    pub fn listen_with(&mut self, mut command: Command) {
        self.process = Some(command.arg(self.port.to_string()).spawn().unwrap());
        wait_until("the HTTP server to listen", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn stop_listening(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default().lines().map(Into::into).collect()
    }

    /// The process id of each start.
    pub fn starts(&self) -> Vec<u32> {
        self.lines("starts").iter().map(|pid| pid.parse().unwrap()).collect()
    }

    /// How often it has got this method.
    pub fn heard(&self, method: &str) -> usize {
        self.lines("heard").iter().filter(|heard| *heard == method).count()
    }

    pub fn probes(&self) -> usize {
        self.heard("ping")
    }

    pub fn kill(&self) {
        let pid = *self.starts().last().unwrap();
        signal(pid, Signal::KILL);
        // A test that has started it itself has yet to reap it.
        let is_gone =
            || table::find(pid).is_none_or(|it| it.is_zombie && it.parent == Some(std::process::id()));
        wait_until("the CLI to reap the server", is_gone);
    }

    pub fn freeze(&self) {
        signal(*self.starts().last().unwrap(), Signal::STOP);
    }

    /// Those of its processes that still run. The command line shows that an id has not been reused.
    pub fn running(&self) -> Vec<u32> {
        let is_ours = |pid: &u32| {
            table::find(*pid)
                .is_some_and(|it| !it.is_zombie && it.line.contains(self.folder.to_str().unwrap()))
        };
        self.starts().into_iter().filter(is_ours).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_listening();
    }
}

/// Below the ports that the system hands out, so that nothing takes it while its server is down.
pub(super) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let first = std::process::id() % 40 * 500;
    let next = || 10_000 + ((first + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next).take(20_000).find(|&port| can_bind(port)).unwrap()
}

/// The socket never listens. A process that another test is starting holds a copy of it for a moment, and a copy that listened
/// would keep the port from its server.
fn can_bind(port: u16) -> bool {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, net::SocketFlags::CLOEXEC, None).unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
}
