//! What a policy asks of the CLI, on its way through the guard.
//!
//! A repair is checked when it is asked for, again once the configs on disk have been read, and for a
//! restart once more when the permission rules have been listed.

use super::guard::Guard;
use super::life::Life;
use super::messages::{Report, Stop};
use super::profile::Profile;
use super::requests::PATIENCE;
use super::restart::{Inheritance, Restart, Signs};
use super::services::Services;
use super::spawn::Spawn;
use crate::claude::Invocation;
use crate::claude::config::Configs;
use crate::claude::resume::Obstacle;
use crate::policy::types::{Millis, Reconnect, RefusalKind, Token};
use crate::runner::Denial;

pub struct Repairs {
    guard: Guard,
    profile: Profile,
    /// The one repair that has been admitted, and has no permit yet.
    vetting: Option<Box<Vetting>>,
    /// Those of the last restart, until a CLI has taken its session over. To start its CLI as if that were
    /// new would lose the limits that the client has set.
    unfinished: Option<Box<Signs>>,
}

struct Vetting {
    token: Token,
    since: Millis,
    stage: Stage,
}

enum Stage {
    ReadingForReconnect { server: String, limit: Option<Millis> },
    ReadingForRestart,
    ListingRules(Box<Configs>),
}

impl Stage {
    fn server(&self) -> Option<&str> {
        if let Self::ReadingForReconnect { server, .. } = self { Some(server) } else { None }
    }
}

impl Repairs {
    pub fn new(profile: Profile) -> Self {
        Self { guard: Guard::default(), profile, vetting: None, unfinished: None }
    }

    /// That of a restart counts from when it is ordered, and stays only if it is carried out.
    pub fn profile<'a>(&'a self, life: &'a Life) -> &'a Profile {
        life.restart().map_or(&self.profile, Restart::profile)
    }

    pub fn grant_restart(&mut self) {
        self.guard.grant_restart();
    }

    /// The server whose reconnect is out, or about to be.
    pub fn reconnecting<'a>(&'a self, spawn: &'a Spawn) -> Option<&'a str> {
        spawn.reconnecting().or_else(|| self.vetting.as_ref()?.stage.server())
    }

    /// With no token, it is the pane that asks.
    pub fn ask_status(&mut self, token: Option<Token>, life: &mut Life, services: &mut Services) {
        match life.cli_state().and_then(|cli| self.guard.status(cli, services)) {
            Ok(permit) => permitted(life).ask_status(permit, token),
            Err(denial) => token.into_iter().for_each(|token| refuse(token, &denial, services)),
        }
    }

    pub fn reconnect(
        &mut self,
        Reconnect { token, server, limit }: Reconnect,
        life: &Life,
        services: &mut Services,
    ) {
        self.admit(token, Stage::ReadingForReconnect { server, limit }, life, services);
    }

    pub fn restart(&mut self, token: Token, life: &Life, services: &mut Services) {
        self.admit(token, Stage::ReadingForRestart, life, services);
    }

    fn admit(&mut self, token: Token, stage: Stage, life: &Life, services: &mut Services) {
        let is_alone = self.vetting.is_none() && life.spawn().and_then(Spawn::reconnecting).is_none();
        match life
            .cli_state()
            .and_then(|cli| self.guard.admit(stage.server(), is_alone, cli, services).and(Ok(cli)))
        {
            Ok(cli) => {
                let query = cli.approvals.query(cli.setup.invocation(), stage.server().is_none());
                services.out.report(Report::ReadConfigs(query));
                self.vetting = Some(Vetting { token, since: services.clock.now(), stage }.into());
            }
            Err(denial) => refuse(token, &denial, services),
        }
    }

    pub fn configs_read(&mut self, configs: Configs, life: &mut Life, services: &mut Services) {
        let awaits_these = |vetting: &mut Box<Vetting>| match vetting.stage {
            Stage::ReadingForReconnect { .. } => !configs.for_restart,
            Stage::ReadingForRestart => configs.for_restart,
            Stage::ListingRules(_) => false,
        };
        let Some(Vetting { token, stage, .. }) = self.vetting.take_if(awaits_these).map(|vetting| *vetting)
        else {
            return;
        };
        let Stage::ReadingForReconnect { server, limit } = stage else {
            return self.vet_restart(token, configs, None, life, services);
        };
        match life
            .cli_state()
            .and_then(|cli| self.guard.reconnect(&server, limit.is_some(), &configs, cli, services))
        {
            Ok(permit) => permitted(life).reconnect(permit, token, limit, services),
            Err(denial) => {
                // A `--force` that has been refused must not let a later reconnect cut the calls.
                if let Some(spawn) = life.current_mut().filter(|_| denial.kind != RefusalKind::NotNow) {
                    spawn.write_off_calls(&server, false);
                }
                refuse_on_record(token, Some(&server), &denial, services);
            }
        }
    }

    pub fn rules_listed(&mut self, rules: Result<(), Obstacle>, life: &mut Life, services: &mut Services) {
        let listing = self.vetting.take_if(|vetting| matches!(vetting.stage, Stage::ListingRules(_)));
        if let Some(Vetting { token, stage: Stage::ListingRules(configs), .. }) =
            listing.map(|vetting| *vetting)
        {
            self.vet_restart(token, *configs, Some(rules), life, services);
        }
    }

    fn vet_restart(
        &mut self,
        token: Token,
        configs: Configs,
        rules: Option<Result<(), Obstacle>>,
        life: &mut Life,
        services: &mut Services,
    ) {
        let ordered = life.cli_state().and_then(|cli| {
            let permit = self.guard.restart(&configs, rules, cli, services)?;
            Ok(permit
                .map(|permit| Restart::order(permit, token, &self.profile, &configs, cli, services))
                .transpose()?)
        });
        match ordered {
            Ok(Some(restart)) => {
                self.unfinished = Some(restart.signs().clone().into());
                life.leave(restart);
            }
            Ok(None) => {
                permitted(life).list_rules();
                let (since, stage) = (services.clock.now(), Stage::ListingRules(configs.into()));
                self.vetting = Some(Vetting { token, since, stage }.into());
            }
            Err(denial) => refuse_on_record(token, None, &denial, services),
        }
    }

    /// Empties `life` for the spawn that is about to begin, and returns what that carries on, if it is a restart's.
    pub fn make_way(
        &mut self,
        invocation: &Invocation,
        configs: &Configs,
        life: &mut Life,
        services: &mut Services,
    ) -> Result<Option<Inheritance>, Stop> {
        match std::mem::take(life) {
            Life::Between(restart) if restart.is_carried_out_by(invocation, services.clock.now()) => {
                let inheritance;
                (inheritance, self.profile) = restart.carry_out(configs, services)?;
                self.guard.spend_restart();
                Ok(Some(inheritance))
            }
            _ if self.unfinished.as_ref().is_some_and(|signs| signs.are_on(invocation)) => {
                Err(Stop::CalledOff)
            }
            _ => {
                self.unfinished = None;
                Ok(None)
            }
        }
    }

    /// The CLI with this number has written something.
    pub fn heard_from(&mut self, spawn: u64) {
        self.unfinished.take_if(|signs| spawn > signs.replaces());
    }

    pub fn session_ended(&mut self) {
        self.unfinished = None;
    }

    pub fn spawn_exited(&mut self) {
        self.vetting = None;
    }

    pub fn deadline(&self, life: &Life) -> Option<Millis> {
        let leaving = life.spawn().and(life.restart()).map(Restart::deadline);
        leaving.or_else(|| Some(self.vetting.as_ref()?.since + PATIENCE))
    }

    pub fn expire(&mut self, life: &mut Life, services: &mut Services) {
        if self.deadline(life).is_none_or(|deadline| deadline > services.clock.now()) {
            return;
        }
        if let Some(restart) = life.restart() {
            refuse_on_record(restart.token(), None, &Denial::never("the old CLI was not ended"), services);
            life.stay();
        } else if let Some(vetting) = self.vetting.take() {
            services.remember(vetting.stage.server(), Some("no answer"));
        }
    }
}

fn permitted(life: &mut Life) -> &mut Spawn {
    life.reachable_mut().expect("a permit is only given for a CLI that takes requests")
}

fn refuse(token: Token, denial: &Denial, services: &mut Services) {
    services.runner.queue(denial.to_event(Some(token)));
}

fn refuse_on_record(token: Token, server: Option<&str>, denial: &Denial, services: &mut Services) {
    if denial.kind != RefusalKind::NotNow {
        services.remember(server, Some(&format!("refused, as {}", denial.reason)));
    }
    refuse(token, denial, services);
}
