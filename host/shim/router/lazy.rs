//! A lazy server's time with no process, and the limits on it that no policy can move.

use super::Router;
use crate::policy::types::{Idle, Millis};
use crate::runner::Denial;
use crate::shim::messages::Effect;
use crate::shim::process::Stage;
use crate::shim::services::Services;

/// A server whose start has been put off is started if no policy has been loaded after this long.
const POLICY_WAIT: Millis = 2000;

impl Router {
    pub fn put_off_start(&mut self) {
        self.server.put_off_start();
    }

    pub fn is_dormant(&self) -> bool {
        self.server.is_dormant()
    }

    /// Until when a dormant server waits for the first policy.
    pub fn awaits_policy_until(&self, services: &Services) -> Option<Millis> {
        (self.is_dormant() && services.runner.policy().is_none()).then_some(POLICY_WAIT)
    }

    /// Call it once the policy has had its say. Being lazy never keeps a request waiting. Returns whether a process was started.
    pub fn start_if_needed(&mut self, services: &mut Services) -> bool {
        let is_needed = self.is_dormant()
            && self.is_supervised()
            && (!self.dispatcher.held().is_empty()
                || self.awaits_policy_until(services).is_some_and(|until| until <= services.clock.now()));
        if is_needed {
            self.start_again(services);
        }
        is_needed
    }

    /// None unless the process is up and has nothing open.
    pub(super) fn idle(&self, services: &Services) -> Option<Idle> {
        let (process, session) = (&self.server.process, &self.client.session);
        let has_nothing_open = process.stage == Stage::Up
            && process.owes_nothing()
            && !process.has_tasks
            && !process.may_run_cancelled_call()
            && !self.server.requests.are_open()
            && self.dispatcher.held().is_empty()
            && !session.relies_on_pushes();
        let has_only_read = process.stateful_calls == 0 && session.tools().only_read();
        let may_hold_state =
            process.was_called && !has_only_read && !services.settings.is_stateless(&services.name);
        has_nothing_open.then_some(Idle { since: process.used_at, may_hold_state })
    }

    pub fn may_stop(&self, services: &Services) -> Result<(), Denial> {
        match self.idle(services) {
            _ if !services.is_lazy() => Err(Denial::never("the server is not lazy")),
            _ if self.server.memory.is_called_by_hooks() => Err(Denial::never("a hook calls the server")),
            None => Err(Denial::not_now("the server has no idle process")),
            Some(idle) if idle.may_hold_state => Err(Denial::not_now("the process may hold state")),
            Some(_) => Ok(()),
        }
    }

    /// A process that has had a call is stopped only once the shim has seen that the call has left no job running. Such a job
    /// would outlive the stop, and might hold a lock or a port that the next process needs.
    pub fn stop(&mut self, services: &mut Services) {
        let process = &mut self.server.process;
        if !process.was_called {
            self.stop_now(services);
        } else if process.stop_asked.replace(process.used_at).is_none() {
            services.out.effects.push(Effect::LookForJobs);
        }
    }

    pub fn jobs_seen(&mut self, has_jobs: bool, services: &mut Services) {
        let process = &mut self.server.process;
        let Some(used_at) = process.stop_asked.take() else { return };
        process.has_tasks |= has_jobs;
        if used_at == process.used_at && self.is_supervised() && self.may_stop(services).is_ok() {
            self.stop_now(services);
        }
    }

    fn stop_now(&mut self, services: &mut Services) {
        services.out.abandon_stream();
        self.server.stop(services);
    }
}
