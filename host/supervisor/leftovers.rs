//! Ending what the CLI leaves running of a server that the embedder has reported dead.
//!
//! A reconnect ends only the CLI's own child. A frozen server behind a shell or `npx` survives that with its pipes open, so the
//! CLI would wait for its call for ever. Once that server has ended, the CLI fails exactly the calls that it had sent there.

use std::time::{Duration, SystemTime};

use crate::os::signals::{SIGKILL, SIGTERM};
use crate::os::table::Process;

/// From SIGTERM to SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// The process trees of all the CLI's stdio servers before a reconnect. Each begins with the CLI's own child.
#[derive(Default)]
pub(super) struct ServerTrees(Vec<Vec<Process>>);

impl ServerTrees {
    /// Bash calls, hooks and daemons have process groups of their own, and so are left out.
    pub fn of_cli(pid: u32) -> Self {
        let Some(cli) = Process::read(pid) else { return Self::default() };
        let in_group = |all: Vec<Process>| all.into_iter().filter(|process| process.group == cli.group);
        let tree = |child| in_group(Process::with_descendants([child])).collect::<Vec<_>>();
        Self(in_group(cli.children()).map(tree).filter(|tree| !tree.is_empty()).collect())
    }

    /// The tree whose first process has ended is that of the reconnected server. If several have, it is unknown which.
    /// A process that began after `uncalled_until` may be a job that a call has started, which belongs to the user.
    pub fn leftovers(self, uncalled_until: SystemTime) -> Vec<Process> {
        let ended = Vec::from_iter(self.0.into_iter().filter(|tree| tree[0].again().is_none()));
        let Ok([mut tree]) = <[_; 1]>::try_from(ended) else { return Vec::new() };
        tree.retain(|process| process.began_before(uncalled_until));
        tree
    }
}

pub(super) async fn end(leftovers: Vec<Process>) {
    leftovers.iter().for_each(|process| process.signal(SIGTERM));
    tokio::time::sleep(TIME_TO_END).await;
    leftovers.iter().for_each(|process| process.signal(SIGKILL));
}
