//! What the client writes: it is passed on, held, or answered in the server's place.

use std::borrow::Cow;

use super::{LONGEST_LINE, Link};
use crate::lines::Piece;
use crate::mcp::{self, CANCELLED, Kind, Message, Request, is_same_id, write};
use crate::policy::Evidence;
use crate::policy::types::{Event, Millis};
use crate::shim::common::Common;
use crate::shim::held::{HOLD, Waiting};
use crate::shim::memory::Probes;
use crate::shim::process::{Errand, Stage};

/// A server that has said nothing for this long may have frozen.
const QUIET: Millis = 1000;

/// How long the first call waits for a policy that is being compiled. After that call it is too late for a first probe.
const COMPILATION: u64 = 3000;

/// A request that has just come.
pub struct Arrival {
    request: Request,
    /// It is a call, and the policy should hear of it first.
    pub is_demand: bool,
}

impl Link {
    /// Deals with the client's lines up to its next request.
    pub fn next_request(&mut self, bytes: &mut &[u8], common: &mut Common) -> Option<Arrival> {
        loop {
            let is_plain = !self.is_supervised();
            let streams = self.streams();
            let unread = match self.client_lines.next(bytes, |line| streams || line.len() > LONGEST_LINE)? {
                Piece::Line(line) if !streams && is_plain && is_response(&line) => {
                    self.client_line(line, common).ok();
                    continue;
                }
                Piece::Line(line) if !is_plain => match self.client_line(line, common) {
                    Ok(Some(request)) => return Some(self.arrival(request, common.clock.now())),
                    Ok(None) => continue,
                    Err(line) => line,
                },
                Piece::Line(line) | Piece::Head(line) => line,
                Piece::Rest(rest) => rest.into(),
            };
            // It may hold calls, which could be neither followed nor spared.
            self.is_blind = true;
            self.step_aside();
            self.pass_held(common);
            common.out.write_to_server(unread);
        }
    }

    /// Gives back a line that it can't read.
    fn client_line<'a>(
        &mut self,
        line: Cow<'a, [u8]>,
        common: &mut Common,
    ) -> Result<Option<Request>, Cow<'a, [u8]>> {
        let text = String::from_utf8_lossy(&line);
        match Message::parse(&text) {
            None if text.trim().is_empty() => {}
            None => return Err(line),
            Some(Message { id: Some(id), method: Some(method), .. }) => {
                let kind = Kind::of(&method);
                return Ok(Some(Request { id, kind, line: line.into() }));
            }
            // A process may ask before it is up, and wait for the answer.
            Some(Message { id: Some(id), .. }) => {
                if let Some(own) = self.questions.answered(&id) {
                    let renamed = (own != id).then(|| mcp::with_value(&text, &["id"], &own)).flatten();
                    common.out.write_to_server(renamed.map_or(line, |line| line.into_bytes().into()));
                }
                return Ok(None);
            }
            Some(message) if message.method.as_deref() == Some(CANCELLED) => {
                let id = message.cancelled();
                if self.held.remove(|request| is_same_id(&request.id, &id)).is_some() {
                    return Ok(None);
                }
                self.session.stop_listening(&id);
                if self.settle(&id, common.clock.now()).is_some() {
                    self.process.cancelled(common.clock.now());
                }
            }
            Some(_) => self.session.went_on(),
        }
        if self.process.is_listening() {
            common.out.write_to_server(line);
            self.come_up(common);
        }
        Ok(None)
    }

    fn arrival(&self, request: Request, now: Millis) -> Arrival {
        let may_be_frozen = self.first_probe() == Some("")
            && (now >= self.process.heard_at + QUIET || self.process.open_probes().next().is_some());
        let is_in_doubt = match self.process.stage {
            Stage::Up => self.idle_since().is_some() && (may_be_frozen || !self.has_had_call),
            Stage::Opening => false,
            _ => true,
        };
        Arrival { is_demand: request.kind.is_call() && is_in_doubt, request }
    }

    pub fn admit(&mut self, Arrival { request, is_demand }: Arrival, common: &mut Common) {
        if request.kind == Kind::Initialize {
            // The client has stopped waiting for that.
            self.held.remove(|request| request.kind == Kind::Discover);
            self.process.write_off(Kind::Discover);
        }
        let arrived = common.clock.real();
        let is_last_chance =
            is_demand && self.process.stage == Stage::Up && self.memory.probes == Probes::Untried;
        if is_last_chance
            && !self.has_had_call
            && common.decider.policy().is_none()
            && self.compiler_due.is_none()
        {
            (self.policy_holds, self.compiler_due) = (true, Some(arrived + COMPILATION));
            common.decider.queue(Evidence::Message);
        }
        if self.held.is_empty() && !self.policy_holds && self.process.takes(&request) {
            self.send(request, arrived, common);
        } else {
            // A policy that has heard no demand must still have its say, before anything is failed.
            if !self.process.is_listening() && (!is_demand || common.decider.policy().is_none()) {
                self.policy_holds = true;
                common.decider.queue(Event::ContextChanged);
            }
            self.hold(request, arrived, common);
            self.pass_held(common);
        }
    }

    pub fn set_policy_holds(&mut self, holds: bool) {
        self.policy_holds = holds;
    }

    pub fn set_given_up(&mut self, is_given_up: bool) {
        self.is_given_up = is_given_up;
    }

    pub fn client_closed(&mut self) {
        self.client_has_closed = true;
    }

    /// What needs no process is answered at once, if there is none.
    pub(super) fn hold(&mut self, request: Request, arrived: u64, common: &mut Common) {
        let stands = self.session.is_greeted();
        let result = match request.kind {
            _ if self.process.is_listening() => None,
            Kind::Ping => Some("{}".into()),
            Kind::SetLevel | Kind::Subscribe | Kind::Unsubscribe if stands => Some("{}".into()),
            Kind::Listen if stands => {
                self.session.asked(&request);
                self.session.acknowledge(&request.id);
                return common
                    .out
                    .write_to_client(write::acknowledged(&request.id, &request.params().notifications));
            }
            // A client waits only a moment for `server/discover`, and then falls back to the old era.
            Kind::Discover | Kind::List(_) => self.session.recall(&request, &self.memory),
            _ => None,
        };
        match result {
            Some(result) => self.answer_for_server(request, &result, common),
            None => self.held.push(request, arrived),
        }
    }

    /// Sends or fails what need not, or must not, wait any longer.
    pub(super) fn pass_held(&mut self, common: &mut Common) {
        let now = common.clock.real();
        while let Some(first) = self.held.first() {
            let must_go = first.deadline() <= now || self.held.is_overfull() || !self.is_supervised();
            let may_go = match self.process.stage {
                Stage::Down => self.is_given_up && !self.policy_holds,
                Stage::Up if self.policy_holds && first.request.kind.is_call() => false,
                _ => self.process.takes(&first.request),
            };
            let Some(Waiting { request, arrived, .. }) =
                (may_go || must_go).then(|| self.held.pop()).flatten()
            else {
                break;
            };
            if self.process.is_listening() {
                self.send(request, arrived, common);
            } else {
                self.do_without_server(request, common);
            }
        }
        if self.process.stage != Stage::Up && self.held.next_report().is_some_and(|due| due <= now) {
            let reports = self.held.report(now, &common.words().waiting());
            common.out.write_to_client(reports);
        }
        if self.slow_start_at().is_some_and(|at| at <= now)
            && let Some(request) = self.process.write_off(Kind::Initialize)
        {
            self.process.add_errand(request.id.clone(), Errand::Greeting(Some(request.clone())));
            self.process.stage = Stage::Replaying;
            self.do_without_server(request, common);
        }
    }

    /// When a process that is still starting has its handshake answered from memory. With none, the client decides how long to wait.
    pub(super) fn slow_start_at(&self) -> Option<u64> {
        let may_wait = self.process.stage == Stage::Opening && self.is_supervised();
        let sent = may_wait.then(|| self.process.owes(Kind::Initialize))??;
        self.session.recall(&sent.request, &self.memory).map(|_| sent.arrived + HOLD)
    }

    fn send(&mut self, mut request: Request, arrived: u64, common: &mut Common) {
        self.session.asked(&request);
        if request.kind.is_call() && self.session.is_greeted() {
            common.out.write_to_server(std::mem::take(&mut request.line));
        } else {
            common.out.write_to_server(&request.line[..]);
        }
        if request.kind.is_call() {
            self.has_had_call = true;
            self.vigils.called(&common.name, common.clock.now());
        }
        match request.kind {
            Kind::Initialize => (self.process.stage, self.process.is_greeted) = (Stage::Opening, false),
            Kind::Discover | Kind::Ping => {}
            _ => self.session.went_on(),
        }
        if request.kind != Kind::Listen {
            self.process.owe(request, arrived, common.clock.now());
        }
        self.come_up(common);
    }

    fn do_without_server(&mut self, request: Request, common: &mut Common) {
        match self.session.recall(&request, &self.memory) {
            Some(result) => self.answer_for_server(request, &result, common),
            None => {
                let words = common.words().unserved(self.outage.as_ref(), request.kind.is_call());
                self.fail(&request, words, common);
            }
        }
    }

    fn answer_for_server(&mut self, request: Request, result: &str, common: &mut Common) {
        common.out.write_to_client(write::result(&request.id, result));
        self.session.asked(&request);
        self.session.answered(request, result, &mut self.memory);
    }

    pub(super) fn fail(&mut self, request: &Request, mut words: String, common: &mut Common) {
        if let Some(note) = common.note().filter(|_| request.kind == Kind::ToolCall) {
            words = format!("{words}\n{note}");
            common.note_delivered();
        }
        let is_new_era = self.session.envelope().is_some() || request.params().envelope().is_some();
        common.out.write_to_client(match request.kind {
            Kind::ToolCall => write::failed_tool_call(&request.id, &words, is_new_era),
            _ => write::error(&request.id, write::INTERNAL_ERROR, &words),
        });
    }
}

fn is_response(line: &[u8]) -> bool {
    Message::parse(&String::from_utf8_lossy(line)).is_some_and(|it| it.id.is_some() && it.method.is_none())
}
