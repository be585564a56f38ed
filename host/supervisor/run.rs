//! A session whose CLI the supervisor starts, signals and waits for.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::Child;

use super::relay::{Next, Relay};
use super::{Error, PaneHandle, Supervisor};
use crate::claude::Invocation;
use crate::os::processes::Launcher;
use crate::os::signals::{SIGINT, ended_by, failure, send_signal};
use crate::pane::Stop;

/// How long the stdout of a CLI that has exited is still listened to. A child of its may keep it open.
const LINGER: Duration = Duration::from_millis(100);

/// How a pane's run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The CLI exited. If the client's last turn has failed, this is a failure even after a restart.
    Cli(ExitStatus),
    /// The pane stopped it.
    Stopped(Stop),
}

impl PaneHandle {
    /// Runs the CLI between `input` and `output`, through a restart if need be, until it exits. That is one session:
    /// it [ends](Self::end_session) any before it, and nothing of it reaches the next.
    ///
    /// Its stderr is yours. To end it, call [`Supervisor::stop`]. It is killed, with no time to end its own commands,
    /// if this future is dropped or, on Linux, if your process dies.
    pub async fn run(
        &mut self,
        invocation: Invocation,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        run_spawns(Relay::new(self.lend(), input, output, LINGER), invocation).await
    }
}

async fn run_spawns(
    mut relay: Relay<impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    mut invocation: Invocation,
) -> Result<Exit, Error> {
    loop {
        let (spawn, actual) =
            match (relay.pane().begin(invocation).await, relay.pane().shared_pane().dismissal()) {
                (_, Some(signal)) => return Ok(Exit::Cli(ended_by(signal))),
                (Err(why), None) => return Ok(Exit::Stopped(why)),
                (Ok(begun), None) => begun,
            };
        let mut child = match relay.pane().supervisor().launch(&actual).await {
            Ok(child) => child,
            Err(cause) => return Err(Error::Start { program: actual.program, cwd: actual.cwd, cause }),
        };
        let (stdout, stdin) = child.stdout.take().zip(child.stdin.take()).expect("the launcher pipes both");
        relay.pane().set_pid(child.id());
        relay.attach(spawn, stdout, stdin);
        let status = loop {
            tokio::select! {
                biased;
                signal = relay.next_signal() => send_signal(&mut child, signal),
                status = child.wait() => break status.map_err(Error::Wait)?,
            }
        };
        match (relay.exited().await, relay.pane().shared_pane().dismissal()) {
            // This CLI's own status is of no interest: it was ended with work still to do.
            (Next::Restart(_), Some(signal)) => return Ok(Exit::Cli(ended_by(signal))),
            (Next::Exit { lost_message: true }, Some(signal)) if status.success() => {
                return Ok(Exit::Cli(ended_by(signal)));
            }
            (Next::Restart(next), None) => invocation = next,
            (Next::Abort(why), _) => return Ok(Exit::Stopped(why)),
            // A bare CLI exits with 0 on SIGINT, however its last turn has ended.
            (Next::Exit { .. }, signal)
                if status.success()
                    && signal != Some(SIGINT)
                    && relay.pane().shared_pane().view(|it| it.hides_failure()) =>
            {
                return Ok(Exit::Cli(failure()));
            }
            (Next::Exit { .. }, _) => return Ok(Exit::Cli(status)),
        }
    }
}

impl Supervisor {
    async fn launch(&self, cli: &Invocation) -> io::Result<Child> {
        match self.0.launcher.get_or_init(|| Launcher::start(self.0.runtime.clone())) {
            Ok(launcher) => launcher.launch(cli.command()).await,
            Err(error) => Err(error.kind().into()),
        }
    }
}
