//! Whether a pane has gone to the safe profile, which it then never leaves.

use crate::claude::config::Configs;
use crate::claude::resume::{self, Agreement, Obstacle};
use crate::claude::{Invocation, Setup};

#[derive(Clone, Copy)]
pub struct Profile {
    /// The pane's owner says what the safe profile means, and applies it.
    is_custom: bool,
    is_safe: bool,
    /// Whether the prefix has to be overridden in the settings, as well as taken out of the environment.
    prefix_in_settings: bool,
}

impl Profile {
    pub fn new(is_custom: bool) -> Self {
        Self { is_custom, is_safe: false, prefix_in_settings: false }
    }

    /// The safe profile for the CLI that comes `next` after this one, if that makes any difference.
    pub fn made_safe(
        self,
        cli: &Setup,
        next: &Invocation,
        configs: &Configs,
        agreement: &mut Agreement,
    ) -> Result<Self, Obstacle> {
        if !self.is_custom && !self.has_prefix(cli) {
            return Ok(self);
        }
        let prefix_in_settings = self.prefix_in_settings || cli.settings_may_set_prefix();
        let safe = Self { is_safe: true, prefix_in_settings, ..self };
        safe.apply(&mut next.clone(), configs)?;
        if safe.drops_prefix() {
            agreement.drop_prefix(next);
        }
        Ok(safe)
    }

    /// After an error the prefix may remain.
    pub fn apply(self, cli: &mut Invocation, configs: &Configs) -> Result<(), Obstacle> {
        if !self.drops_prefix() {
            return Ok(());
        }
        resume::drop_prefix(cli, self.prefix_in_settings, configs.settings_file.as_ref())
    }

    pub fn is_owners_to_apply(self) -> bool {
        self.is_safe && self.is_custom
    }

    /// Whether a shell prefix wraps this CLI's servers.
    pub fn has_prefix(self, cli: &Setup) -> bool {
        cli.has_prefix(self.drops_prefix())
    }

    /// False where an administrator's settings have put the prefix back.
    pub fn is_safe(self, cli: Option<&Setup>) -> bool {
        self.is_safe && (self.is_custom || !cli.is_some_and(|cli| self.has_prefix(cli)))
    }

    fn drops_prefix(self) -> bool {
        self.is_safe && !self.is_custom
    }
}
