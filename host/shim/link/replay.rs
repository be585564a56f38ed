//! Setting up a new process as the client had set up the old one, and finding out what differs.

use super::Link;
use crate::mcp::{Kind, List, Message, Request, write};
use crate::policy::types::Millis;
use crate::shim::changes::Change;
use crate::shim::process::{InternalRequest, Stage};
use crate::shim::services::Services;

/// How long calls wait at most for a new process to list its tools, and to ask for the client's roots.
const SETUP: Millis = 10_000;

/// A server does not say when it has applied the roots that it was given. `server-filesystem` first looks at each on disk.
const APPLYING_ROOTS: Millis = 300;

impl Link {
    /// Copies keep the client's ids, which are of a form that the server is known to take.
    pub(super) fn replay_handshake(&mut self, services: &mut Services) {
        if let Some(request) = self.session.initialize() {
            services.out.write_to_server(&request.line[..]);
            self.process
                .add_internal_request(request.id.clone(), InternalRequest::Handshake(Some(request.clone())));
        } else {
            let id = self.own_id();
            services.out.write_to_server(write::probe(&id, self.session.envelope()));
            self.process.add_internal_request(id, InternalRequest::Handshake(None));
        }
    }

    /// There is no `result` if the `message` is an error.
    pub(super) fn internal_request_answered(
        &mut self,
        internal_request: InternalRequest,
        result: Option<&str>,
        message: &Message<'_>,
        services: &mut Services,
    ) {
        match (internal_request, result) {
            (InternalRequest::Handshake(request), Some(result)) => {
                request.inspect(|request| self.session.remember(request, result, &mut self.memory));
                self.session.reintroduce(result).for_each(|change| self.changes.add(change));
                self.set_up(services);
            }
            (InternalRequest::Handshake(request), None) => {
                // The server may have gone back to the old era, which the next run must find out.
                if request.is_none() {
                    self.memory.forget_answers();
                }
                self.handshake_refused(message, services);
            }
            (InternalRequest::Setup(request @ Request { kind: Kind::List(list), .. }), Some(result)) => {
                self.session.remember(&request, result, &mut self.memory);
                if list == List::Tools {
                    self.tools_listed(result, services);
                } else if self.session.differs(list, result) {
                    services.out.write_to_client(self.session.list_changed(list));
                }
            }
            (InternalRequest::MoreTools, Some(result)) => self.tools_listed(result, services),
            (InternalRequest::Setup(Request { kind: Kind::SetLevel | Kind::Subscribe, .. }), None) => {
                self.changes.add(Change::RefusedSetup);
            }
            (InternalRequest::Setup(_) | InternalRequest::MoreTools, _) => {}
        }
    }

    fn set_up(&mut self, services: &mut Services) {
        if self.process.stage != Stage::Replaying {
            return;
        } else if self.session.is_open() && self.session.envelope().is_none() {
            services.out.write_to_server(write::initialized());
        }
        self.session.listeners().for_each(|request| services.out.write_to_server(&request.line[..]));
        for request in self.session.setup() {
            services.out.write_to_server(&request.line[..]);
            self.process.add_internal_request(request.id.clone(), InternalRequest::Setup(request.clone()));
        }
        services.out.write_to_client(self.session.resources_updated());
        (self.process.stage, self.process.has_handshake) = (Stage::Opening, true);
        self.process.setup_ends = Some(services.clock.now() + SETUP);
        self.process.awaits_roots = self.memory.asks_for_roots() && self.process.roots_apply_until.is_none();
    }

    fn tools_listed(&mut self, page: &str, services: &mut Services) {
        let listed_before = self.process.tools.len();
        // A cursor that brings nothing new might never end.
        match self.process.tools.add_page(page).filter(|_| self.process.tools.len() > listed_before) {
            Some(cursor) => {
                let id = self.own_id();
                services.out.write_to_server(write::list_tools(&id, Some(&cursor), self.session.envelope()));
                self.process.add_internal_request(id, InternalRequest::MoreTools);
            }
            None => {
                let (given, real) = (self.session.tools(), std::mem::take(&mut self.process.tools));
                self.changes.outdate(given.outdated_by(&real).cloned());
                if *given != real {
                    services.out.write_to_client(self.session.list_changed(List::Tools));
                }
                self.session.set_tools(real);
            }
        }
    }

    pub(super) fn roots_answered(&mut self, now: Millis) {
        if self.process.awaits_roots || self.process.stage == Stage::Replaying {
            (self.process.awaits_roots, self.process.roots_apply_until) = (false, Some(now + APPLYING_ROOTS));
        }
    }

    pub(super) fn is_being_set_up(&self) -> bool {
        self.process.setup_ends.is_some() || self.process.roots_apply_until.is_some()
    }

    pub(super) fn end_setup(&mut self, services: &mut Services) {
        let (process, now) = (&mut self.process, services.clock.now());
        process.roots_apply_until.take_if(|until| *until <= now);
        let is_done = !process.has_internal_requests() && !process.awaits_roots;
        if process.setup_ends.take_if(|end| is_done || *end <= now).is_none() {
            return;
        } else if std::mem::take(&mut process.awaits_roots) && !self.server_requests.are_open() {
            self.memory.note_roots(false);
        }
        self.come_up(services);
    }
}
