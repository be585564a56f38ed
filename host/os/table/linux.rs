//! Linux's own `/proc`. The portable way has to read every process to find one's children, which would cost a machine with a
//! thousand agents far too much. This also shows a process's descriptors and libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use super::{Details, Process};

pub fn read(pid: u32) -> Option<Process> {
    let stat = fs::read(path(pid, "stat")).ok()?;
    // The name, in parentheses, may hold anything.
    let fields: Vec<_> =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Process {
        pid,
        is_stopped: *fields.first().filter(|state| !matches!(**state, "Z" | "X"))? == "T",
        parent: number(1)?.try_into().ok()?,
        group: number(2)?.try_into().ok()?,
        session: number(3)?.try_into().ok()?,
        // With the time of the children that it has waited for.
        cpu: (11..15).map(number).sum::<Option<_>>()?,
        start: number(19)?,
        bytes: number(21)? * rustix::param::page_size() as u64,
    })
}

/// A start is counted in whole ticks since the boot.
pub fn latest_start(start: u64) -> Option<SystemTime> {
    let boot = SystemTime::now().checked_sub(clock_gettime(ClockId::Boottime).try_into().ok()?)?;
    boot.checked_add(Duration::from_millis((start + 1) * 1000 / rustix::param::clock_ticks_per_second()))
}

pub fn children_finder() -> impl Fn(u32) -> Vec<Process> {
    |pid| {
        let threads = fs::read_dir(path(pid, "task")).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|pid| read(pid.parse().ok()?)).collect()
    }
}

pub fn details(pid: u32) -> Details {
    let words = |name| {
        let bytes = fs::read(path(pid, name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
    };
    let link = |name| fs::read_link(path(pid, name)).ok();
    Details { program: link("exe"), line: words("cmdline"), env: words("environ"), cwd: link("cwd") }
}

pub fn descriptor(pid: u32, number: u8) -> Option<String> {
    fs::read_link(path(pid, &format!("fd/{number}"))).ok()?.into_os_string().into_string().ok()
}

pub fn libraries(pid: u32) -> BTreeSet<PathBuf> {
    let maps = fs::read_to_string(path(pid, "maps")).unwrap_or_default();
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    files.filter(|file| file.ends_with(".so")).map(Into::into).collect()
}

/// A descriptor pins whichever process has the id, so a check made after opening it holds for the signal. Old kernels and
/// some sandboxes give none.
pub fn signal(pid: Pid, signal: Signal, is_same: impl FnOnce() -> bool) {
    let _ = match (pidfd_open(pid, PidfdFlags::empty()), is_same()) {
        (_, false) => Ok(()),
        (Ok(pinned), true) => pidfd_send_signal(pinned, signal),
        (Err(_), true) => rustix::process::kill_process(pid, signal),
    };
}

fn path(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}
