//! The real CLI in a scratch home, with a scripted model and faulty servers. Nothing here can reach
//! the network or find another `claude`.

#![allow(dead_code, reason = "each test target uses its own part of the rig")]

mod agent;
pub mod client;
pub mod mcp;
mod model;
pub mod official;
pub mod policies;
mod puppet;
mod server;
pub mod table;
mod terminal;
pub mod web;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "as above")]
pub use agent::Agent;
use mcpmend::{Invocation, STREAM_JSON_ARGS};
pub use model::{Model, fresh_id};
pub use rustix::process::Signal;
use serde_json::{Value, json};
pub use server::Server;
use tempfile::TempDir;
pub use terminal::Terminal;

pub const NEW: &str = "2.1.358";
pub const OLD: &str = "2.1.147";
pub const WRAPPER: &str = env!("CARGO_BIN_EXE_mcpmend-claude");
pub const MCPMEND: &str = env!("CARGO_BIN_EXE_mcpmend");
pub const PREFIX_PROGRAM: &str = env!("CARGO_BIN_EXE_mcpmend-prefix");
pub const PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// With `LAZY_RUN=1`, every test's servers are lazy.
pub fn is_lazy_run() -> bool {
    std::env::var_os("LAZY_RUN").is_some()
}

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn example(name: &str) -> PathBuf {
    let path = Path::new(MCPMEND).with_file_name("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples`, or scripts/test");
    path
}

pub fn installed(path: &str) -> PathBuf {
    let path = source("target/rig").join(path);
    assert!(path.exists(), "{} is missing; run scripts/install-rig", path.display());
    path
}

fn try_wait_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match look() {
            None if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = try_wait_for(look) else { panic!("waited in vain for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// As a model does, this repeats a call for as long as it is told that the call was not run, and can be repeated.
#[track_caller]
pub fn once_told(mut call: impl FnMut() -> String) -> String {
    wait_for("a call that is run", || {
        let answer = call();
        answer.contains("was not run").then(let_the_model_read).is_none().then_some(answer)
    })
}

/// A call that came within a second of an error would count as written before the model had read that error.
pub fn let_the_model_read() {
    std::thread::sleep(Duration::from_millis(1100));
}

/// `pid` must be one that this test has started.
pub fn signal(pid: u32, signal: Signal) {
    let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal);
}

pub fn on_path(name: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.exists()).expect(name)
}

pub fn is_running(pid: u32) -> bool {
    table::find(pid).is_some_and(|process| !process.is_zombie)
}

pub struct Project {
    root: TempDir,
    pub model: Model,
    puppet: OnceLock<Arc<puppet::Puppet>>,
    pub env: BTreeMap<String, String>,
    /// The folder of the programs that an agent is set up with.
    pub installed_in: PathBuf,
    /// Every server is allowed, so that no test waits for a permission.
    allowed: Vec<String>,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The problems of a report, each as `code` or `code:server`.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        let name = |problem: &Value| {
            let parts = [problem["code"].as_str(), problem["server"].as_str()];
            parts.into_iter().flatten().collect::<Vec<_>>().join(":")
        };
        self.json()["problems"].as_array().unwrap().iter().map(name).collect()
    }

    #[track_caller]
    pub fn assert_fails_saying(&self, words: &str) {
        assert!(
            self.code == 2 && self.stderr.lines().count() == 1 && self.stderr.contains(words),
            "{self:?}"
        );
    }
}

impl Project {
    pub fn new() -> Self {
        Self::on(NEW)
    }

    pub fn on(version: &str) -> Self {
        let mut project = Self {
            // On macOS the usual folder is behind a symlink, and too long for a socket's path.
            root: TempDir::new_in(fs::canonicalize("/tmp").unwrap()).unwrap(),
            model: Model::start(),
            puppet: OnceLock::new(),
            env: BTreeMap::new(),
            installed_in: Path::new(MCPMEND).parent().unwrap().into(),
            allowed: Vec::new(),
        };
        for folder in ["home/.cache", "project", "bin", "tmp"] {
            fs::create_dir_all(project.path(folder)).unwrap();
        }
        for tool in ["sh", "bash", "cat", "env", "git", "head", "node", "sleep", "touch"] {
            symlink(on_path(tool), project.path("bin").join(tool)).unwrap();
        }
        symlink(MCPMEND, project.path("bin/mcpmend")).unwrap();
        // Compiling the policy once for all tests keeps them quick.
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled");
        fs::create_dir_all(&cache).unwrap();
        symlink(cache, project.path("home/.cache/mcpmend")).unwrap();

        for (name, folder) in
            [("HOME", "home"), ("PATH", "bin"), ("TMPDIR", "tmp"), ("MCPMEND_RUNTIME_DIR", "run")]
        {
            project.set(name, project.path(folder).display());
        }
        project.set("MCPMEND_CLAUDE", installed(&format!("cli-{version}/claude")).display());
        project.set("ANTHROPIC_BASE_URL", project.model.url.clone());
        project.set("ANTHROPIC_API_KEY", "dummy");
        project.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", 1).set("DISABLE_AUTOUPDATER", 1);
        project.set("HTTPS_PROXY", "http://127.0.0.1:9").set("NO_PROXY", "127.0.0.1");
        if is_lazy_run() {
            project.set("MCPMEND_LAZY", "*");
        }
        project
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    /// It begins with the compiled policy, so that no start waits for that.
    pub fn use_own_cache(&mut self) -> &mut Self {
        self.mcpmend(&["policy", "show"]);
        let own = self.path("cache/mcpmend");
        fs::create_dir_all(&own).unwrap();
        fs::set_permissions(&own, fs::Permissions::from_mode(0o700)).unwrap();
        let shared =
            fs::read_dir(self.path("home/.cache/mcpmend")).unwrap().flatten().map(|file| file.path());
        for file in shared.filter(|file| file.is_file()) {
            // Another test may have removed it by now.
            let _ = fs::copy(&file, own.join(file.file_name().unwrap()));
        }
        self.set("XDG_CACHE_HOME", self.path("cache").display())
    }

    /// The wrapper then has only the CLI's word to go by, as it has for a remote server.
    pub fn without_shims(&mut self) -> &mut Self {
        self.set("MCPMEND_SHIM", false)
    }

    /// Under the scratch root, which holds `home` and `project`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Written by another process: a file that this one has open for writing can't be run.
    pub fn script(&self, name: &str, body: &str) -> String {
        let (draft, path) = (self.write("draft", format!("#!/bin/sh\n{body}\n")), self.path(name));
        assert!(Command::new("cp").arg(draft).arg(&path).status().unwrap().success());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.display().to_string()
    }

    /// Copies the three programs into this folder, which a test may then remove. Returns `mcpmend` there.
    pub fn install_in(&self, folder: &str) -> PathBuf {
        let folder = self.path(folder);
        fs::create_dir_all(&folder).unwrap();
        let programs = ["mcpmend", "mcpmend-claude", "mcpmend-prefix"]
            .map(|name| Path::new(MCPMEND).with_file_name(name));
        assert!(Command::new("cp").args(programs).arg(&folder).status().unwrap().success());
        folder.join("mcpmend")
    }

    /// Makes an authority in `root.pem`. Returns the file with the key and the certificate that it gives `127.0.0.1`.
    pub fn certificate(&self) -> String {
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let leaf = "-CA ../root.pem -CAkey ../root.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        for line in [
            format!("{new} -subj /CN=root -keyout ../root.key -out ../root.pem"),
            format!("{new} -subj /CN=db -keyout ../db.key -out ../db.crt {leaf}"),
        ] {
            let ran = run(&self.invocation(on_path("openssl")).args(line.split(' ')), b"");
            assert_eq!(ran.code, 0, "{ran:?}");
        }
        self.write("db.pem", self.read("db.key") + &self.read("db.crt"))
    }

    /// A shell prefix that runs everything but the server `name`.
    pub fn prefix_refusing(&self, name: &str) -> String {
        self.script("prefix", &format!("case \"$*\" in *servers/{name}*) echo 'sandbox: denied' >&2; exit 126;; esac\nexec sh -c \"$*\""))
    }

    /// A stdio server in `.mcp.json`. See `faulty_server.py` for the faults.
    pub fn server(&mut self, name: &str, faults: Value) -> Server {
        let server = self.unlisted_server(name, faults);
        self.list(name, server.stdio());
        server
    }

    pub fn unlisted_server(&mut self, name: &str, faults: Value) -> Server {
        self.allowed.push(format!("mcp__{name}"));
        Server::new(self.path("servers").join(name), faults)
    }

    /// An HTTP server in `.mcp.json`, not started yet.
    pub fn http_server(&mut self, name: &str, faults: Value) -> Server {
        let server = self.unlisted_server(name, faults);
        self.list(name, server.http());
        server
    }

    pub fn list(&self, name: &str, config: Value) {
        let mut file =
            serde_json::from_str(&self.read("project/.mcp.json")).unwrap_or(json!({ "mcpServers": {} }));
        file["mcpServers"][name] = config;
        self.write("project/.mcp.json", format!("{file:#}\n"));
    }

    pub fn invocation(&self, program: impl Into<PathBuf>) -> Invocation {
        Invocation::new(program, self.path("project")).envs(&self.env)
    }

    pub fn allow_args(&self) -> [String; 1] {
        [format!("--allowedTools=Agent,Bash,{}", self.allowed.join(","))]
    }

    /// The bare CLI, speaking stream-json.
    pub fn cli(&self) -> Invocation {
        self.invocation(&self.env["MCPMEND_CLAUDE"]).args(STREAM_JSON_ARGS).args(self.allow_args())
    }

    pub fn bare(&self) -> Agent {
        Agent::start(&self.cli())
    }

    pub fn wrapped(&self) -> Agent {
        self.wrapped_with(&[])
    }

    pub fn wrapped_with(&self, args: &[&str]) -> Agent {
        let mut cli = self.cli().args(args);
        cli.program = WRAPPER.into();
        Agent::start(&cli)
    }

    pub fn mcpmend(&self, args: &[&str]) -> Ran {
        run(&self.invocation(MCPMEND).args(args), b"")
    }

    /// The only pane, as `mcpmend status` shows it.
    pub fn pane(&self) -> Value {
        self.mcpmend(&["status", "--json"]).json()["panes"][0].clone()
    }

    /// Once the real `promtool` has accepted them.
    #[track_caller]
    pub fn metrics(&self) -> String {
        let ran = self.mcpmend(&["metrics"]);
        let promtool = self.invocation(installed("promtool/promtool")).args(["check", "metrics"]);
        let checked = run(&promtool, ran.stdout.as_bytes());
        assert!(ran.code == 0 && checked.code == 0, "{ran:?} {checked:?}");
        ran.stdout
    }

    /// Every process that runs with this project's home, and so was started by its test, with its command line.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let home = format!("HOME={}", self.env["HOME"]);
        let ours = table::all().into_iter().filter(|process| process.env.iter().any(|pair| *pair == *home));
        ours.map(|process| (process.pid, process.line)).collect()
    }

    pub fn journals(&self) -> Vec<PathBuf> {
        let files =
            fs::read_dir(self.path("home/.local/state/mcpmend/journals")).into_iter().flatten().flatten();
        files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"))
            .collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|(pid, _)| signal(pid, Signal::KILL));
    }
}

pub fn run(invocation: &Invocation, stdin: &[u8]) -> Ran {
    let output = run_raw(invocation, stdin);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Under `nohup` or in the background, the tests would hand on signals that they were started to ignore.
#[allow(unsafe_code)]
pub fn with_default_signals(command: &mut Command) -> &mut Command {
    let restore = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `restore` only makes system calls.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, restore) }
}

fn spawn(mut command: Command) -> std::process::Child {
    with_default_signals(&mut command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

pub fn run_raw(invocation: &Invocation, stdin: &[u8]) -> std::process::Output {
    let mut child = spawn(invocation.command());
    let mut pipe = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    })
}
