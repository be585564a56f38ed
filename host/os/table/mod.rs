//! The system's processes.

#[cfg_attr(all(target_os = "linux", not(feature = "portable-processes")), path = "linux.rs")]
#[cfg_attr(all(unix, any(not(target_os = "linux"), feature = "portable-processes")), path = "portable.rs")]
#[cfg_attr(not(unix), path = "none.rs")]
mod system;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The most processes that are followed from one start.
const MOST: usize = 4096;

/// One process at one moment. Its id may be reused; together with its start, it may not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "it is public only for the commands")]
pub struct Process {
    pub pid: u32,
    /// It and `cpu` are in the system's own units.
    pub start: u64,
    pub group: u32,
    pub session: u32,
    pub cpu: u64,
    bytes: u64,
    is_stopped: bool,
    parent: u32,
}

/// What a process was started with, and where it is now. What can't be seen is empty.
#[derive(Default)]
pub struct Details {
    /// The file that it runs.
    pub program: Option<PathBuf>,
    /// Its program, as it was typed, and its arguments.
    pub line: Vec<String>,
    env: Vec<String>,
    /// Its folder.
    pub cwd: Option<PathBuf>,
}

impl Details {
    /// Its environment.
    pub fn env(&self) -> BTreeMap<String, String> {
        let pairs = self.env.iter().filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

#[allow(missing_docs, reason = "as above")]
impl Process {
    /// None for one that has ended.
    pub fn read(pid: u32) -> Option<Self> {
        system::read(pid)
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

    /// Names the set of process ids that this process sees. Only Linux has more than one.
    #[cfg(unix)]
    pub fn namespace() -> String {
        let link = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        format!("pid{}", link.to_string_lossy().replace(|c: char| !c.is_ascii_digit(), ""))
    }

    /// Its resident memory, in bytes.
    pub fn memory(&self) -> u64 {
        self.bytes
    }

    /// False if the system's clock is too coarse to tell.
    pub fn began_before(&self, time: SystemTime) -> bool {
        system::latest_start(self.start).is_some_and(|start| start <= time)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// None once that has ended.
    #[cfg(unix)]
    pub fn parent(&self) -> Option<Self> {
        Self::read(self.parent).filter(|parent| parent.start <= self.start)
    }

    /// Whether its stdout or one of its [inputs](Self::inputs) has one of these names. None where descriptors can't be seen.
    pub fn holds(&self, names: &[String]) -> Option<bool> {
        self.inputs().chain(self.descriptor(1)).map(|name| names.contains(&name)).reduce(|a, b| a || b)
    }

    /// The names of its stdin and stdout, where those can be seen.
    pub fn pipes(&self) -> Vec<String> {
        Vec::from_iter([0, 1].into_iter().filter_map(|number| self.descriptor(number)))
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
        Vec::from_iter(Self::with_descendants(Self::read(pid)).into_iter().skip(1))
    }

    pub fn children(&self) -> Vec<Self> {
        self.own_among(system::children_finder()(self.pid))
    }

    /// An id may have passed to another process between two looks.
    fn own_among(&self, mut children: Vec<Self>) -> Vec<Self> {
        children.retain(|child| child.parent == self.pid && child.start >= self.start);
        children
    }

    /// The last of the line of only children that begins with this process, among these. Behind launchers, that is the program.
    pub fn last_of_line(&self, others: &[Self]) -> Self {
        let only_child =
            |parent: &Self| Some(parent.own_among(others.into())).filter(|all| all.len() == 1)?.pop();
        std::iter::successors(Some(*self), only_child).take(others.len() + 1).last().unwrap_or(*self)
    }

    /// These processes and all below them, each once.
    pub fn with_descendants(seeds: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut found, mut waiting) = (Vec::<Self>::new(), Vec::from_iter(seeds));
        let find = system::children_finder();
        while let Some(next) = waiting.pop().filter(|_| found.len() < MOST) {
            if !found.iter().any(|known| known.is(&next)) {
                waiting.extend(next.own_among(find(next.pid)));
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
        system::descriptor(self.pid, number)
    }

    pub fn details(&self) -> Details {
        system::details(self.pid)
    }

    /// The shared libraries that it has loaded, where those can be seen.
    #[cfg(unix)]
    pub fn libraries(&self) -> std::collections::BTreeSet<PathBuf> {
        system::libraries(self.pid)
    }

    /// It misses a later process that only has the same id.
    #[cfg(unix)]
    pub fn signal(&self, signal: i32) {
        use rustix::process::{Pid, Signal};

        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(signal)) {
            system::signal(pid, signal, || self.again().is_some());
        }
    }

    /// No process is ever read on such a system.
    #[cfg(not(unix))]
    pub fn signal(&self, _: i32) {}
}

/// Those of the process that started this one, as far as they can be seen.
#[cfg(unix)]
pub fn parents_arguments() -> Vec<String> {
    system::details(super::processes::parent_id()).line.into_iter().skip(1).collect()
}

#[cfg(all(test, unix))]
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
