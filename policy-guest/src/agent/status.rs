//! When to ask the CLI for its servers' status.

use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use super::cli::{Answer, Report};
use super::server::{Rung, Server, Status};
use super::step::{Request, Step};
use crate::wit::{Action, InputState, Millis, Token};
use crate::{LASTING, SECOND};

/// Between questions about a pending server, once turns are running.
const ROUND: Millis = 15 * SECOND;

/// Between questions while remote servers are connected. The CLI answers from what it knows, and sends them nothing.
const WATCH: Millis = 60 * SECOND;

#[derive(Default, Serialize, Deserialize, Schema)]
pub struct StatusPoll {
    stage: Stage,
    first_answer: Option<Millis>,
}

/// Where the one request is.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Schema)]
enum Stage {
    #[default]
    Never,
    Due(Millis),
    Out(Request),
    Answered(Millis),
}

impl StatusPoll {
    /// For a spawn that another policy has looked after so far.
    pub fn restore(first_answer: Option<Millis>) -> Self {
        Self { stage: Stage::Never, first_answer }
    }

    /// When this spawn first reported its servers.
    pub fn first_answer(&self) -> Option<Millis> {
        self.first_answer
    }

    /// When the last status came, unless a newer one is wanted.
    pub fn last_answer(&self) -> Option<Millis> {
        if let Stage::Answered(at) = self.stage { Some(at) } else { None }
    }

    /// Asks anew as soon as possible. The answer to an earlier request no longer counts.
    pub fn want(&mut self, now: Millis) {
        self.stage = Stage::Due(now);
    }

    pub fn ask_again(&mut self, now: Millis) {
        if let Stage::Never | Stage::Out(_) = self.stage {
            self.want(now);
        }
    }

    pub fn ask(&mut self, step: &mut Step<'_>) {
        let request = step.new_request();
        self.stage = Stage::Out(request);
        step.actions.push(Action::AskStatus(request.token));
    }

    /// If this answers the request that is out: when that was sent, and what it reports.
    pub fn answered(&mut self, token: Token, answer: Answer, now: Millis) -> Option<(Millis, Vec<Report>)> {
        let request = self.request_with(token)?;
        self.stage = Stage::Due(now + ROUND);
        let reports = answer.servers()?;
        self.stage = Stage::Answered(now);
        self.first_answer.get_or_insert(now);
        Some((request.sent, reports))
    }

    pub fn refused(&mut self, token: Token, now: Millis) {
        if self.request_with(token).is_some() {
            self.stage = Stage::Due(now + SECOND);
        }
    }

    fn request_with(&self, token: Token) -> Option<Request> {
        match self.stage {
            Stage::Out(request) if request.token == token => Some(request),
            _ => None,
        }
    }

    pub fn due(&self, servers: &[Server], step: &Step<'_>) -> Option<Millis> {
        match self.stage {
            Stage::Never => None,
            Stage::Due(at) => Some(at),
            Stage::Out(request) => Some(request.overdue_at()),
            Stage::Answered(at) => {
                let usual = servers.iter().any(|server| server.may_drop_out(step)).then_some(at + WATCH);
                servers.iter().filter_map(|server| next_look(server, at, step)).chain(usual).min()
            }
        }
    }
}

/// When this server needs a newer status than the one that came at `last`.
fn next_look(server: &Server, last: Millis, step: &Step<'_>) -> Option<Millis> {
    match server.rung {
        Rung::Starting { since, until, .. } => {
            let pause = match step.agent.input {
                // Overshoot the server's start by about a tenth.
                InputState::Awaited | InputState::Held(_) => {
                    (last.saturating_sub(since) / 10).clamp(5, SECOND)
                }
                InputState::Flowing | InputState::Closed => ROUND,
            };
            Some((last + pause).min(until))
        }
        Rung::Unreached { .. } if server.status == Status::Pending => Some(last + ROUND),
        Rung::Verifying { at, .. } => Some(at),
        // The CLI may have reconnected it by itself during the turn.
        Rung::RestartDue => step.agent.idle_since.filter(|&since| since > last),
        Rung::Resting => Some(server.episode.as_ref()?.repaired? + LASTING),
        _ => None,
    }
}
