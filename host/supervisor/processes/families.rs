//! Which processes belong to which of a CLI's servers, and ending those that a repair leaves behind.
//!
//! The CLI starts a stdio server in its own process group, with a socket for stdin. Bash calls and hooks get
//! groups of their own, and are never looked into. For a reconnect the CLI ends only the process that it started.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::activity::doing;
use crate::claude::config::Launch;
use crate::os::procfs::Process;
use crate::os::signals::{SIGKILL, SIGTERM};
use crate::pane::Running;
use crate::policy::types::ProcessActivity;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(30);

/// The CLI may take some seconds to end a process that it has given up on.
const LINGER: Duration = Duration::from_secs(6);

/// In milliseconds. A process's age is rounded up by less than this.
const AGE_ERROR: u64 = 30;

/// A process that the CLI started, and all that came from it.
struct Family {
    root: Process,
    stdin: String,
    /// The servers that it may be. None fits a launcher that has replaced itself, or a language server.
    names: Vec<String>,
    /// Whether it looks like just one of the servers as they are now.
    is_named: bool,
    /// With the root, while that lives.
    members: Vec<Process>,
    /// The members that are the server itself, and no job of the user's. While this is None, all members count as the server.
    own: Option<Vec<Process>>,
    /// Its handshake is known to have ended, so any later process is the user's.
    is_settled: bool,
    /// Until when it is ended, should the CLI end its root.
    doomed: Option<Instant>,
    /// When it was asked to end.
    warned: Option<Instant>,
}

#[derive(Default)]
pub struct Families {
    /// The CLI, or whatever runs it.
    launched: Option<Process>,
    servers: Vec<Launch>,
    families: Vec<Family>,
    /// The servers that the CLI has reported as connected since we last replaced them.
    connected: Vec<String>,
    /// The server whose reconnect is out, and the families from before that.
    replacing: Option<(String, Vec<Process>)>,
}

impl Families {
    pub fn of(pid: u32) -> Self {
        Self { launched: Process::read(pid), ..Self::default() }
    }

    pub fn set_servers(&mut self, servers: Vec<Launch>) {
        if servers != self.servers {
            self.families.iter_mut().for_each(|family| family.is_named = false);
            self.servers = servers;
        }
    }

    /// Brings the families up to date, and returns the folders that the CLI and its launchers are in.
    pub fn look(&mut self) -> Vec<PathBuf> {
        let (mut folders, mut above) =
            (Vec::new(), Vec::from_iter(self.launched.and_then(|cli| cli.again())));
        while let Some(parent) = above.pop() {
            folders.extend(parent.cwd());
            let inherited = parent.inputs().next();
            for child in parent.children().into_iter().filter(|child| child.group == parent.group) {
                // A launcher hands its stdin on to the CLI, or feeds it through a pipe.
                let stdin = child.inputs().next();
                if stdin == inherited || stdin.is_some_and(|stdin| stdin.starts_with("pipe:")) {
                    above.push(child);
                } else if let Some(stdin) = child.inputs().find(|input| input.starts_with("socket:")) {
                    self.meet(child, stdin);
                }
            }
        }
        self.families.retain_mut(Family::refresh);
        // The CLI has started these by itself, perhaps for a call. A launcher may have yet to start the server itself.
        for server in self.connected.clone() {
            self.mark(&server, true, |_| false);
        }
        folders
    }

    /// Call it after a [look](Self::look), when a status first shows the server as connected.
    pub fn connected(&mut self, server: String, was_called: bool) {
        self.mark(&server, was_called, |_| true);
        self.connected
            .retain(|known| *known != server && self.servers.iter().any(|launch| launch.name == *known));
        self.connected.push(server);
    }

    /// Call it after a [look](Self::look). The server has answered this long ago, so a process from before that has had its handshake.
    pub fn answered(&mut self, server: &str, age: u64) {
        if self.connected.iter().any(|known| known == server) {
            self.mark(server, true, |family| family.root.age().is_some_and(|own| own > age + AGE_ERROR));
        }
    }

    /// Notes which processes are the server. Where a call may have started some, only those on its stdin count.
    fn mark(&mut self, server: &str, may_have_been_called: bool, settles: impl Fn(&Family) -> bool) {
        if self.families.iter().all(|family| family.is_settled) {
            return;
        }
        let is_candidate = self.candidates(server);
        for family in self.families.iter_mut().filter(|family| !family.is_settled && is_candidate(family)) {
            let own =
                family.members.iter().filter(|member| !may_have_been_called || member.reads(&family.stdin));
            family.own = Some(own.copied().collect());
            family.is_settled = settles(family);
        }
    }

    fn meet(&mut self, root: Process, stdin: String) {
        if !self.families.iter().any(|family| family.root.is(&root)) {
            let family = Family {
                root,
                stdin,
                names: Vec::new(),
                is_named: false,
                members: vec![root],
                own: None,
                is_settled: false,
                doomed: None,
                warned: None,
            };
            self.families.push(family);
        }
        // A launcher's line may have told more than that of the program which it has become, or less.
        let unnamed = |family: &&mut Family| family.root.is(&root) && !family.is_named;
        if let Some(family) = self.families.iter_mut().find(unnamed) {
            let [line, environment] = root.line_and_environment();
            let names = Launch::of_process(&line, &environment).likeliest(&self.servers);
            family.is_named = names.len() == 1;
            if !names.is_empty() {
                family.names = names.into_iter().map(Into::into).collect();
            }
        }
    }

    /// The families that may be this server's: those that look like it, or else those that look like none.
    fn candidates(&self, server: &str) -> impl Fn(&Family) -> bool + use<> {
        let (server, is_program) =
            (server.to_owned(), self.servers.iter().any(|launch| launch.name == server));
        let is_known = self.families.iter().any(|family| family.names.contains(&server));
        move |family| {
            if is_known { family.names.contains(&server) } else { is_program && family.names.is_empty() }
        }
    }

    /// Those of them that have their root, if any has.
    fn living(&self, server: &str) -> Vec<&Family> {
        let is_candidate = self.candidates(server);
        let (rooted, orphaned): (Vec<_>, _) =
            self.families.iter().filter(|family| is_candidate(family)).partition(|family| family.has_root());
        if rooted.is_empty() { orphaned } else { rooted }
    }

    /// In clock ticks.
    pub fn cpu(&self, server: &str) -> u64 {
        self.living(server).iter().flat_map(|family| &family.members).map(|member| member.cpu).sum()
    }

    /// The process of each server, where it is clear which that is.
    pub fn running(&self) -> Vec<Running> {
        let running = |server: &Launch| {
            let [only] = self.living(&server.name)[..] else { return None };
            let age = only.root.age().filter(|_| only.names.len() < 2)?;
            Some(Running { server: server.name.clone(), pid: only.root.pid, age })
        };
        // A family with no name could be any of the servers that have no family.
        let is_found =
            |server: &&Launch| self.families.iter().any(|family| family.names.contains(&server.name));
        let nameless = self.servers.len() - self.servers.iter().filter(is_found).count();
        self.servers.iter().filter(|server| nameless < 2 || is_found(server)).filter_map(running).collect()
    }

    pub fn members(&self) -> Vec<Process> {
        self.families.iter().flat_map(|family| family.members.iter().copied()).collect()
    }

    /// What a server has done since its [members](Self::members) were `before`.
    pub fn doing(&self, server: &str, before: &[Process]) -> ProcessActivity {
        let doings: Vec<_> = self
            .living(server)
            .iter()
            .map(|family| {
                doing(&family.members, before, |member| {
                    family.is_server(member) && family.reads_stdin(member)
                })
            })
            .collect();
        match doings[..] {
            [] => ProcessActivity::Unknown,
            _ if doings.contains(&ProcessActivity::Busy) => ProcessActivity::Busy,
            _ if doings.contains(&ProcessActivity::Waiting) => ProcessActivity::Waiting,
            _ => ProcessActivity::Stopped,
        }
    }

    /// To doom the wrong family does no harm, as its root lives on. One with no root must be beyond doubt.
    pub fn replacing(&mut self, server: String, newcomer: Option<Launch>) {
        self.replaced(false);
        self.servers.extend(newcomer);
        self.connected.retain(|known| *known != server);
        let is_candidate = self.candidates(&server);
        if self.servers.iter().any(|launch| launch.name == server) {
            self.doom(|family| is_candidate(family) && (family.has_root() || family.names.len() == 1));
            self.replacing = Some((server, self.families.iter().map(|family| family.root).collect()));
        }
    }

    /// Dooms the starts that the reconnect made and abandoned.
    pub fn replaced(&mut self, connected: bool) {
        let Some((server, earlier)) = &self.replacing else { return };
        let (is_candidate, earlier) = (self.candidates(server), earlier.clone());
        let is_attempt =
            |family: &Family| is_candidate(family) && !earlier.iter().any(|root| root.is(&family.root));
        let kept =
            self.families.iter().rfind(|family| connected && is_attempt(family)).map(|family| family.root);
        self.doom(|family| is_attempt(family) && !kept.is_some_and(|root| root.is(&family.root)));
        self.replacing = None;
    }

    pub fn restarting(&mut self) {
        self.doom(|_| true);
    }

    fn doom(&mut self, is_meant: impl Fn(&Family) -> bool) {
        let until = Instant::now() + LINGER;
        self.families
            .iter_mut()
            .filter(|family| is_meant(family))
            .for_each(|family| family.doomed = Some(until));
    }

    /// Whether [`Self::sweep`] has, or may soon have, something to do.
    pub fn is_sweeping(&self) -> bool {
        self.replacing.is_some() || self.families.iter().any(|family| family.doomed.is_some())
    }

    /// Ends the doomed families whose root has ended; all of them, once the CLI is gone.
    pub fn sweep(&mut self, cli_is_gone: bool) {
        self.look();
        let now = Instant::now();
        for family in self.families.iter_mut().filter(|family| family.doomed.is_some()) {
            if cli_is_gone || !family.has_root() {
                family.end(now);
            }
            // What SIGKILL has not ended by now is stuck in the kernel, or not ours to end.
            let is_gone = !family.members.iter().any(|member| family.is_server(member));
            family
                .doomed
                .take_if(|until| is_gone || family.warned.map_or(*until, |at| at + GRACE + LINGER) <= now);
        }
    }
}

impl Family {
    fn has_root(&self) -> bool {
        self.members.iter().any(|member| member.is(&self.root))
    }

    /// What has made a session of its own is a daemon, and may serve others.
    fn is_server(&self, member: &Process) -> bool {
        let is_own = self.own.as_ref().is_none_or(|own| own.iter().any(|own| own.is(member)));
        member.is(&self.root) || (is_own && member.session == self.root.session)
    }

    fn reads_stdin(&self, member: &Process) -> bool {
        member.reads(&self.stdin)
    }

    /// Says whether any of it is left. A daemon that leaves a living server's tree is no longer that server's.
    fn refresh(&mut self) -> bool {
        let alive = || self.members.iter().filter_map(Process::again);
        let is_attached = |member: &Process| member.is(&self.root) || self.reads_stdin(member);
        self.members = match self.root.again() {
            // A hook, caught in the instant before it took a group of its own.
            Some(root) if root.group != self.root.group => Vec::new(),
            Some(_) if self.doomed.is_none() => Process::with_descendants(alive().filter(is_attached)),
            _ => Process::with_descendants(alive()),
        };
        !self.members.is_empty()
    }

    /// A stopped process is not woken to hear SIGTERM, as it would then run the requests that wait for it.
    fn end(&mut self, now: Instant) {
        for member in self.members.iter().filter(|member| self.is_server(member)) {
            match self.warned {
                _ if member.is_stopped() => member.signal(SIGKILL),
                None => member.signal(SIGTERM),
                Some(at) if at + GRACE <= now => member.signal(SIGKILL),
                Some(_) => {}
            }
        }
        self.warned.get_or_insert(now);
    }
}
