//! Shims under real clients.

mod agents;
mod prefix;
mod protocol;
mod remote;
mod setup;
