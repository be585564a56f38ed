//! The rails that no policy can move. What a policy asks of a CLI takes a permit, and only the guard can make one.

use super::activity::Activity;
use super::approvals::Approvals;
use super::requests::Requests;
use super::server_table::ServerTable;
use super::services::Services;
use super::shims::Shims;
use crate::claude::config::{Configs, Entry};
use crate::claude::resume::Obstacle;
use crate::claude::{Invocation, Setup, Status};
use crate::limits::MAX_NAME_BYTES;
use crate::policy::types::RefusalKind;
use crate::runner::{Denial, Rates};

pub struct StatusPermit(());
pub struct ReconnectPermit<'a>(&'a str);
pub struct RestartPermit(Invocation);

impl<'a> ReconnectPermit<'a> {
    pub fn server(self) -> &'a str {
        self.0
    }
}

impl RestartPermit {
    pub fn successor(self) -> Invocation {
        self.0
    }
}

impl Denial {
    fn config_changed(entry: &Entry, whose: &str) -> Self {
        let changed = || format!("{whose} config has changed since the agent started");
        Self { kind: RefusalKind::ConfigChanged, reason: entry.objection.map_or_else(changed, Into::into) }
    }
}

impl From<Obstacle> for Denial {
    fn from(obstacle: Obstacle) -> Self {
        Self::never(&obstacle.to_string())
    }
}

/// What the guard goes by: a CLI that takes requests, at one moment.
#[derive(Clone, Copy)]
pub struct CliState<'a> {
    pub setup: &'a Setup,
    pub approvals: &'a Approvals,
    pub activity: &'a Activity,
    pub requests: &'a Requests,
    pub server_table: &'a ServerTable,
    pub shims: &'a Shims,
    /// Somebody has told it to end.
    pub is_dismissed: bool,
}

#[derive(Default)]
pub struct Guard {
    rates: Rates,
    /// A pane has one restart, and one more for each heal that somebody asks for.
    restart_is_spent: bool,
}

impl Guard {
    pub fn status(&mut self, cli: CliState<'_>, services: &Services) -> Result<StatusPermit, Denial> {
        self.rates.status(services.clock.now())?;
        cli.requests.check_room().map(StatusPermit)
    }

    /// Whether the reconnect of a `server`, or a restart, is worth reading the configs for.
    pub fn admit(
        &mut self,
        server: Option<&str>,
        is_alone: bool,
        cli: CliState<'_>,
        services: &Services,
    ) -> Result<(), Denial> {
        match server {
            Some(server) => check_reconnect(server, cli, services)?,
            None => self.check_restart(cli, services)?,
        }
        if !is_alone {
            return Err(Denial::not_now("another repair is out"));
        }
        let now = services.clock.now();
        match server {
            Some(server) => self.rates.reconnect(cli.server_table.server(server).and(Some(server)), now),
            None => self.rates.restart(now),
        }
    }

    /// `configs` are those on disk now.
    pub fn reconnect<'a>(
        &self,
        server: &'a str,
        wants_limit: bool,
        configs: &Configs,
        cli: CliState<'_>,
        services: &Services,
    ) -> Result<ReconnectPermit<'a>, Denial> {
        check_reconnect(server, cli, services)?;
        if wants_limit && cli.server_table.has_overrun(server) {
            return Err(Denial::never("it is slow to fail, and the CLI can no longer be given a time limit"));
        }
        let mut read = configs.entries.iter().filter(|entry| entry.read_by_reconnect_of(server));
        match read.find(|entry| !cli.approvals.covers(entry)) {
            Some(entry) => Err(Denial::config_changed(entry, "its")),
            None => Ok(ReconnectPermit(server)),
        }
    }

    /// `rules` says whether a new CLI would have this one's permission rules again. After any turn, there is no
    /// permit until that is known.
    pub fn restart(
        &self,
        configs: &Configs,
        rules: Option<Result<(), Obstacle>>,
        cli: CliState<'_>,
        services: &Services,
    ) -> Result<Option<RestartPermit>, Denial> {
        let rules_last = rules.transpose()?.is_some() || !cli.setup.agreement().has_turns();
        self.check_restart(cli, services)?;
        if let Some(entry) = configs.entries.iter().find(|entry| !cli.approvals.covers(entry)) {
            return Err(Denial::config_changed(entry, "a server's"));
        }
        Ok(rules_last.then_some(RestartPermit(cli.setup.successor()?)))
    }

    pub fn spend_restart(&mut self) {
        self.restart_is_spent = true;
    }

    pub fn grant_restart(&mut self) {
        self.restart_is_spent = false;
    }

    fn check_restart(&self, cli: CliState<'_>, services: &Services) -> Result<(), Denial> {
        check_line_free(cli)?;
        let is_down = |name: &String| cli.server_table.server(name).is_some_and(|server| !server.is_usable());
        if cli.is_dismissed {
            Err(Denial::never("the CLI has been told to end"))
        } else if self.restart_is_spent {
            Err(Denial::never("the CLI has been restarted once already"))
        } else if !services.settings.required.iter().any(is_down) {
            Err(Denial::not_now("no required server is down"))
        } else if cli.activity.idle_since().is_none() {
            Err(Denial::not_now("the agent is busy"))
        } else {
            Ok(())
        }
    }
}

fn check_tended(server: &str, cli: CliState<'_>, services: &Services) -> Result<(), Denial> {
    if server.len() > MAX_NAME_BYTES || services.settings.leaves_alone(server) {
        Err(Denial::never("the server is to be left alone"))
    } else if cli.setup.agreement().turned_off(server)
        || cli.server_table.server(server).is_some_and(|server| server.is(Status::Disabled))
    {
        Err(Denial::never("the server is turned off"))
    } else {
        Ok(())
    }
}

/// A repair is never queued: by the time that it went out, it might no longer be safe.
fn check_line_free(cli: CliState<'_>) -> Result<(), Denial> {
    if cli.requests.can_send() { Ok(()) } else { Err(Denial::not_now("the client is talking to the CLI")) }
}

fn check_reconnect(server: &str, cli: CliState<'_>, services: &Services) -> Result<(), Denial> {
    check_tended(server, cli, services)?;
    check_line_free(cli)?;
    // A person's leave to cut the calls that the pane can see covers those that only the shim does.
    let has_unseen_call = !cli.activity.is_in_call(server)
        && !cli.activity.is_dead(server)
        && cli.shims.in_charge_of(server).is_some_and(|shim| shim.is_in_call);
    if has_unseen_call || cli.activity.calls().any(|call| call.server == server) {
        Err(Denial::not_now("a call to the server is in flight"))
    } else if cli.server_table.server(server).is_none() && cli.setup.keeps_out(server) {
        Err(Denial::never("the CLI was told not to load the server"))
    } else {
        Ok(())
    }
}
