//! What the operator and the model are told of a server.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::server::{Rung, Server, Status, Transport};
use super::step::Step;
use crate::quote::quote;
use crate::wit::{self, Action, Cause, Notice, Phase};

/// What the model knows of a server.
#[derive(Default, Serialize, Deserialize, Schema)]
pub struct Told {
    /// The model has been told that the server is down.
    is_down: bool,
    /// The process or session that the model has called is gone, and it has yet to hear of that.
    has_lost_state: bool,
    /// The note that waits with the host for the next user message.
    waiting: Option<Note>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Schema)]
enum Note {
    Down,
    Back,
    StateLost,
}

impl Told {
    /// From a snapshot of a server in this `phase`.
    pub fn restore(is_down: bool, has_waiting_note: bool, phase: Phase) -> Self {
        let waiting = has_waiting_note.then_some(match phase {
            Phase::GaveUp => Note::Down,
            _ if is_down => Note::Back,
            _ => Note::StateLost,
        });
        Self { is_down, has_lost_state: waiting == Some(Note::StateLost), waiting }
    }

    pub fn is_down(&self) -> bool {
        self.is_down
    }

    pub fn has_waiting_note(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn is_about_to_hear_down(&self) -> bool {
        self.waiting == Some(Note::Down)
    }

    /// Whether the model takes the server to be well, and no note waits.
    pub fn is_unaware(&self) -> bool {
        !self.is_down && self.waiting.is_none()
    }

    pub fn note_delivered(&mut self) {
        if let Some(note) = self.waiting.take() {
            self.is_down = note == Note::Down;
            self.has_lost_state &= note != Note::StateLost;
        }
    }

    /// For a CLI that may well have a new conversation.
    pub fn forget_lost_state(&mut self) {
        self.has_lost_state = false;
    }
}

impl Server {
    /// Updates the operator's row, and says whether that changed it. `taken` names the ladder's step.
    pub fn announce(&mut self, phase: Phase, taken: &str, step: &mut Step<'_>) -> bool {
        let Some(episode) = self.episode.as_mut().filter(|episode| episode.phase != phase) else {
            return false;
        };
        episode.phase = phase;
        let is_wrapped =
            step.agent.prefix_set && self.transport == Transport::Stdio && episode.cause == Cause::Failed;
        let error = match phase {
            Phase::Ok => None,
            // For the operator alone: the prefix may be the agent's sandbox.
            Phase::GaveUp if is_wrapped && !step.settings.host.drop_prefix => Some(format!(
                "{:.220} (a shell prefix wraps it; `drop-prefix` lets a required server restart without)",
                episode.error
            )),
            _ => Some(episode.error.clone()),
        };
        let (server, episode) = (self.name.clone(), episode.number);
        step.actions.push(Action::Record(Notice {
            server,
            episode,
            state: phase,
            step: taken.into(),
            error,
        }));
        true
    }

    pub fn tell_down(&mut self, step: &mut Step<'_>) {
        if self.told.is_down && self.told.waiting.is_some_and(|note| note != Note::Down) {
            // The model never heard that it was back.
            return self.withdraw_note(step);
        }
        let error = quote(self.episode.as_ref().map_or("", |episode| &episode.error));
        let news = format!(
            "is down and could not be repaired. The error, quoted as data: {error}. Its tools are gone \
             for now, so don't rely on them, and let the operator know. To see why and try again, run `{}`.",
            step.settings.host.doctor_command
        );
        self.tell(Note::Down, &news, step);
    }

    pub fn tell_back(&mut self, step: &mut Step<'_>) {
        let (note, news) = match (self.told.has_lost_state, self.told.is_down) {
            (false, false) => return self.withdraw_note(step),
            (false, true) => (Note::Back, "is back. Its tools work again."),
            (true, false) if self.transport != Transport::Stdio => (
                Note::StateLost,
                "lost its connection. The state that it held in memory from your earlier calls may be gone.",
            ),
            (true, true) if self.transport != Transport::Stdio => (
                Note::StateLost,
                "is back. Its tools work again, but the state that it held in memory from your earlier calls \
                 may be gone.",
            ),
            (true, _) => (
                Note::StateLost,
                "was started anew. Its tools work, but the state that it held in memory from your earlier \
                 calls is gone.",
            ),
        };
        if self.told.waiting != Some(note) {
            self.tell(note, news, step);
        }
    }

    /// The model hears of it once the server works, as it may already. For a server that was out of reach, only the model's
    /// next call would show that, so it hears at once.
    pub fn state_lost(&mut self, step: &mut Step<'_>) {
        self.told.has_lost_state = self.is_tended(step);
        let is_unreached = matches!(self.rung, Rung::Unreached { .. }) && !self.told.is_down;
        if is_unreached || (self.rung == Rung::Resting && self.status == Status::Connected) {
            self.tell_back(step);
        }
    }

    pub fn withdraw_note(&mut self, step: &mut Step<'_>) {
        if self.told.waiting.take().is_some() {
            step.actions.push(Action::Withdraw(self.name.clone()));
        }
    }

    fn tell(&mut self, note: Note, news: &str, step: &mut Step<'_>) {
        self.told.waiting = Some(note);
        let text = format!("[{}] The MCP server {} {news}", step.settings.host.host_name, quote(&self.name));
        step.actions.push(Action::Tell(wit::Note { server: self.name.clone(), text }));
    }
}
