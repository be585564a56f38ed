//! mcpmend's own shell prefix, which gives each stdio server a shim.
//!
//! The CLI also runs Bash calls and hooks through a prefix. So the prefix is in force only while the CLI starts servers:
//! from its own start until it has started them all, and again for each reconnect.

use std::sync::Arc;

use crate::claude::frames::ControlRequest;
use crate::claude::{PREFIX_VARIABLE, Setup};
use crate::pane::requests::Requests;

#[derive(Default)]
pub struct OwnPrefix {
    /// None if the CLI was not started with it, or must not get it again.
    program: Option<Arc<str>>,
    is_in_force: bool,
}

impl OwnPrefix {
    /// `program` is in the CLI's environment.
    pub fn new(program: Option<Arc<str>>) -> Self {
        Self { is_in_force: program.is_some(), program }
    }

    pub fn is_in_force(&self) -> bool {
        self.is_in_force
    }

    /// The client has set the variable itself, so from here on it is the client's.
    pub fn give_up(&mut self) {
        *self = Self::default();
    }

    /// Puts it back for the requests that follow. A prefix of the user's is never replaced, even for a moment.
    pub fn put_back(&mut self, setup: &Setup, requests: &mut Requests) {
        if let Some(program) =
            self.program.as_ref().filter(|_| !self.is_in_force && !setup.settings_may_set_prefix())
        {
            set(program, setup, requests);
            self.is_in_force = true;
        }
    }

    pub fn take_away(&mut self, setup: &Setup, requests: &mut Requests) {
        if std::mem::take(&mut self.is_in_force) && !setup.has_prefix(false) {
            set("", setup, requests);
        }
    }
}

/// The CLI copies the flag settings' variables into its environment, where they stay. The second request takes ours out of
/// those settings again, so that a prefix in any settings file beats it, as it would with no wrapper.
fn set(program: &str, setup: &Setup, requests: &mut Requests) {
    requests.ask(&ControlRequest::FlagEnv(&setup.flag_env_with(Some((PREFIX_VARIABLE, program)))), None);
    requests.ask(&ControlRequest::FlagEnv(&setup.flag_env_with(None)), None);
}
