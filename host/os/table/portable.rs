//! The process table of any Unix system, from the crate `sysinfo`. It shows no descriptors and no libraries.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Details, Process};

pub fn read(pid: u32) -> Option<Process> {
    look(Some(pid), figures(), convert).pop()
}

/// A start is counted in whole seconds.
pub fn latest_start(start: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(start + 1))
}

/// It answers from one look at all processes.
pub fn children_finder() -> impl Fn(u32) -> Vec<Process> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    look(None, figures(), convert)
        .into_iter()
        .for_each(|child| by_parent.entry(child.parent).or_default().push(child));
    move |pid| by_parent.get(&pid).cloned().unwrap_or_default()
}

pub fn details(pid: u32) -> Details {
    let always = UpdateKind::Always;
    let wanted = nothing().with_exe(always).with_cmd(always).with_environ(always).with_cwd(always);
    let words = |all: &[OsString]| all.iter().map(|word| word.to_string_lossy().into()).collect();
    let details = |it: &sysinfo::Process| {
        let (program, cwd) = (it.exe().map(Into::into), it.cwd().map(Into::into));
        Some(Details { program, line: words(it.cmd()), env: words(it.environ()), cwd })
    };
    look(Some(pid), wanted, details).pop().unwrap_or_default()
}

pub fn descriptor(_: u32, _: u8) -> Option<String> {
    None
}

pub fn libraries(_: u32) -> BTreeSet<PathBuf> {
    BTreeSet::new()
}

/// The system would have to go through all of its ids between the check and the signal for this to hit another process.
pub fn signal(pid: Pid, signal: Signal, is_same: impl FnOnce() -> bool) {
    if is_same() {
        let _ = kill_process(pid, signal);
    }
}

fn nothing() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().without_tasks()
}

fn figures() -> ProcessRefreshKind {
    nothing().with_cpu().with_memory()
}

/// At one process, or at all.
fn look<T>(
    pid: Option<u32>,
    wanted: ProcessRefreshKind,
    read: impl Fn(&sysinfo::Process) -> Option<T>,
) -> Vec<T> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    let one = pid.map(|pid| [sysinfo::Pid::from_u32(pid)]);
    system.refresh_processes_specifics(
        one.as_ref().map_or(ProcessesToUpdate::All, |one| ProcessesToUpdate::Some(one)),
        true,
        wanted,
    );
    system.processes().values().filter_map(read).collect()
}

fn convert(process: &sysinfo::Process) -> Option<Process> {
    let status =
        Some(process.status()).filter(|it| !matches!(it, ProcessStatus::Zombie | ProcessStatus::Dead))?;
    let pid = process.pid().as_u32();
    Some(Process {
        pid,
        start: process.start_time(),
        group: group_of(pid)?,
        session: process.session_id()?.as_u32(),
        cpu: process.accumulated_cpu_time(),
        bytes: process.memory(),
        is_stopped: status == ProcessStatus::Stop,
        parent: process.parent().map_or(0, sysinfo::Pid::as_u32),
    })
}

/// A group whose leader is outside this process's view has the id 0, which `rustix` can't return.
#[allow(unsafe_code)]
fn group_of(pid: u32) -> Option<u32> {
    // SAFETY: it only takes and returns a number.
    unsafe { libc::getpgid(pid.try_into().ok()?) }.try_into().ok()
}
