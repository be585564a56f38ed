//! Carrying out what the policy decides, as far as the guard rails allow.

use super::Shim;
use super::link::Cut;
use super::messages::Report;
use crate::decider::{Denial, may_cut_calls};
use crate::policy::types::{self, Action, Event, Failure, Probe, Reconnect, Token};

impl Shim {
    pub(super) fn perform(&mut self, action: Action) {
        let now = self.common.clock.now();
        match action {
            Action::Record(notice) if notice.state == types::Phase::Checking => {}
            Action::Record(notice) if self.common.ledger.allows_notice(now) => self.record(notice),
            Action::Page(server) if self.common.ledger.allows_page(now) => {
                self.common.out.reports.push(Report::Page(server));
            }
            Action::Tell(note) if self.common.notes.add(&note, now) => {}
            Action::Record(_) | Action::Page(_) | Action::Tell(_) => self.common.decider.tells_too_much(),
            Action::Withdraw(server) => self.common.notes.withdraw(&server),
            Action::AnswerHeal(answer) if self.heal.is_some_and(|asked| asked.token == answer.token) => {
                self.heal = Some(answer)
            }
            Action::AnswerHeal(_) => {}
            request => {
                if let Err(denial) = self.carry_out(&request) {
                    self.common.decider.queue(denial.into_event(token_of(&request)));
                }
            }
        }
    }

    pub(super) fn record(&mut self, notice: types::Notice) {
        let notice = self.common.ledger.notice(notice, false, self.common.clock.timestamp());
        self.common.out.reports.push(Report::Notice(notice));
    }

    fn carry_out(&mut self, request: &Action) -> Result<(), Denial> {
        let Self { link, rates, common, .. } = self;
        let now = common.clock.now();
        match request {
            _ if !link.is_supervised() => return Err(Denial::never("the shim only relays")),
            Action::Probe(Probe { server, .. }) | Action::CutCalls(server) if *server != common.name => {
                return Err(Denial::never("a shim has one server"));
            }
            Action::Probe(_) => {
                link.may_probe().and_then(|()| rates.probe(now))?;
                link.probe(common);
            }
            Action::CutCalls(server) => {
                may_cut_calls(link.calls_since(), &common.settings, now)?;
                link.allow_cutting_calls(Some(Cut::AfterLimit));
                common.decider.queue(Event::Replace(server.clone()));
            }
            Action::Start => {
                link.may_start().and_then(|()| rates.reconnect(None, now))?;
                link.start_again(common);
            }
            Action::SetAside => {
                link.may_set_aside().and_then(|()| rates.reconnect(None, now))?;
                link.set_aside(common);
            }
            Action::Forward(id) => link.forward(*id, common)?,
            Action::Recall(id) => link.answer_from_memory(*id, common)?,
            Action::Fail(Failure { request, words }) => link.fail_waiting(*request, words, common)?,
            _ => return Err(Denial::never("that action is for an agent, and this is a shim")),
        }
        Ok(())
    }
}

fn token_of(request: &Action) -> Option<Token> {
    match request {
        Action::AskStatus(token)
        | Action::Restart(token)
        | Action::Probe(Probe { token, .. })
        | Action::Reconnect(Reconnect { token, .. }) => Some(*token),
        _ => None,
    }
}
