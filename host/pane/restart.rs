//! A restart, from its permit to the spawn that carries it out. It is the only way for a session to outlive a CLI.

use std::ffi::OsString;

use super::approvals::Approvals;
use super::guard::{CliState, RestartPermit};
use super::messages::{Effect, Stop};
use super::profile::Profile;
use super::services::Services;
use crate::claude::Invocation;
use crate::claude::config::Configs;
use crate::claude::resume::{Agreement, Obstacle};
use crate::policy::types::{Millis, Token};

/// Holds the number of the spawn that a restart's invocation replaces. A restart before the first turn has the
/// arguments of any other start, and could not be told from one without it. It never reaches a CLI.
const TICKET: &str = "MCPMEND_RESTART";

/// How long the pane's owner has to end the old CLI. Its client is not heard meanwhile.
const TIME_TO_LEAVE: Millis = 60_000;

pub struct Restart {
    token: Token,
    signs: Signs,
    ordered: Millis,
    /// How the old CLI was started.
    original: Invocation,
    profile: Profile,
    approvals: Approvals,
    inheritance: Inheritance,
}

/// How the invocation that a restart was ordered with is known again.
#[derive(Clone)]
pub struct Signs {
    replaces: u64,
    /// Where they differ from the old CLI's.
    args: Option<Vec<OsString>>,
}

impl Signs {
    pub fn are_on(&self, invocation: &Invocation) -> bool {
        invocation.var(TICKET) == Some(self.replaces.to_string())
            || self.args.as_ref() == Some(&invocation.args)
    }

    pub fn replaces(&self) -> u64 {
        self.replaces
    }
}

/// What a restart hands from one spawn to the next.
#[derive(Default)]
pub struct Inheritance {
    pub agreement: Agreement,
    /// The programs that the agent has called.
    pub called: Vec<String>,
}

impl Restart {
    /// Asks the pane's owner for it.
    pub fn order(
        permit: RestartPermit,
        token: Token,
        profile: &Profile,
        configs: &Configs,
        cli: CliState<'_>,
        services: &mut Services,
    ) -> Result<Self, Obstacle> {
        let (next, mut agreement) = (permit.successor(), cli.setup.agreement().clone());
        let profile = profile.after_restart(&services.settings, cli.setup, &next, configs, &mut agreement)?;
        let replaces = cli.requests.marks().spawn();
        let args = (next.args != cli.setup.invocation().args).then(|| next.args.clone());
        services.out.effect(Effect::Restart(next.envs([(TICKET, replaces.to_string())])));
        let (approvals, called) =
            (cli.approvals.clone(), cli.server_table.called().map(Into::into).collect());
        let inheritance = Inheritance { agreement, called };
        let (signs, original) = (Signs { replaces, args }, cli.setup.invocation().clone());
        Ok(Self { token, signs, ordered: services.clock.now(), original, profile, approvals, inheritance })
    }

    pub fn remove_ticket(invocation: &mut Invocation) {
        invocation.take_var(TICKET);
    }

    /// An owner may build the next command in its own way, and the client's limits must not be lost for that. So
    /// any new command counts, if it comes in time.
    pub fn is_carried_out_by(&self, invocation: &Invocation, now: Millis) -> bool {
        self.signs.are_on(invocation) || (*invocation != self.original && now < self.deadline())
    }

    /// Hands on what the new CLI carries on with, unless its `configs` are not those that were checked.
    pub fn carry_out(
        self,
        configs: &Configs,
        services: &mut Services,
    ) -> Result<(Inheritance, Profile), Stop> {
        if !configs.entries.iter().all(|entry| self.approvals.covers(entry)) {
            return Err(Stop::ConfigChanged);
        }
        services.stats.count_restart();
        services.remember(None, None);
        Ok((self.inheritance, self.profile))
    }

    pub fn token(&self) -> Token {
        self.token
    }

    pub fn signs(&self) -> &Signs {
        &self.signs
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// When it is called off, should the old CLI still be there.
    pub fn deadline(&self) -> Millis {
        self.ordered + TIME_TO_LEAVE
    }
}
