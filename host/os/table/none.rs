//! Windows, where there are no shims, and no process is looked at.

use super::{Details, Process};

pub fn read(_: u32) -> Option<Process> {
    None
}

pub fn latest_start(_: u64) -> Option<std::time::SystemTime> {
    None
}

pub fn children_finder() -> impl Fn(u32) -> Vec<Process> {
    |_| Vec::new()
}

pub fn details(_: u32) -> Details {
    Details::default()
}

pub fn descriptor(_: u32, _: u8) -> Option<String> {
    None
}
