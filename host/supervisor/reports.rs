//! What a supervisor does about a pane's reports: events, logs, journals, and reading files for it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::diagnosis::inquire;
use super::history_writer::Inquiry;
use super::shared_pane::SharedPane;
use super::{Event, PolicyChange, Supervisor, blocking, leftovers};
use crate::history::Place;
use crate::observed::Observation;
use crate::pane::{Input, Report};
use crate::policy::Fallback;
use crate::policy::types::Note;
use crate::runner::News;
use crate::status::Notice;

/// Call it with no lock held.
pub(super) fn deal_with(report: Report, shared_pane: &Arc<SharedPane>, supervisor: &Supervisor) {
    let (pane, shared) = (shared_pane.id().to_owned(), &supervisor.0);
    match report {
        Report::Notice(notice) => {
            supervisor.give_notice(pane, &notice, shared_pane.place(Some(&notice.server)), || {
                inquire(shared_pane, &notice)
            })
        }
        Report::Page(server) => shared.history_writer.page(pane, &server),
        Report::CallFailed(server) => shared.history_writer.call_failed(pane, server),
        Report::Conversation(id) => shared.history_writer.conversation_began(pane, id),
        Report::CallOutlivedReconnect { server, uncalled_until } => {
            let trees = shared_pane.take_server_trees(&server);
            shared.runtime.spawn(async move {
                leftovers::end(blocking(move || trees.leftovers(uncalled_until)).await).await;
            });
        }
        Report::Note(Note { server, text }) => supervisor.publish(Event::Note { pane, server, text }),
        Report::Hold(Some(hold)) => supervisor.publish(Event::Held { pane, hold }),
        Report::Hold(None) => supervisor.publish(Event::Released { pane }),
        Report::Observed { spawn, servers } => {
            let at_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
            let observation = Observation { servers, at_ms };
            if shared.observed.lock().record(&pane, spawn, observation.clone()) {
                shared.history_writer.observed(&pane, &observation.servers);
                supervisor.publish(Event::Observed { pane, observation });
            }
        }
        Report::Gone(spawn) => {
            shared_pane.exits.notify_waiters();
            if shared.observed.lock().forget_owned(&pane, spawn) {
                supervisor.publish(Event::Forgotten { pane });
            }
        }
        Report::Missing(names) => {
            shared_pane.load_ended(&names);
            supervisor.publish(Event::Missing { pane, names });
        }
        Report::ReadConfigs(query) => {
            let reading = shared_pane.read_configs(query);
            let (shared_pane, supervisor, began) =
                (shared_pane.clone(), supervisor.clone(), shared_pane.began());
            shared.runtime.spawn(async move {
                let mut configs = reading.await;
                let prefix = supervisor.0.options.shim_prefix.clone();
                configs.lacks_own_prefix = blocking(|| prefix.is_some_and(|program| !program.exists())).await;
                // Another spawn may have begun meanwhile.
                if shared_pane.began() == began {
                    shared_pane.send(&supervisor, Input::Configs(configs.into()));
                }
            });
        }
        Report::Order(shim, order) => shared_pane.order_shims(Some(shim), &order),
        Report::Policy(news) => {
            supervisor.hear_of_policy(pane, shared_pane.journal(), || shared_pane.place(None), news)
        }
    }
}

impl Supervisor {
    pub(super) fn give_notice(
        &self,
        pane: String,
        notice: &Notice,
        place: Place,
        inquire: impl FnOnce() -> Option<Inquiry>,
    ) {
        let Notice { server, episode, state, step, error, .. } = notice;
        tracing::info!(pane, cwd = place.cwd, server, episode, %state, step, error, "notice");
        self.0.history_writer.noticed(pane.clone(), notice.clone(), place, inquire);
        self.publish(Event::Notice { pane, notice: notice.clone() });
    }

    pub(super) fn hear_of_policy(
        &self,
        pane: String,
        journal: Option<&PathBuf>,
        place: impl FnOnce() -> Place,
        news: News,
    ) {
        match news {
            News::Step(step) => {
                if let (Some(journals), Some(path)) = (&self.0.journals, journal) {
                    journals.write(pane, path.clone(), step);
                }
            }
            News::Failed(failure) => {
                let (policy, fault) = *failure;
                tracing::warn!(pane, policy = policy.to_string(), fault = fault.to_string(), "a step failed");
            }
            News::Logged(lines) => {
                lines
                    .iter()
                    .for_each(|line| tracing::debug!(pane, line = line.to_string(), "the policy logs"));
            }
            News::BadSetting(reason) => {
                self.publish(Event::Policy(PolicyChange::SettingsRefused { pane: Some(pane), reason }));
            }
            News::FellBack(fallback) => {
                self.0.history_writer.policy_failed(pane.clone(), place(), fallback.to_string());
                let Fallback { failed, fault, now, is_everywhere } = *fallback;
                let reason = fault.to_string();
                if !is_everywhere {
                    return self.publish(Event::Policy(PolicyChange::FellBack { pane, failed, reason, now }));
                }
                self.publish(Event::Policy(PolicyChange::Demoted { failed, reason, now }));
                let this = self.clone();
                self.0.runtime.spawn_blocking(move || this.spread_policy());
            }
        }
    }
}
