//! What a server's processes do while it is silent.

use std::time::Duration;

use tokio::time::Instant;

use crate::os::procfs::Process;
use crate::policy::types::ProcessActivity;

/// A job may compute in bursts. So a silent server counts as busy for this long after it has used this many ticks.
const MEMORY: Duration = Duration::from_secs(45);
const SOME_CPU: u64 = 3;

/// What the `members` of a server's tree have done since they were as `before`. A stopped server is stopped even if its
/// browser ticks on, and a stopped helper says nothing about its server.
pub fn doing(
    members: &[Process],
    before: &[Process],
    is_server: impl Fn(&Process) -> bool,
) -> ProcessActivity {
    let earlier = |member: &Process| before.iter().find(|earlier| earlier.is(member));
    let works = |member: &Process| {
        member.is_running()
            || earlier(member).is_none_or(|earlier| earlier.cpu != member.cpu || earlier.is_running())
    };
    let stayed_stopped =
        |member: &Process| member.is_stopped() && earlier(member).is_some_and(Process::is_stopped);
    let (servers, helpers): (Vec<_>, Vec<_>) = members.iter().partition(|member| is_server(member));
    if servers.iter().any(works) {
        ProcessActivity::Busy
    } else if servers.iter().any(stayed_stopped) {
        ProcessActivity::Stopped
    } else if helpers.iter().any(works) {
        ProcessActivity::Busy
    } else {
        ProcessActivity::Waiting
    }
}

/// The CPU time of silent servers at their recent examinations, oldest first.
#[derive(Default)]
pub struct Samples(Vec<(Instant, String, u64)>);

impl Samples {
    /// Adds one, and says what the server is doing in the light of those before.
    pub fn weigh(&mut self, server: &str, doing: ProcessActivity, cpu: u64) -> ProcessActivity {
        self.0.retain(|(at, ..)| at.elapsed() < MEMORY);
        let earlier = self.0.iter().find(|(_, name, _)| name == server);
        let has_worked = earlier.is_some_and(|(.., earlier)| cpu >= earlier + SOME_CPU);
        self.0.push((Instant::now(), server.into(), cpu));
        if doing == ProcessActivity::Waiting && has_worked { ProcessActivity::Busy } else { doing }
    }
}
