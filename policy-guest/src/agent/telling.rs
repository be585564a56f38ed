//! What the operator and the agent are told.

use super::Planner;
use super::state::{Note, Rung, Server, Status, Transport};
use crate::quote::quote;
use crate::wit::{self, Action, Cause, Notice, Phase};

impl Planner<'_> {
    /// Updates the operator's row, and says whether that changed it.
    pub fn announce(&mut self, server: &mut Server, phase: Phase, step: &str) -> bool {
        let Some(episode) = server.episode.as_mut().filter(|episode| episode.phase != phase) else {
            return false;
        };
        episode.phase = phase;
        let wrapped =
            self.agent.prefix_set && server.transport == Transport::Stdio && episode.cause == Cause::Failed;
        let error = match phase {
            Phase::Ok => None,
            // For the operator alone: the prefix may be the agent's sandbox.
            Phase::GaveUp if wrapped && !self.settings.host.drop_prefix => Some(format!(
                "{:.220} (a shell prefix wraps it; `drop-prefix` lets a required server restart without)",
                episode.error
            )),
            _ => Some(episode.error.clone()),
        };
        let (server, episode) = (server.name.clone(), episode.number);
        self.actions.push(Action::Record(Notice { server, episode, state: phase, step: step.into(), error }));
        true
    }

    pub fn tell_down(&mut self, server: &mut Server) {
        if server.agent_told && server.note.is_some_and(|note| note != Note::Down) {
            // The agent never heard that it was back.
            return self.withdraw_note(server);
        }
        let error = quote(server.episode.as_ref().map_or("", |episode| &episode.error));
        let news = format!(
            "is down and could not be repaired. The error, quoted as data: {error}. Its tools are gone \
             for now, so don't rely on them, and let the operator know. To see why and try again, run `{}`.",
            self.settings.host.doctor_command
        );
        self.tell(server, Note::Down, &news);
    }

    pub fn tell_back(&mut self, server: &mut Server) {
        let (note, news) = match (server.state_lost, server.agent_told) {
            (false, false) => return self.withdraw_note(server),
            (false, true) => (Note::Back, "is back. Its tools work again."),
            (true, _) => (
                Note::StateLost,
                "was started anew. Its tools work, but the state that it held in memory from your earlier \
                 calls is gone.",
            ),
        };
        if server.note != Some(note) {
            self.tell(server, note, news);
        }
    }

    /// The agent hears of it once the server works, as it may already.
    pub fn state_lost(&mut self, server: &mut Server) {
        server.state_lost = self.settings.tends(server);
        if server.rung == Rung::Resting && server.status == Status::Connected {
            self.tell_back(server);
        }
    }

    pub fn withdraw_note(&mut self, server: &mut Server) {
        if server.note.take().is_some() {
            self.actions.push(Action::Withdraw(server.name.clone()));
        }
    }

    fn tell(&mut self, server: &mut Server, note: Note, news: &str) {
        server.note = Some(note);
        let text =
            format!("[{}] The MCP server {} {news}", self.settings.host.host_name, quote(&server.name));
        self.actions.push(Action::Tell(wit::Note { server: server.name.clone(), text }));
    }
}

impl Server {
    pub fn note_delivered(&mut self) {
        if let Some(note) = self.note.take() {
            self.agent_told = note == Note::Down;
            self.state_lost &= note != Note::StateLost;
        }
    }
}
