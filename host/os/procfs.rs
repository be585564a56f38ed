//! Processes, as Linux shows them in `/proc`. Elsewhere there are none to be seen.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The most processes that are followed from one start.
const MOST: usize = 4096;

/// One process at one moment. Its id may be reused; together with its start, it may not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "it is public only for the commands")]
pub struct Process {
    pub pid: u32,
    /// In clock ticks since the boot.
    pub start: u64,
    pub group: u32,
    pub session: u32,
    /// In clock ticks, with those of the children that it has waited for.
    pub cpu: u64,
    /// Its resident memory, in pages.
    pages: u64,
    state: u8,
    parent: u32,
}

#[allow(missing_docs, reason = "as above")]
impl Process {
    /// None for one that has ended.
    pub fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name, in parentheses, may hold anything.
        let fields: Vec<_> =
            str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            pid,
            state: fields.first()?.bytes().next().filter(|state| !b"ZX".contains(state))?,
            parent: number(1)?.try_into().ok()?,
            group: number(2)?.try_into().ok()?,
            session: number(3)?.try_into().ok()?,
            cpu: (11..15).map(number).sum::<Option<_>>()?,
            start: number(19)?,
            pages: number(21)?,
        })
    }

    /// The same process, now.
    pub fn again(&self) -> Option<Self> {
        Self::find(self.id())
    }

    /// Names it among all processes since the boot.
    pub fn id(&self) -> (u32, u64) {
        (self.pid, self.start)
    }

    /// The process with this [`id`](Self::id), unless it has ended.
    pub fn find(id: (u32, u64)) -> Option<Self> {
        Self::read(id.0).filter(|now| now.id() == id)
    }

    /// Names the set of process ids that this process sees.
    #[cfg(unix)]
    pub fn namespace() -> String {
        let link = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        format!("pid{}", link.to_string_lossy().replace(|c: char| !c.is_ascii_digit(), ""))
    }

    /// Its resident memory, in bytes.
    #[cfg(unix)]
    pub fn memory(&self) -> u64 {
        self.pages * rustix::param::page_size() as u64
    }

    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    pub fn is_stopped(&self) -> bool {
        self.state == b'T'
    }

    /// None once that has ended.
    #[cfg(unix)]
    pub fn parent(&self) -> Option<Self> {
        Self::read(self.parent).filter(|parent| parent.start <= self.start)
    }

    /// Whether its stdout or one of its [inputs](Self::inputs) has one of these names.
    #[cfg(unix)]
    pub fn holds(&self, names: &[String]) -> bool {
        self.inputs().chain(self.descriptor(1)).any(|name| names.contains(&name))
    }

    /// Whether it reads from and writes to the same two things as the other does.
    pub fn has_pipes_of(&self, other: &Self) -> bool {
        let own = |process: &Self| Vec::from_iter(process.inputs().chain(process.descriptor(1)));
        let pipes = [0, 1].map(|number| other.descriptor(number));
        pipes.iter().all(|pipe| pipe.as_ref().is_some_and(|pipe| own(self).contains(pipe)))
    }

    /// All that are below the process with this id.
    #[cfg(unix)]
    pub fn descendants_of(pid: u32) -> Vec<Self> {
        Self::with_descendants(Self::read(pid).iter().flat_map(Self::children))
    }

    pub fn children(&self) -> Vec<Self> {
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        let children = lists.split_whitespace().filter_map(|pid| Self::read(pid.parse().ok()?));
        children.filter(|child| child.parent == self.pid && child.start >= self.start).collect()
    }

    /// These processes and all below them, each once.
    pub fn with_descendants(seeds: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut found, mut waiting) = (Vec::<Self>::new(), Vec::from_iter(seeds));
        while let Some(next) = waiting.pop().filter(|_| found.len() < MOST) {
            if !found.iter().any(|known| known.is(&next)) {
                waiting.extend(next.children());
                found.push(next);
            }
        }
        found
    }

    /// What its stdin and its first descriptors past stderr are, by names that are the same in every process.
    /// Some SDKs move stdin to one of those, to keep it from the tools' code.
    pub fn inputs(&self) -> impl Iterator<Item = String> {
        [0].into_iter().chain(3..16).filter_map(|number| self.descriptor(number))
    }

    fn descriptor(&self, number: u8) -> Option<String> {
        fs::read_link(self.path(&format!("fd/{number}"))).ok()?.into_os_string().into_string().ok()
    }

    pub fn cwd(&self) -> Option<PathBuf> {
        fs::read_link(self.path("cwd")).ok()
    }

    /// Its command line and its environment, with a NUL after each item.
    pub fn line_and_environment(&self) -> [String; 2] {
        let read = |name| fs::read(self.path(name)).unwrap_or_default();
        ["cmdline", "environ"].map(|name| String::from_utf8_lossy(&read(name)).into_owned())
    }

    /// The descriptor pins whichever process has the id, so a check made after opening it holds for the signal.
    #[cfg(target_os = "linux")]
    pub fn signal(&self, signal: i32) {
        use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        if let Some(Ok(pinned)) = pid.map(|pid| pidfd_open(pid, PidfdFlags::empty()))
            && let Some(signal) = Signal::from_named_raw(signal)
            && self.again().is_some()
        {
            let _ = pidfd_send_signal(pinned, signal);
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn signal(&self, _: i32) {}

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }
}

/// Those of the process that started this one, as far as they can be seen.
#[cfg(unix)]
pub fn parents_arguments() -> Vec<String> {
    let parent = Process::read(super::processes::parent_id()).map(|parent| parent.line_and_environment());
    parent.iter().flat_map(|[line, _]| line.split_terminator('\0').skip(1)).map(Into::into).collect()
}

/// The process that started this one.
#[cfg(unix)]
pub struct Parent {
    /// The file that it runs.
    pub program: PathBuf,
    /// Its program, as it was typed, and its arguments.
    pub line: Vec<String>,
    /// The environment that it was started with.
    pub env: std::collections::BTreeMap<String, String>,
    /// Its folder.
    pub cwd: PathBuf,
    /// The shared libraries that it has loaded.
    pub libraries: std::collections::BTreeSet<PathBuf>,
}

#[cfg(unix)]
impl Parent {
    /// None where it can't be seen.
    pub fn read() -> Option<Self> {
        let pid = super::processes::parent_id();
        let [line, env] = Process::read(pid)?.line_and_environment();
        let env = env.split('\0').filter_map(|pair| pair.split_once('='));
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        Some(Self {
            program: fs::read_link(format!("/proc/{pid}/exe")).ok()?,
            line: line.split_terminator('\0').map(Into::into).collect(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: fs::read_link(format!("/proc/{pid}/cwd")).ok()?,
            libraries: files.filter(|file| file.ends_with(".so")).map(Into::into).collect(),
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::os::signals::{SIGKILL, SIGTERM};

    #[test]
    fn a_signal_misses_a_process_that_only_has_the_same_id() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let process = Process::read(child.id()).unwrap();
        Process { start: process.start - 1, ..process }.signal(SIGKILL);
        process.signal(SIGTERM);
        assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
    }
}
