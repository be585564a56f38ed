//! Ending what the CLI leaves running of a server that the embedder has reported dead.
//!
//! A reconnect ends only the CLI's own child. A frozen server behind a shell or `npx` survives that with its pipes open, so the
//! CLI would wait for its call for ever. Once that server has ended, the CLI fails exactly the calls that it had sent there.

use std::time::{Duration, SystemTime};

use crate::os::signals::{SIGKILL, SIGTERM};
use crate::os::table::Process;

/// From SIGTERM to SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// The process trees of all the CLI's stdio servers before a reconnect. Each begins with the CLI's own child, and has only the
/// processes that share a pipe with that, as no other can keep a call open.
#[derive(Default)]
pub(super) struct ServerTrees(Vec<Vec<Process>>);

impl ServerTrees {
    /// Bash calls, hooks and daemons have process groups of their own, and so are left out. With fewer trees than connected
    /// `servers`, the dead server may have none. A tree that then ends would be another server's, so none is kept.
    pub fn of_cli(pid: u32, servers: usize) -> Self {
        let Some(cli) = Process::read(pid) else { return Self::default() };
        let in_group = |all: Vec<Process>| all.into_iter().filter(|process| process.group == cli.group);
        let tree = |child: Process| {
            let (pipes, all) = (child.pipes(), in_group(Process::with_descendants([child])));
            Vec::from_iter(all.filter(|process| process.is(&child) || process.holds(&pipes).unwrap_or(true)))
        };
        let trees = Vec::from_iter(in_group(cli.children()).map(tree).filter(|tree| !tree.is_empty()));
        if trees.len() < servers { Self::default() } else { Self(trees) }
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

#[cfg(all(test, target_os = "linux", not(feature = "portable-processes")))]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_what_holds_the_pipes_is_left_over_and_only_if_every_server_has_a_tree() {
        // The outer shell plays the CLI. Its one server has a helper on its pipes, and a job that is not on them.
        let server =
            "sleep 600 & echo $!; (exec 3>&1 >/dev/null; echo job >&3; exec sleep 600 3>&-) & echo $!; wait";
        let mut cli = Command::new("sh");
        cli.args(["-c", r#"sh -c "$0" </dev/zero; exit"#, server]).stdout(Stdio::piped());
        let mut cli = cli.stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(cli.stdout.take().unwrap()).lines().take(3);
        let pids = Vec::<u32>::from_iter(lines.filter_map(|line| line.unwrap().parse().ok()));
        let [helper, job] = [0, 1].map(|index| Process::read(pids[index]).unwrap());
        while job.details().line.first().is_none_or(|program| program != "sleep") {
            std::thread::yield_now();
        }

        let trees = [1, 2].map(|servers| ServerTrees::of_cli(cli.id(), servers));
        helper.parent().unwrap().signal(SIGKILL);
        cli.wait().unwrap();
        let later = SystemTime::now() + Duration::from_secs(60);
        let left = trees.map(|trees| {
            Vec::from_iter(trees.leftovers(later).iter().filter_map(Process::again).map(|it| it.pid))
        });
        [helper, job].iter().for_each(|process| process.signal(SIGKILL));
        assert_eq!(left, [vec![helper.pid], vec![]]);
    }
}
