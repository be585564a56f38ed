//! What follows when a request to a server at a URL fails.
//!
//! Such a server has no process to lose. It *goes away* when a fault shows that the next request would fail too, and the
//! policy sees that as an exit. Its session and the calls that it has are kept, as both may outlast a break. The next start
//! asks it something harmless, so no call meets the same fault.

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Router, replay};
use crate::diagnose::hand_back;
use crate::limits::LONGEST_ERROR;
use crate::mcp::{Barrier, Failure, Fault, Kind, List, Message, write};
use crate::shim::messages::Effect;
use crate::shim::process::{InternalRequest, Stage};
use crate::shim::services::Services;

/// The errors that only a server of the new era gives.
const NEW_ERA_ERRORS: std::ops::RangeInclusive<i64> = -32022..=-32020;

/// An agent that can't list the tools has none for the whole conversation. With no shim, Codex tries this many more times after
/// an HTTP status that may pass.
const LIST_RETRIES: u8 = 2;

/// Calls wait for such a retry too, so there is none if the server asks for a longer wait than this many milliseconds.
const SHORT_WAIT: u64 = 1000;

/// An agent that has no tools yet has no calls either, so its first list may wait for this long.
const WAIT_FOR_FIRST_LIST: u64 = 10_000;

/// A failure, in the words that may be passed on.
struct Account {
    fault: Fault,
    /// The shim's own words.
    error: String,
    /// The start of the server's body, without secrets.
    said: String,
    /// The JSON-RPC error with which the server has turned this one request down, without secrets.
    own_error: Option<String>,
}

impl Router {
    pub fn session_opened(&mut self, has_id: bool) {
        (self.server.has_remote_session, self.server.remote_session_has_id) = (true, has_id);
    }

    pub fn request_failed(&mut self, failure: Failure, services: &mut Services) {
        let Failure { id, fault, body, unsent, is_current } = failure;
        let is_current = is_current && self.server.process.stage != Stage::Down;
        let is_rejoining = self.server.process.stage == Stage::Replaying && self.server.has_remote_session;
        if is_rejoining && id.is_none() {
            // The ping that is on its way will tell.
            return;
        }
        // With no policy nothing would start the server again, so each request simply has its own try.
        let can_wait = self.is_supervised() && services.runner.stranded().is_none();
        let account = self.account(fault, &body, services);
        let owed = id.as_ref().and_then(|id| self.server.process.owed(id)).map(|it| it.request.kind);
        if let Some(id) = id.as_ref().filter(|_| owed == Some(Kind::Discover))
            && self.shows_old_era(id, &account)
        {
            return self.server_sent(write::no_such_method(id).as_bytes(), services);
        } else if is_current {
            services.log(format!("A request has failed: {}.", account.error));
            services
                .out
                .effects
                .extend((!account.said.is_empty()).then(|| Effect::LogOutput(account.said.clone())));
        }
        let (mut is_away, mut lost_a_call) = (account.fault.is_outage(), false);
        match (&id, owed) {
            (Some(id), Some(kind)) if kind.is_call() => {
                lost_a_call = self.call_failed(id, unsent.filter(|_| can_wait), &account, services);
            }
            (Some(id), _) => {
                is_away = can_wait && is_current && self.is_made_again(id, &account);
                if !is_away {
                    self.answer_with_error(id, &account, services);
                }
            }
            (None, _) => {}
        }
        if lost_a_call && is_away {
            self.server.note_lost_call();
        }
        let is_lost = is_current && account.fault == Fault::SessionLost;
        if is_lost {
            let stateful_calls = self.server.lose_session(services);
            self.note_lost_state(stateful_calls, services);
        }
        if is_lost && is_rejoining {
            // The server is back, so this start goes on with a new session.
            id.and_then(|id| self.server.process.take_internal_request(&id));
            replay::begin(&self.client.session, &mut self.server, services);
        } else if is_lost || (is_current && is_away && can_wait) {
            let retired = self.server.go_away(account.fault, account.error, lost_a_call, services);
            self.process_retired(retired, services);
        }
    }

    fn account(&self, fault: Fault, body: &str, services: &Services) -> Account {
        let error = match fault {
            Fault::SignIn => format!(
                "{fault}, which only the agent can do. {}",
                hand_back(self.client.agent().word(), &services.name)
            ),
            Fault::Status { code: 401, .. } if let word @ Some(_) = self.client.agent().word() => {
                format!("{fault}. If it now wants a sign-in, {}", hand_back(word, &services.name))
            }
            Fault::Unreachable(Barrier::InvalidCertificate)
                if let word @ Some(_) = self.client.agent().word() =>
            {
                format!("{fault}. If the agent itself accepts it, {}", hand_back(word, &services.name))
            }
            _ => fault.to_string(),
        };
        let body = services.secrets.remove(body);
        let is_its_own = fault == Fault::NotMcp
            || (fault.is_refusal() && !fault.is_outage() && !matches!(fault.status(), Some(403 | 429)));
        let own_error =
            Message::parse(&body).and_then(|it| it.error).filter(|it| is_its_own && code_of(it).is_some());
        let own_error = own_error.map(|error| error.get().replace(['\r', '\n'], " "));
        Account {
            said: services.secrets.clean(body.trim(), LONGEST_ERROR).replace('…', "..."),
            fault,
            error,
            own_error,
        }
    }

    /// A server of the old era turns `server/discover` down with any status, where on stdio it would not know the method.
    fn shows_old_era(&self, id: &Value, Account { fault, own_error, .. }: &Account) -> bool {
        let code = own_error.as_deref().and_then(|error| code_of(serde_json::from_str(error).ok()?));
        let was_new = self
            .server
            .process
            .owed(id)
            .is_some_and(|it| self.client.session.recall(&it.request, &self.server.memory).is_some());
        !self.client.session.has_handshake()
            && !code.is_some_and(|code| NEW_ERA_ERRORS.contains(&code))
            && if was_new { matches!(fault.status(), Some(400 | 404 | 405)) } else { !fault.is_unsent() }
    }

    /// A call that comes back `unsent` waits for the server. Any other fails, and then this returns true.
    fn call_failed(
        &mut self,
        id: &Value,
        unsent: Option<Vec<u8>>,
        account: &Account,
        services: &mut Services,
    ) -> bool {
        if let Some(line) = unsent {
            self.server
                .process
                .take_back(id, line)
                .into_iter()
                .for_each(|call| self.dispatcher.hold_again(call));
            return false;
        } else if account.own_error.is_some() {
            self.answer_with_error(id, account, services);
            return false;
        }
        let Some(call) = self.server.process.settle(id) else { return false };
        let Account { fault, error, said, .. } = account;
        if fault.is_outage() {
            let how = if fault.is_refusal() || fault.is_unsent() {
                "It was not run."
            } else {
                "It may have run, and was not sent again."
            };
            services.call_failed(how);
        }
        self.client.fail(&call.request, services.words().failed_remotely(fault, error, said), services);
        true
    }

    /// Whether a request that is no call is kept for the next start, rather than answered with its error. One that the server
    /// has got is made only a few more times, as it may be the only one that fails.
    fn is_made_again(&mut self, id: &Value, Account { fault, own_error, .. }: &Account) -> bool {
        let longest_wait =
            if self.client.session.has_listed_tools() { SHORT_WAIT } else { WAIT_FOR_FIRST_LIST };
        let process = &mut self.server.process;
        let is_starting = !process.was_up;
        if let Some(pending) = process.owed_mut(id) {
            return match pending.request.kind.is_handshake() && is_starting {
                true => own_error.is_none(),
                false if fault.is_unsent() => true,
                false => {
                    let may_pass = matches!(fault.status(), Some(408 | 429 | 500..))
                        && fault.retry_after().is_none_or(|wait| wait <= longest_wait);
                    pending.failures += 1;
                    match may_pass && pending.request.kind == Kind::List(List::Tools) {
                        true => pending.failures <= LIST_RETRIES,
                        false => fault.is_outage() && pending.failures == 1,
                    }
                }
            };
        }
        match process.internal_request(id) {
            Some(InternalRequest::Handshake(_)) => own_error.is_none(),
            Some(InternalRequest::Setup(_) | InternalRequest::MoreTools) => fault.is_unsent(),
            Some(InternalRequest::Rejoin) | None => fault.is_outage(),
        }
    }

    /// The error takes the way of any answer of the server's.
    fn answer_with_error(&mut self, id: &Value, account: &Account, services: &mut Services) {
        let line = match &account.own_error {
            Some(error) => write::servers_error(id, error),
            None => write::error(id, write::INTERNAL_ERROR, &services.words().unanswered(&account.error)),
        };
        self.server_sent(line.as_bytes(), services);
    }
}

fn code_of(error: &RawValue) -> Option<i64> {
    serde_json::from_str::<Value>(error.get()).ok()?["code"].as_i64()
}
