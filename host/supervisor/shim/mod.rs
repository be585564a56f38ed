//! A shim on tokio, as the one pane of its process. It is for the commands.

#[cfg(feature = "cli")]
mod bridge;
mod channel;
mod disk;
pub mod log;
mod memories;
mod orphan;
mod parent;
mod reaper;
mod relay;
mod server;
mod shared_shim;
mod stderr;
mod watch;

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cli")]
pub use bridge::Bridged;
use jiff::Timestamp;
pub use memories::{About, good_starts};
pub use parent::Parent;
pub use reaper::keep;
pub use shared_shim::Observer;
pub(super) use shared_shim::SharedShim;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;
pub use watch::{WATCH_VARIABLE, observations_in};

use self::disk::Disk;
use self::log::{Logs, Source, Writer};
use self::memories::MemoryFile;
use self::relay::Relay;
use self::server::Server;
use super::Supervisor;
use super::ends::Ends;
use crate::claude::{Invocation, Secrets};
use crate::os::processes::parent_id;
use crate::os::signals::Signals;
use crate::settings::Settings;
use crate::shim::{AgentConfigs, Input, Run};

/// How long the exit waits for the pane to be told what is left.
const LAST_WORDS: Duration = Duration::from_millis(200);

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
    /// The agent's settings have a hook that calls it.
    pub is_named_by_hook: bool,
    /// Where its log is kept.
    pub logs: Option<Logs>,
}

/// What is seen of the files that a server is made of.
pub enum FileNews {
    /// A hash of them all. It is the first news, and comes again when they have changed.
    Hash(u64),
    /// A sentence for the server's log.
    Log(String),
}

/// A shim whose server is starting, unless it is lazy. That comes first, so that the server never waits for us.
pub struct Begun {
    shimmed: Shimmed,
    first: Option<Server>,
    file_news: mpsc::UnboundedReceiver<FileNews>,
    signals: Signals,
    log: Option<Writer>,
    observer: Option<Observer>,
}

impl Shimmed {
    /// `pane` is the one that has the server's episodes. `follow` is to send news of the server's files from now on.
    /// After an error nothing has been started.
    pub fn begin(
        mut self,
        pane: &str,
        settings: &Settings,
        follow: impl FnOnce(&Self, &Settings, mpsc::UnboundedSender<FileNews>),
    ) -> io::Result<Begun> {
        let signals = Signals::listen(&[])?;
        let log = self.logs.as_ref().map(|logs| logs.writer(&self.name, &self.server.cwd, parent_id(), pane));
        let for_reaper = log.as_ref().and_then(|log| serde_json::to_string(log).ok());
        self.reaper = self.reaper.envs(for_reaper.map(|log| (reaper::LOG_VARIABLE, log)));
        let first = (!settings.is_lazy(&self.name)).then(|| Server::start(&self.reaper)).transpose()?;
        let (sender, file_news) = mpsc::unbounded_channel();
        follow(&self, settings, sender);
        Ok(Begun { first, file_news, signals, log, observer: None, shimmed: self })
    }
}

impl Begun {
    /// For a shim with no parent.
    #[must_use]
    pub fn observed_by(self, observer: Option<Observer>) -> Self {
        Self { observer, ..self }
    }

    /// Stands between the client and the server, until either is done. Returns how the server's last process ended.
    /// With a `parent`, the supervisor must be [its own](Parent::supervisor).
    pub async fn run(
        self,
        supervisor: &Supervisor,
        id: &str,
        configs: AgentConfigs,
        parent: Option<Parent>,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> ExitStatus {
        let Self {
            shimmed: Shimmed { name, server, reaper, secrets, passing_variables, is_named_by_hook, .. },
            first,
            mut file_news,
            signals,
            log,
            observer,
        } = self;
        let (cache, is_lazy) = (supervisor.0.options.cache_dir.as_deref(), first.is_none());
        let memory_file = cache.map(|cache| MemoryFile::of(cache, &server, &passing_variables));
        let about = About::new(&name, &server, &passing_variables, is_lazy);
        let ((disk, mut memory), hash) =
            tokio::join!(Disk::open(memory_file, about, log), first_hash(&mut file_news));
        if let Some(program) = hash {
            memory.begin_run(Run { hour: Timestamp::now().as_second().unsigned_abs() / 3600, program });
        }
        memory.set_named_by_hook(is_named_by_hook);
        let against_lazy = memory.age().err().filter(|_| is_lazy);

        let shared_shim =
            Arc::new(SharedShim::new(id, &name, server, secrets, memory, configs, &supervisor.0));
        if let Some(why) = against_lazy {
            disk.log(Source::Mcpmend, &format!("It is lazy, but is started now, as {why}."));
        } else if is_lazy {
            shared_shim.put_off_start();
        }
        shared_shim.observe(observer);
        let _ = supervisor.0.shim.set(shared_shim.clone());
        let talk = parent.map(|parent| parent.talk(supervisor, &shared_shim));
        hash.into_iter().for_each(|hash| shared_shim.feed(supervisor, Input::Files(hash)));
        let client = Ends::new(input, output);
        let mut relay =
            Relay::new(supervisor.clone(), shared_shim.clone(), reaper, first, disk, file_news, client);
        if against_lazy.is_some() {
            relay.start();
        }
        let status = relay.run(signals).await;
        shared_shim.detach();
        if let Some(talk) = talk {
            let _ = timeout(LAST_WORDS, talk).await;
        }
        status
    }
}

async fn first_hash(file_news: &mut mpsc::UnboundedReceiver<FileNews>) -> Option<u64> {
    let Ok(Some(FileNews::Hash(hash))) = timeout(disk::PATIENCE, file_news.recv()).await else { return None };
    Some(hash)
}
