//! A shim's end of the connection to the pane of its agent.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{SharedShim, Shimmed};
use crate::attach::{Hello, Order, Welcome};
use crate::claude::config::Start;
use crate::os::sockets::Stream;
use crate::os::table::Process;
use crate::policy::{BUILTIN, limits};
use crate::settings::Settings;
use crate::supervisor::attached::write_line;
use crate::supervisor::control::Operation;
use crate::supervisor::handle::{PANE_VARIABLE, PROCESS_VARIABLE, SOCKET_VARIABLE};
use crate::supervisor::{Options, Supervisor};

/// How long the server's start waits for the pane's answer.
const PATIENCE: Duration = Duration::from_secs(3);

/// With this many updates waiting for a pane that does not read, further ones are dropped.
const MOST_UPDATES: usize = 256;

/// A pane that has taken this shim on.
pub struct Parent {
    pane: String,
    welcome: Welcome,
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl Parent {
    /// None unless this process is a server of a CLI that has a pane, and that pane can tell which server it is.
    pub async fn find(shimmed: &Shimmed) -> Option<Self> {
        let (socket, pane) = (std::env::var_os(SOCKET_VARIABLE)?, std::env::var(PANE_VARIABLE).ok()?);
        let Shimmed { name, server, .. } = Some(shimmed).filter(|_| is_server_of_pane())?;
        let command = [server.program.as_os_str()].into_iter().chain(server.args.iter().map(|it| &**it));
        let env = server.env().iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
        let start = Start::new(command.map(|word| word.to_string_lossy()), env);
        let greet = async {
            let (reader, mut writer) = Stream::connect(socket).await?.into_split();
            write_line(
                &mut writer,
                &Operation::Attach(Hello { pane: pane.clone(), name: name.clone(), start }),
            )
            .await?;
            let mut reader = BufReader::new(reader);
            // The socket's sign of life comes first.
            reader.read_u8().await?;
            io::Result::Ok(Self { pane, welcome: read_line(&mut reader).await?, reader, writer })
        };
        timeout(PATIENCE, greet).await.ok()?.ok()
    }

    /// The server's name in the agent's config.
    pub fn name(&self) -> &str {
        &self.welcome.name
    }

    /// The pane's id.
    pub fn pane(&self) -> &str {
        &self.pane
    }

    /// The pane's settings.
    pub fn settings(&self) -> &Settings {
        &self.welcome.settings
    }

    /// The supervisor for this shim. It keeps no history, and has no policy until the pane sends its own.
    pub fn supervisor(&self, own_cache_dir: Option<PathBuf>) -> Supervisor {
        let Welcome { settings, cache_dir, journal_dir, .. } = &self.welcome;
        Supervisor::without_policy(Options {
            settings: settings.clone(),
            cache_dir: cache_dir.clone().or(own_cache_dir),
            journal_dir: journal_dir.clone(),
            event_backlog: 1,
            ..Options::standalone()
        })
    }

    /// Carries out the pane's orders, and sends it the shim's updates. The task ends once the shim has detached.
    pub(super) fn talk(self, supervisor: &Supervisor, shim: &Arc<SharedShim>) -> JoinHandle<()> {
        let (Self { welcome, reader, mut writer, .. }, (sender, mut updates)) =
            (self, mpsc::channel(MOST_UPDATES));
        shim.attach(sender, welcome.has_lost_state);
        let (supervisor, shim) = (supervisor.clone(), shim.clone());
        tokio::spawn(async move {
            let _ = obey(reader, &supervisor, &shim).await;
            if supervisor.policy().is_none() {
                supervisor.take_policy(BUILTIN.into()).await;
            }
        });
        tokio::spawn(async move {
            while let Some(update) = updates.recv().await
                && write_line(&mut writer, &update).await.is_ok()
            {}
        })
    }
}

async fn obey(
    mut reader: BufReader<OwnedReadHalf>,
    supervisor: &Supervisor,
    shim: &SharedShim,
) -> io::Result<()> {
    loop {
        match read_line(&mut reader).await? {
            Order::Policy(0) => supervisor.take_policy(BUILTIN.into()).await,
            Order::Policy(length) => {
                let mut bytes = vec![0; length.min(limits::FILE_BYTES)];
                reader.read_exact(&mut bytes).await?;
                supervisor.take_policy(bytes).await;
            }
            order => shim.obey(supervisor, order),
        }
    }
}

async fn read_line<T: serde::de::DeserializeOwned>(reader: &mut BufReader<OwnedReadHalf>) -> io::Result<T> {
    let mut line = String::new();
    reader.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

/// A CLI keeps its servers in its own process group. The agents that its Bash calls start inherit the pane's variables
/// too, but are in other groups.
fn is_server_of_pane() -> bool {
    let supervisor = std::env::var(PROCESS_VARIABLE).ok().and_then(|pid| pid.parse::<u32>().ok());
    let own = supervisor.and_then(|_| Process::read(std::process::id()));
    let mut group = std::iter::successors(own, Process::parent)
        .take_while(|it| Some(it.group) == own.map(|own| own.group));
    group.any(|member| member.parent().map(|parent| parent.pid) == supervisor)
}
