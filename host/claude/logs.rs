//! The CLI's own log of each server.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::Invocation;
use crate::json::parse_json;
use crate::os::files::{read_tail, real_path};

/// The CLI writes its logs out once a second.
pub const LOG_DELAY: Duration = Duration::from_millis(1200);

/// How much of the end of a server's log is read.
const TAIL: u64 = 1 << 20;

/// What a stdio server last wrote to its stderr since `since`.
pub fn stderr(cli: &Invocation, server: &str, since: SystemTime) -> Option<String> {
    let logs = fs::read_dir(folder(cli, server)?).ok()?.flatten();
    let dated = logs.filter_map(|log| Some((log.metadata().ok()?.modified().ok()?, log.path())));
    let (_, newest) = dated.max().filter(|(modified, _)| *modified >= since)?;
    let stderr = |line: &[u8]| {
        Some(parse_json(line).ok()?["error"].as_str()?.strip_prefix("Server stderr: ")?.to_owned())
    };
    read_tail(&newest, TAIL).ok()?.rsplit(|&byte| byte == b'\n').find_map(stderr)
}

/// Blocks until there is some [`stderr`], or the `deadline` has come.
pub fn await_stderr(cli: &Invocation, server: &str, since: SystemTime, deadline: Instant) -> Option<String> {
    loop {
        let stderr = stderr(cli, server, since);
        if stderr.is_some() || Instant::now() >= deadline {
            return stderr;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn folder(cli: &Invocation, server: &str) -> Option<PathBuf> {
    const APP: &str = "claude-cli-nodejs";
    let path = |variable| cli.var(variable).map(PathBuf::from);
    let cache = if cfg!(windows) {
        path("LOCALAPPDATA")?.join(APP).join("Cache")
    } else {
        let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(in_home)))?.join(APP)
    };
    let project = dashed(&real_path(&cli.cwd).to_string_lossy());
    Some(cache.join(project).join(format!("mcp-logs-{}", dashed(server))))
}

fn dashed(text: &str) -> String {
    let plain = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    text.encode_utf16().map(plain).collect()
}
