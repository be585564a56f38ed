//! A supervisor for one pane, whose trouble the operator hears of on stderr, through `notify` and over the socket.

use std::time::Duration;

use mcpmend::PolicyChange;
use mcpmend::internal::supervisor::control;
use mcpmend::{Event, Notice, Phase, Supervisor};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::listener::Listener;
use super::log::say_aside;
use super::pager::{Pager, Program};
use super::{Config, say};

/// How long the exit waits for the operator to be told what is left: on stderr, and in a page.
const LAST_STDERR: Duration = Duration::from_millis(500);
const LAST_PAGE: Duration = Duration::from_secs(3);

pub struct Operator {
    pub supervisor: Supervisor,
    speakers: JoinSet<()>,
    pager: Option<JoinHandle<()>>,
    closing: watch::Sender<bool>,
}

impl Operator {
    /// The pane's id is this process's.
    pub fn pane_id() -> String {
        std::process::id().to_string()
    }

    /// `agent` is the process that stands for this run of the agent.
    pub fn attend(config: &Config, agent: u32) -> Self {
        let supervisor = Supervisor::new(config.options.clone());
        let folder = control::default_folder();
        if let Err(error) = supervisor.serve(&folder) {
            say(&format!(
                "`mcpmend status` won't see this agent, as {} can't be used: {error}",
                folder.display()
            ));
        }

        let closing = watch::Sender::new(false);
        let speakers = JoinSet::from_iter([report(Listener::new(supervisor.events(), &closing))]);
        let pager = config.notify.clone().map(Program::new).map(|program| {
            let checked = program.clone();
            supervisor.also_check(move || checked.problem());
            let pager = Pager::new(program, config.notify_after, agent);
            tokio::spawn(pager.run(supervisor.clone(), Listener::new(supervisor.pages(), &closing)))
        });
        let cwd = std::env::current_dir().unwrap_or_default();
        tokio::spawn(supervisor.clone().page_if_refused(Self::pane_id(), cwd));
        Self { supervisor, speakers, pager, closing }
    }

    /// A short run can end before the ladder does, and would leave no word of the tools that it lacked.
    fn unfinished(&self) -> Vec<String> {
        let servers = self.supervisor.snapshot(&Self::pane_id()).into_iter().flat_map(|pane| pane.servers);
        let healing = servers.filter(|server| matches!(server.phase, Phase::Healing | Phase::Restarting));
        healing
            .map(|server| {
                format!(
                    "the MCP server \"{}\" was still down at the end: {}",
                    server.name,
                    server.last_error.unwrap_or_default()
                )
            })
            .collect()
    }

    pub async fn close(mut self) {
        for line in self.unfinished() {
            self.speakers.spawn(say_aside(line));
        }
        // This ends the open episodes, which the pager is to hear of.
        let _ = spawn_blocking(move || self.supervisor.close()).await;
        self.closing.send_replace(true);
        let _ = timeout(LAST_STDERR, self.speakers.join_all()).await;
        if let Some(pager) = self.pager {
            let _ = timeout(LAST_PAGE, pager).await;
        }
    }
}

/// SDK clients ignore frames that they don't know, so what matters most also goes to stderr.
async fn report(mut listener: Listener<Event>) {
    while let Some(event) = listener.next().await {
        let line = match event {
            Event::Notice { notice, .. } if (notice.episode, &*notice.step) == (0, "policy") => {
                notice.error.unwrap_or_default()
            }
            Event::Notice { notice: Notice { state: Phase::GaveUp, server, episode, error, .. }, .. } => {
                let error = error.unwrap_or_default();
                match episode {
                    0 => format!("not loaded: \"{server}\": {error}"),
                    _ => format!("the MCP server \"{server}\" is down: {error}"),
                }
            }
            Event::Policy(
                PolicyChange::Refused { reason } | PolicyChange::SettingsRefused { reason, .. },
            ) => reason,
            Event::Policy(PolicyChange::FellBack { failed, reason, now, .. }) => {
                format!("the policy {failed} failed ({reason}); {now} has taken over")
            }
            _ => continue,
        };
        say_aside(line).await;
    }
}
