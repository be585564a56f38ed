//! Shims under real clients.

mod agents;
mod lazy;
mod prefix;
mod protocol;
mod proxies;
mod reloads;
mod remote;
mod setup;
