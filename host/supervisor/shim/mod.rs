//! A shim on tokio, as the one pane of its process. It is for the commands.

mod channel;
mod disk;
mod logs;
mod memories;
mod reaper;
mod relay;
mod server;
mod shared_shim;
mod watch;

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;

pub use logs::Logs;
pub use reaper::keep;
pub(super) use shared_shim::SharedShim;
use tokio::io::{AsyncRead, AsyncWrite};
pub use watch::{WATCH_VARIABLE, observations_in};

use self::disk::Disk;
use self::relay::Relay;
use self::server::Server;
use super::Supervisor;
use super::handle::PROCESS_VARIABLE;
use crate::claude::{Invocation, Secrets};
use crate::os::procfs::Process;
use crate::os::signals::Signals;
use crate::shim::AgentConfigs;

/// What a shim stands in front of.
pub struct Shimmed {
    /// The server's name, for people.
    pub name: String,
    /// Its command.
    pub server: Invocation,
    /// What runs that command with [`keep`].
    pub reaper: Invocation,
    /// Those of its command and environment.
    pub secrets: Secrets,
    /// Further variables that don't tell one of its accounts from another.
    pub passing_variables: Vec<String>,
    /// Where its exits are logged.
    pub logs: Option<Logs>,
}

/// A shim whose server is starting. That comes first, so that the server never waits for us.
pub struct Begun {
    shimmed: Shimmed,
    first: Server,
    signals: Signals,
}

impl Shimmed {
    /// After an error nothing has been started.
    pub fn begin(self) -> io::Result<Begun> {
        let signals = Signals::listen(&[])?;
        Ok(Begun { first: Server::start(&self.reaper)?, signals, shimmed: self })
    }
}

impl Begun {
    /// Stands between the client and the server, until either is done. Returns how the server's last process ended.
    pub async fn run(
        self,
        supervisor: &Supervisor,
        id: &str,
        configs: AgentConfigs,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> ExitStatus {
        let Self {
            shimmed: Shimmed { name, server, reaper, secrets, passing_variables, logs },
            first,
            signals,
        } = self;
        let cache = supervisor.0.options.cache_dir.as_deref();
        let memory_file = cache.map(|cache| memories::path_for(cache, &server, &passing_variables));
        let (disk, memory) = Disk::open(&name, memory_file, logs).await;
        let shared_shim =
            Arc::new(SharedShim::new(id, &name, server, secrets, memory, configs, &supervisor.0));
        let _ = supervisor.0.shim.set(shared_shim.clone());
        Relay::new(supervisor.clone(), shared_shim, reaper, first, disk, input, output).run(signals).await
    }
}

/// Whether this process is a server of a CLI that has a pane. A CLI keeps its servers in its own process group, and
/// the agents that its Bash calls start are in others.
pub fn has_pane_above() -> bool {
    let supervisor = std::env::var(PROCESS_VARIABLE).ok().and_then(|pid| pid.parse::<u32>().ok());
    let own = supervisor.and_then(|_| Process::read(std::process::id()));
    let mut group = std::iter::successors(own, Process::parent)
        .take_while(|it| Some(it.group) == own.map(|own| own.group));
    group.any(|member| member.parent().map(|parent| parent.pid) == supervisor)
}
