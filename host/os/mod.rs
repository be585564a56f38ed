//! The operating system. All code that differs between systems is here.
//!
//! The library builds for Unix and Windows. The commands, and so the sockets and this process's stdio, need Unix.

pub mod files;
pub mod processes;
#[cfg(unix)]
pub mod reaper;
pub mod signals;
#[cfg(unix)]
pub mod sockets;
#[cfg(unix)]
pub mod stdio;
#[cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]
pub mod table;
