//! The system's processes, on any Unix.

use std::ffi::OsString;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

pub struct Process {
    pub pid: u32,
    pub parent: Option<u32>,
    pub is_zombie: bool,
    /// Its words, each with a space after it.
    pub line: String,
    pub env: Vec<OsString>,
}

pub fn find(pid: u32) -> Option<Process> {
    look(ProcessesToUpdate::Some(&[Pid::from_u32(pid)])).pop()
}

/// In the order of their ids.
pub fn all() -> Vec<Process> {
    look(ProcessesToUpdate::All)
}

fn look(which: ProcessesToUpdate<'_>) -> Vec<Process> {
    let wanted = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always)
        .with_environ(UpdateKind::Always);
    let mut system = System::new().unwrap();
    system.refresh_processes_specifics(which, true, wanted);
    let convert = |it: &sysinfo::Process| Process {
        pid: it.pid().as_u32(),
        parent: it.parent().map(Pid::as_u32),
        is_zombie: it.status() == ProcessStatus::Zombie,
        line: it.cmd().iter().map(|word| word.to_string_lossy() + " ").collect(),
        env: it.environ().into(),
    };
    let mut found = Vec::from_iter(system.processes().values().map(convert));
    found.sort_by_key(|process| process.pid);
    found
}
