//! The CLI's own log of each server.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::Invocation;
use crate::json::parse_json;
use crate::mcp::Fault;
use crate::os::files::{files_in, read_tail, real_path};

/// The CLI writes its logs out once a second.
pub const LOG_DELAY: Duration = Duration::from_millis(1200);

/// How much of the end of a server's log is read.
const TAIL: u64 = 1 << 20;

/// A longer name of a folder is cut, and gets a hash.
const LONGEST_NAME: usize = 200;

/// What only the log knows. All of it may hold secrets.
#[derive(Default)]
pub struct Log {
    /// What a stdio server last wrote there.
    pub stderr: Option<String>,
    /// The same, before it last exited by itself. A later start may have been cut short.
    pub stderr_of_crash: Option<String>,
    /// That of the last failed connection.
    pub http_status: Option<u16>,
    /// Why a shim's server at a URL is away, and the name that `unwrap` has for the shim's agent.
    pub fault: Option<Fault>,
    pub agent: Option<&'static str>,
    /// A remote server has asked for a sign-in in the way that OAuth has it.
    pub is_unauthorized: bool,
    /// The CLI does not trust the folder.
    pub helper_is_barred: bool,
    pub helper_error: Option<String>,
    pub list_error: Option<String>,
    /// The CLI has stopped asking for tools after this many pages, though there are more.
    pub last_page: Option<u32>,
    /// Each tool's name, and the reason.
    pub dropped_tools: Vec<(String, String)>,
}

impl Log {
    /// A shim has its server's stderr at first hand.
    pub fn of_shim(stderr: &str) -> Self {
        Self { stderr: Some(stderr.into()), ..Self::default() }
    }

    /// That of the CLI which was started then. Others in its folder have logs of their own, which are older or newer.
    pub fn read(cli: &Invocation, server: &str, since: SystemTime) -> Self {
        let logs = folder(cli, server).into_iter().flat_map(|folder| files_in(&folder));
        let dated = logs.filter_map(|log| {
            let times = log.metadata().ok()?;
            Some((times.created().or(times.modified()).ok()?, log))
        });
        let own = dated.filter(|(created, _)| *created >= since).min();
        let (bytes, mut log) = (own.and_then(|(_, log)| read_tail(&log, TAIL).ok()), Self::default());
        for line in
            bytes.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(|line| parse_json(line).ok())
        {
            log.hear(line["error"].as_str().or(line["debug"].as_str()).unwrap_or_default());
        }
        log
    }

    /// Blocks until it has some stderr, or the `deadline` has come.
    pub fn with_stderr(cli: &Invocation, server: &str, since: SystemTime, deadline: Instant) -> Self {
        loop {
            let log = Self::read(cli, server, since);
            if log.stderr.is_some() || Instant::now() >= deadline {
                return log;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn hear(&mut self, line: &str) {
        let after = |start: &str| line.strip_prefix(start);
        if let Some(stderr) = after("Server stderr: ") {
            self.stderr = Some(stderr.into());
        } else if let Some(failure) = after("Connection failed") {
            self.http_status =
                failure.strip_prefix(" (").and_then(|code| code.split(')').next()?.parse().ok());
            if failure.ends_with("Connection closed") {
                self.stderr_of_crash.clone_from(&self.stderr);
            }
        } else if line.starts_with("Starting connection") {
            (self.list_error, self.last_page, self.dropped_tools) = (None, None, Vec::new());
        } else if let Some(pages) = after("tools/list still returning nextCursor after ") {
            self.last_page = pages.split(' ').next().and_then(|count| count.parse().ok());
        } else if line.starts_with("Executing headersHelper") {
            self.helper_error = None;
        } else if line.starts_with("headersHelper not run") {
            (self.helper_error, self.helper_is_barred) = (Some(line.into()), true);
        } else if let Some(error) = after("Error getting headers from headersHelper: ") {
            self.helper_error = Some(error.into());
        } else if let Some(error) = after("Failed to fetch tools: ") {
            self.list_error = Some(error.into());
        } else if let Some((tool, why)) = (after("Skipping tool \"").and_then(|rest| rest.split_once("\": ")))
            .or_else(|| after("Tool \"")?.split_once("\" is not sent to Claude: "))
        {
            self.dropped_tools.push((tool.into(), why.split(". Other tools").next().unwrap_or(why).into()));
        } else if line.contains("Connection failed after") {
            self.is_unauthorized = line.contains("Unauthorized") || line.contains("401");
        }
    }
}

fn folder(cli: &Invocation, server: &str) -> Option<PathBuf> {
    const APP: &str = "claude-cli-nodejs";
    let path = |variable| cli.var(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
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
    let name: String = text.encode_utf16().map(plain).collect();
    if name.len() <= LONGEST_NAME {
        return name;
    }
    // That of Java's strings, in base 36.
    let hash = text.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let places = std::iter::successors(Some(hash.unsigned_abs()), |rest| (*rest >= 36).then_some(rest / 36));
    let digits: Vec<_> = places.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{}-{}", &name[..LONGEST_NAME], digits.iter().rev().collect::<String>())
}
