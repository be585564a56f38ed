//! mcpmend's own shell prefix, which gives each stdio server a shim.
//!
//! The CLI also runs Bash calls and hooks through a prefix. So the prefix is in force only while the CLI starts servers:
//! from its own start until it has started them all, and again for each reconnect.
//!
//! Each change makes the CLI read its settings again. So it waits until the files are seen to be as they were, and
//! the client's lines wait behind it. If the files are not, the prefix stays as it is.

use std::sync::Arc;

use crate::claude::frames::ControlRequest;
use crate::claude::{PREFIX_VARIABLE, Setup};
use crate::pane::requests::Requests;
use crate::policy::types::Millis;

/// How long the client's lines wait for the settings files to be read.
const PATIENCE: Millis = 1000;

#[derive(Default)]
pub struct OwnPrefix {
    /// None if the CLI was not started with it, or must not get it again.
    program: Option<Arc<str>>,
    is_in_force: bool,
    change: Option<Change>,
}

/// One that waits for the settings files to be read.
struct Change {
    to_in_force: bool,
    since: Millis,
}

impl OwnPrefix {
    /// `program` is in the CLI's environment.
    pub fn new(program: Option<Arc<str>>) -> Self {
        Self { is_in_force: program.is_some(), program, change: None }
    }

    pub fn is_in_force(&self) -> bool {
        self.is_in_force
    }

    /// The client has set the variable itself, so from here on it is the client's.
    pub fn leave_to_client(&mut self) {
        (self.program, self.is_in_force) = (None, false);
    }

    /// With a prefix that can't be run, no stdio server would start.
    pub fn program_is_gone(&mut self) {
        self.program = None;
    }

    /// Asks for it to be in force or not, ahead of the client's next line. Says whether the files must now be read.
    pub fn want(&mut self, in_force: bool, now: Millis, setup: &Setup, requests: &mut Requests) -> bool {
        if let Some(change) = &mut self.change {
            change.to_in_force = in_force;
        } else if self.value_for(in_force, setup).is_some() && requests.can_send() {
            self.change = Some(Change { to_in_force: in_force, since: now });
            requests.pause();
            return true;
        }
        false
    }

    /// When the change that waits is given up, unless the files have been read by then.
    pub fn deadline(&self) -> Option<Millis> {
        Some(self.change.as_ref()?.since + PATIENCE)
    }

    /// Makes the change that waits, if `setup` still allows it.
    pub fn finish_change(&mut self, setup: &Setup, requests: &mut Requests) {
        if let Some(change) = self.change.take() {
            self.set(change.to_in_force, setup, requests);
        }
    }

    /// Call it only when the settings files have just been read.
    ///
    /// The CLI copies the flag settings' variables into its environment, where they stay. The second request takes ours out
    /// of those settings again, so that a prefix in any settings file beats it, as it would with no wrapper.
    pub fn set(&mut self, in_force: bool, setup: &Setup, requests: &mut Requests) {
        if let Some(value) = self.value_for(in_force, setup) {
            requests
                .ask(&ControlRequest::FlagEnv(&setup.flag_env_with(Some((PREFIX_VARIABLE, value)))), None);
            requests.ask(&ControlRequest::FlagEnv(&setup.flag_env_with(None)), None);
            self.is_in_force = in_force;
        }
    }

    /// None if the variable is to stay as it is. A prefix of the user's is never replaced, even for a moment.
    fn value_for(&self, in_force: bool, setup: &Setup) -> Option<&str> {
        match in_force {
            _ if in_force == self.is_in_force || !setup.may_reload_settings() => None,
            true => self.program.as_deref().filter(|_| !setup.settings_may_set_prefix()),
            false => (!setup.has_prefix(false)).then_some(""),
        }
    }
}
