//! Carrying out what the policy decides, as far as the guard rails allow.

use super::messages::Report;
use super::router::Cut;
use super::{Shim, words};
use crate::policy::types::{self, Action, Event, Failure};
use crate::runner::{Denial, may_cut_calls};

impl Shim {
    pub(super) fn perform(&mut self, action: Action) {
        let now = self.services.clock.now();
        match action {
            Action::Record(notice) if notice.state == types::Phase::Checking => {}
            Action::Record(notice) if self.services.stats.allows_notice(now) => self.record(notice),
            Action::Page(server) if self.services.stats.allows_page(now) => {
                self.services.out.reports.push(Report::Page(server));
            }
            Action::Tell(note) if self.services.notes.add(&note, now) => {}
            Action::Record(_) | Action::Page(_) | Action::Tell(_) => self.services.runner.tells_too_much(),
            Action::Withdraw(server) => self.services.notes.withdraw(&server),
            Action::AnswerHeal(answer) if self.heal.is_some_and(|asked| asked.token == answer.token) => {
                self.heal = Some(answer)
            }
            Action::AnswerHeal(_) => {}
            mut request => {
                if let Err(denial) = self.carry_out(&request) {
                    self.services.runner.queue(denial.to_event(request.token_mut().copied()));
                }
            }
        }
    }

    pub(super) fn record(&mut self, notice: types::Notice) {
        let notice = self.services.stats.notice(notice, false, self.services.clock.timestamp());
        self.services.log(words::for_log(&notice));
        self.services.out.reports.push(Report::Notice(notice));
    }

    fn carry_out(&mut self, request: &Action) -> Result<(), Denial> {
        let Self { router, rates, services, .. } = self;
        let now = services.clock.now();
        match request {
            _ if !router.is_supervised() => return Err(Denial::never("the shim only relays")),
            Action::Probe(server) if *server != services.name => {
                return Err(Denial::never("a shim has one server"));
            }
            Action::Probe(_) => {
                router.may_probe().and_then(|()| rates.probe(now))?;
                router.probe(services);
            }
            Action::CutCalls => {
                may_cut_calls(router.calls_since(), &services.settings, now)?;
                router.allow_cutting_calls(Some(Cut::AfterLimit));
                services.runner.queue(Event::Replace(services.name.clone()));
            }
            Action::Start if router.is_dormant() => router.start_again(services),
            Action::Start => {
                router.may_start().and_then(|()| rates.reconnect(None, now))?;
                router.start_again(services);
            }
            Action::SetAside => {
                router.may_set_aside().and_then(|()| rates.reconnect(None, now))?;
                router.set_aside(services);
            }
            Action::Stop => {
                router.may_stop(services).and_then(|()| rates.reconnect(None, now))?;
                router.stop(services);
            }
            Action::Forward(id) => router.forward(*id, services)?,
            Action::Recall(id) => router.answer_from_memory(*id, services)?,
            Action::Fail(Failure { request, words }) => router.fail_waiting(*request, words, services)?,
            _ => return Err(Denial::never("that action is for an agent, and this is a shim")),
        }
        Ok(())
    }
}
