//! Whether a pane has gone to the safe profile, which it then never leaves.

use std::sync::Arc;

use crate::claude::config::Configs;
use crate::claude::resume::{self, Agreement, Obstacle};
use crate::claude::{Invocation, PREFIX_VARIABLE, Setup};
use crate::settings::Settings;

#[derive(Clone)]
pub struct Profile {
    /// The pane's owner says what the safe profile means, and applies it.
    is_custom: bool,
    /// None outside the safe profile.
    drops: Option<Drops>,
}

#[derive(Clone)]
enum Drops {
    /// It may have to be overridden `in_settings`, as well as taken out of the environment.
    AnyPrefix { in_settings: bool },
    /// Only the embedder's own, and only from the environment.
    OwnPrefix(Arc<String>),
}

impl Profile {
    pub fn new(is_custom: bool) -> Self {
        Self { is_custom, drops: None }
    }

    /// The profile for the CLI that comes `next` after this one: the safe one, if that is allowed and makes any difference.
    pub fn after_restart(
        &self,
        settings: &Settings,
        cli: &Setup,
        next: &Invocation,
        configs: &Configs,
        agreement: &mut Agreement,
    ) -> Result<Self, Obstacle> {
        let own = settings.own_prefix.as_ref().filter(|own| cli.has_prefix_only_in_environment(own));
        let drops = match own {
            _ if settings.drop_prefix && (self.is_custom || self.has_prefix(cli)) => {
                let was_in_settings = matches!(self.drops, Some(Drops::AnyPrefix { in_settings: true }));
                Drops::AnyPrefix { in_settings: was_in_settings || cli.settings_may_set_prefix() }
            }
            Some(own) if self.drops.is_none() => Drops::OwnPrefix(own.clone().into()),
            _ => return Ok(self.clone()),
        };
        let safe = Self { is_custom: self.is_custom, drops: Some(drops) };
        safe.apply(&mut next.clone(), configs)?;
        if !safe.is_custom && matches!(safe.drops, Some(Drops::AnyPrefix { .. })) {
            agreement.drop_prefix(next);
        }
        Ok(safe)
    }

    /// After an error the prefix may remain.
    pub fn apply(&self, cli: &mut Invocation, configs: &Configs) -> Result<(), Obstacle> {
        if self.is_custom || !self.applies_to(cli) {
            return Ok(());
        }
        let in_settings = matches!(self.drops, Some(Drops::AnyPrefix { in_settings: true }));
        resume::drop_prefix(cli, in_settings, configs.settings_file.as_ref())
    }

    /// Whether a restart has been told to leave out a prefix.
    pub fn drops_prefix(&self) -> bool {
        self.drops.is_some()
    }

    pub fn is_owners_to_apply(&self) -> bool {
        self.drops.is_some() && self.is_custom
    }

    /// Whether a shell prefix wraps this CLI's servers.
    pub fn has_prefix(&self, cli: &Setup) -> bool {
        cli.has_prefix(!self.is_custom && self.applies_to(cli.invocation()))
    }

    /// False where the CLI has a prefix all the same, as from an administrator's settings.
    pub fn is_safe(&self, cli: Option<&Setup>) -> bool {
        self.drops.is_some() && (self.is_custom || !cli.is_some_and(|cli| self.has_prefix(cli)))
    }

    fn applies_to(&self, cli: &Invocation) -> bool {
        self.drops.as_ref().is_some_and(|drops| match drops {
            Drops::AnyPrefix { .. } => true,
            Drops::OwnPrefix(own) => cli.var(PREFIX_VARIABLE).as_ref() == Some(own),
        })
    }
}
