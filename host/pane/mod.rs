//! One agent, with no I/O: lines and time in; lines, effects and a deadline out.
//!
//! [`Pane`] routes between parts that keep their own state: the life cycle with the CLI that runs, the link to
//! the client, and the repairs with their guard.

mod activity;
mod agentmux;
mod approvals;
mod episodes;
mod guard;
mod life;
mod link;
mod messages;
mod profile;
mod repairs;
mod requests;
mod restart;
mod server_table;
mod services;
mod shims;
mod spawn;
mod telling;
mod view;

use std::sync::Arc;

pub use messages::{Effect, Input, Report, Start, Stop, SyncedEntry};
pub use shims::ShimId;
pub use view::View;

use self::agentmux::AgentMuxFrames;
use self::episodes::Source;
use self::life::Life;
use self::link::Link;
use self::profile::Profile;
use self::repairs::Repairs;
use self::requests::Marks;
use self::restart::Restart;
use self::services::Services;
use self::spawn::{FrameOutcome, Spawn};
use self::telling::Telling;
use crate::attach::{Hello, Order, Welcome};
use crate::claude::config::Configs;
use crate::claude::config::prefix::is_foreign;
use crate::claude::frames::{FromCli, FromClient};
use crate::claude::{Invocation, PREFIX_VARIABLE, state_frames_variable};
use crate::limits::LONGEST_ERROR;
use crate::lines::Piece;
use crate::policy::PolicySlot;
use crate::policy::types::{self, Action, DeathReport, Event, Heal, HealAnswer};
use crate::runner::{Denial, Now};
use crate::settings::Settings;
use crate::status::{HealOutcome, Hold};

/// One agent's place. It outlives its clients and their CLI processes.
///
/// After each call of [`Self::start`], [`Self::handle`] or [`Self::heal`], deal with the
/// [reports](Self::next_report), carry out the [effects](Self::take_effects), and see to it that an
/// [`Input::Tick`] comes at the [deadline](View::deadline).
pub struct Pane {
    seed: u64,
    life: Life,
    link: Link,
    repairs: Repairs,
    services: Services,
    /// The hold that was last reported.
    hold: Option<Box<Hold>>,
    /// Only during [`Self::heal`].
    heal: Option<HealAnswer>,
}

impl Pane {
    /// `seed` should differ between panes, even of different processes.
    pub fn new(
        slot: Arc<PolicySlot>,
        settings: Arc<Settings>,
        has_own_safe_profile: bool,
        seed: u64,
    ) -> Self {
        Self {
            seed,
            life: Life::default(),
            link: Link::default(),
            repairs: Repairs::new(Profile::new(has_own_safe_profile)),
            services: Services::new(slot, settings),
            hold: None,
            heal: None,
        }
    }

    /// Has its notices written in the shape that AgentMux reads.
    pub fn write_for_agentmux(&mut self) {
        self.services.agentmux = Some(AgentMuxFrames::new(self.seed).into());
    }

    /// Has every step reported, for a journal.
    pub fn record_steps(&mut self) {
        self.services.runner.record_steps();
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.seed, &self.life, &self.link, &self.repairs, &self.services)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.services.out.take_effects()
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.services.out.next_report().or_else(|| self.services.runner.next_news().map(Report::Policy))
    }

    /// Begins a spawn, with `configs` as they are just before its process starts. It does not consult
    /// the policy, so that the process need not wait. `own_prefix` is the program that gives servers their shims.
    pub fn start(
        &mut self,
        now: Now,
        number: u64,
        mut cli: Invocation,
        configs: Configs,
        own_prefix: Option<Arc<str>>,
    ) -> Result<Start, Stop> {
        self.services.clock.advance(now);
        self.services.clock.set_blocked(false);
        self.services.clock.wake_for(None, Some(now.ms));
        self.lose_cli();
        self.services.out.cancel_effects_on_cli();
        self.services.stats.forget_never_loaded();
        let was_restarting = self.life.restart().is_some();
        let inherited = self.repairs.make_way(&cli, &configs, &mut self.life, &mut self.services);
        let is_restart = matches!(inherited, Ok(Some(_)));
        if was_restarting && !is_restart {
            self.link.cli_ended();
        }
        let inherited = inherited?;

        Restart::remove_ticket(&mut cli);
        let (profile, variable) = (self.repairs.profile(&self.life).clone(), state_frames_variable(&cli));
        let mut invocation = cli.clone();
        let prefix_stays = profile.apply(&mut invocation, &configs).err();
        let has_other_prefix =
            configs.sets_prefix || cli.var(PREFIX_VARIABLE).is_some_and(|it| is_foreign(&it));
        let own_prefix = own_prefix.filter(|_| !has_other_prefix && !profile.drops_prefix());
        let marks = Marks::new(self.seed, number, variable.is_some());
        self.link.outbound().began(marks, is_restart, &mut self.services.out);
        self.life = Life::running(Spawn::begin(
            marks,
            cli,
            configs,
            own_prefix.clone(),
            inherited,
            &mut self.services,
        ));
        Ok(Start {
            invocation,
            needs_safe_profile: profile.is_owners_to_apply(),
            variable,
            own_prefix,
            prefix_stays,
        })
    }

    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.services.clock.advance(now);
        self.repairs.expire(&mut self.life, &mut self.services);
        if let Some((arrival, bytes)) = self.life.current().and_then(|_| self.link.take_backlog()) {
            self.client_sent(arrival, &bytes);
        }
        let (arrival, services) = (self.services.clock.real(), &mut self.services);
        match input {
            Input::Client(bytes) => {
                let bytes = self.link.admit(bytes);
                self.client_sent(arrival, bytes);
            }
            Input::ClientClosed => {
                self.link.client_closed();
                self.client_sent(arrival, &[]);
            }
            Input::Cli { spawn, bytes } => self.cli_sent(spawn, bytes),
            Input::Exited(spawn) if self.life.spawn().map(Spawn::number) == Some(spawn) => {
                self.link.outbound().exited(&mut services.out);
                self.lose_cli();
            }
            Input::Exited(_) => {}
            Input::SessionEnded => {
                services.clock.set_blocked(false);
                self.lose_cli();
                (self.life, self.link) = Default::default();
                self.repairs.session_ended();
                self.take_effects();
            }
            Input::Signal { number, ends } => self.signal(number, ends),
            Input::Stop if self.life.spawn().is_some() => self.close(Effect::Abort(Stop::Requested)),
            Input::StopWithin(grace) if self.life.spawn().is_some() => {
                let is_mid_line = self.life.reachable().is_some_and(Spawn::is_mid_line);
                self.link.stop_by(arrival.saturating_add(grace), is_mid_line);
                self.life.dismiss();
            }
            Input::Stop | Input::StopWithin(_) => self.signal(None, true),
            Input::Blocked(blocked) => services.clock.set_blocked(blocked),
            Input::Replace { server, cuts_calls } => self.replace(server, cuts_calls),
            Input::Load(names) => services.runner.queue(Event::Load(names)),
            Input::Settings(settings) => {
                services.runner.settings_changed(settings.extra != services.settings.extra);
                let order = Order::Settings(Settings::clone(&settings).into());
                self.life.current().inspect(|spawn| spawn.shims().order_all(&order, &mut services.out));
                services.settings = settings;
            }
            Input::Dead { server, reason } => {
                let reason = services.secrets.clean(reason, LONGEST_ERROR);
                self.life.current_mut().into_iter().for_each(|spawn| spawn.reported_dead(server));
                services.runner.queue(Event::ReportedDead(DeathReport { server: server.into(), reason }));
            }
            Input::Configs(configs) => {
                self.life.current_mut().into_iter().for_each(|spawn| spawn.configs_read(&configs, services));
                self.repairs.configs_read(*configs, &mut self.life, services);
            }
            Input::Approved(configs) => {
                self.life.current_mut().into_iter().for_each(|it| it.approve(&configs))
            }
            Input::Synced(entries) => self.life.current_mut().into_iter().for_each(|it| it.synced(&entries)),
            Input::Shim(id, update) => self.telling().hear_shim(id, *update),
            Input::ShimEnded(id) => {
                self.life.current_mut().into_iter().for_each(|it| it.shim_ended(id, services))
            }
            Input::Tick if services.runner.is_behind() => {
                let context = self.view().context();
                self.services.run_policy(|runner, services| runner.follow_swap(&context, services));
            }
            Input::Tick => {}
        }
        self.settle();
    }

    /// Asks the policy to start the ladder over, for one server or for all.
    pub fn heal(&mut self, now: Now, server: Option<&str>) -> HealOutcome {
        self.handle(now, Input::Tick);
        if self.services.runner.policy().is_some() {
            let token = self.services.clock.now();
            self.services.runner.queue(Event::HealNow(Heal { token, server: server.map(Into::into) }));
            self.heal = Some(HealAnswer { token, outcome: types::HealOutcome::NoStatusYet });
            self.settle();
        }
        let of_ladder = self.heal.take().map_or(HealOutcome::NoStatusYet, |answer| answer.outcome.into());
        let of_shims =
            self.life.current_mut().and_then(|spawn| spawn.shims_mut().heal(server, &mut self.services.out));
        match of_shims.filter(|_| of_ladder != HealOutcome::Started).unwrap_or(of_ladder) {
            HealOutcome::NoStatusYet | HealOutcome::Connected
                if server.is_some_and(|server| self.view().lacks(server)) =>
            {
                HealOutcome::UnknownServer
            }
            outcome => outcome,
        }
    }

    /// Takes a shim on, if it can tell which server that stands in front of. The pane's owner fills in the folders.
    #[cfg_attr(not(unix), allow(dead_code, reason = "there are no shims"))]
    pub fn attach(&mut self, now: Now, id: ShimId, hello: &Hello) -> Option<Welcome> {
        let (name, has_lost_state) = self.life.current_mut()?.attach(id, hello)?;
        self.services.episodes.shim_began(&name);
        self.handle(now, Input::Tick);
        let settings = Settings::clone(&self.services.settings);
        Some(Welcome { name, settings, has_lost_state, cache_dir: None, journal_dir: None })
    }

    /// A shim replaces its server's process without blocking the CLI. Only the CLI can start a config that has changed.
    fn replace(&mut self, server: &str, cuts_calls: bool) {
        if let Some(spawn) = self.life.current_mut() {
            let is_outdated = spawn.server_table().outdated().any(|outdated| outdated == server);
            if !is_outdated && spawn.shims_mut().replace(server, cuts_calls, &mut self.services.out) {
                return;
            }
            spawn.write_off_calls(server, cuts_calls);
        }
        self.services.runner.queue(Event::Replace(server.into()));
    }

    /// Does all that is due, and works out when more will be.
    fn settle(&mut self) {
        let (now, real) = (self.services.clock.now(), self.services.clock.real());
        if self.link.stops_at().is_some_and(|at| at <= real) {
            self.link.stopped();
            self.close(Effect::Abort(Stop::Requested));
        }
        if self.view().hold_deadline().is_some_and(|until| until <= real) {
            self.release();
        }
        if self.view().interrupt_deadline().is_some_and(|deadline| deadline <= now) {
            self.turn_began();
        }
        if let Some(spawn) = self.life.current_mut() {
            spawn.tend(&mut self.services);
            spawn.take_unloaded().into_iter().for_each(|notice| self.telling().notice_of_ladder(notice));
        }
        self.close_if_drained();
        self.consult_policy();
        self.do_without_policy();
        self.life.reachable_mut().into_iter().for_each(|spawn| spawn.add_notes_to_turn(&mut self.services));
        self.consult_policy();
        self.report_hold();
        self.flush_requests();
        self.link.outbound().flush(&mut self.services.out);
        if !self.life.current().is_some_and(|spawn| spawn.awaits_answers(now)) {
            self.services.secrets.shrink();
        }
        let stop = self.link.stops_at().filter(|at| *at < u64::MAX);
        let (timer, promise) =
            (self.view().next_timer(), self.view().hold_deadline().into_iter().chain(stop).min());
        self.services.clock.wake_for(timer, promise);
    }

    fn report_hold(&mut self) {
        let hold = self.view().hold();
        if hold.as_ref() != self.hold.as_deref() {
            self.hold = hold.clone().map(Box::new);
            self.services.out.report(Report::Hold(hold));
        }
    }

    /// Runs the policy until it has heard all that is due.
    fn consult_policy(&mut self) {
        while let (now, outline) = (self.services.clock.now(), self.view().outline())
            && let Some(event) = self.services.runner.next_event(now, outline)
        {
            self.step(event);
        }
    }

    /// Says whether the policy wants a demand held.
    fn step(&mut self, event: Event) -> bool {
        let context = self.view().context();
        let actions = self.services.run_policy(|runner, services| runner.step(&context, event, services));
        let holds = actions.contains(&Action::HoldInput);
        actions.into_iter().for_each(|action| self.perform(action));
        self.telling().follow_tries();
        holds
    }

    fn perform(&mut self, action: Action) {
        let Self { life, repairs, services, .. } = self;
        let now = services.clock.now();
        match action {
            Action::AskStatus(token) => repairs.ask_status(Some(token), life, services),
            Action::Reconnect(reconnect) => repairs.reconnect(reconnect, life, services),
            Action::Restart(token) => repairs.restart(token, life, services),
            Action::Probe(_)
            | Action::CutCalls
            | Action::Start
            | Action::SetAside
            | Action::Stop
            | Action::Forward(_)
            | Action::Recall(_)
            | Action::Fail(_) => {
                services
                    .runner
                    .queue(Denial::never("that action is for a shim, and this is an agent").to_event(None));
            }
            Action::Record(notice) if notice.state == types::Phase::Checking => {}
            Action::Record(notice) if services.stats.allows_notice(now) => {
                self.telling().notice_of_ladder(notice)
            }
            Action::Page(server) if services.stats.allows_page(now) => {
                self.telling().page(Source::Ladder, server)
            }
            Action::Tell(note) if services.notes.add(&note, now) => {}
            Action::Record(_) | Action::Page(_) | Action::Tell(_) => services.runner.tells_too_much(),
            Action::Withdraw(server) => services.notes.withdraw(&server),
            Action::ReleaseInput => self.release(),
            // Only a heal that somebody asked for earns a restart.
            Action::AnswerHeal(answer) if self.heal.is_some_and(|asked| asked.token == answer.token) => {
                self.heal = Some(answer);
                if answer.outcome == types::HealOutcome::Started {
                    repairs.grant_restart();
                }
            }
            Action::AnswerHeal(_) | Action::HoldInput => {}
            Action::ReportMissing(names) => {
                services.out.report(Report::Missing(services.stats.set_missing(names).into()))
            }
        }
        self.flush_requests();
    }

    /// With no policy at work, the operator is told, and nothing is worth a wait but what `strict` insists on.
    fn do_without_policy(&mut self) {
        let Some(trouble) = self.services.runner.stranded() else { return };
        self.services
            .stats
            .stranded(trouble)
            .into_iter()
            .for_each(|notice| self.telling().notice_of_ladder(notice));
        if let Some(mut names) = self.services.runner.abandon_load() {
            names.retain(|name| self.view().observed().is_none() || self.view().lacks(name));
            self.perform(Action::ReportMissing(names));
        }
        if !self.life.reachable().is_some_and(|spawn| self.link.awaits_start(spawn, &self.services.settings))
        {
            self.release();
        } else if self.link.take_poll(self.services.clock.now()) {
            self.repairs.ask_status(None, &mut self.life, &mut self.services);
        }
    }

    fn telling(&mut self) -> Telling<'_> {
        let is_safe_profile = self.view().is_safe_profile();
        let (spawn, outbound) = (self.life.current_mut(), self.link.outbound());
        Telling { spawn, outbound, services: &mut self.services, is_safe_profile }
    }

    fn flush_requests(&mut self) {
        self.life.reachable_mut().into_iter().for_each(|spawn| spawn.flush_requests(&mut self.services));
    }

    fn client_sent(&mut self, arrival: u64, mut bytes: &[u8]) {
        if self.life.current().is_none() {
            return self.link.defer(arrival, bytes);
        }
        while let Some(piece) =
            self.life.reachable().and_then(|spawn| self.link.next_piece(&mut bytes, spawn, &self.services))
        {
            match piece {
                Piece::Line(line) => self.client_line(arrival, &line),
                Piece::Head(head) => {
                    self.turn_began();
                    self.towards_cli(|link, spawn, services| link.client_head(&head, spawn, services));
                }
                Piece::Rest(rest) => self
                    .life
                    .reachable_mut()
                    .into_iter()
                    .for_each(|spawn| spawn.pass_rest(rest, &mut self.services.out)),
            }
        }
    }

    /// While a server is in doubt, the policy hears of a message at once, and may have it held.
    fn client_line(&mut self, arrival: u64, line: &[u8]) {
        let frame = FromClient::parse(line);
        let wants_held = matches!(frame, FromClient::Message)
            && self.link.is_flowing()
            && self.life.reachable().is_some_and(|spawn| spawn.server_table().has_doubts())
            && {
                self.services.runner.expect_demand();
                self.consult_policy();
                self.step(Event::Demand)
            };
        self.towards_cli(|link, spawn, services| {
            link.client_line((frame, line), arrival, wants_held, spawn, services)
        });
    }

    fn turn_began(&mut self) {
        self.link.turn_began().iter().for_each(|line| self.client_line(self.services.clock.real(), line));
    }

    /// Across a restart, a hold lasts until there is a CLI to take the messages.
    fn release(&mut self) {
        if self.link.is_holding() {
            self.towards_cli(Link::open);
            self.close_if_drained();
        }
    }

    fn towards_cli(&mut self, pass: impl FnOnce(&mut Link, &mut Spawn, &mut Services) -> Result<(), Stop>) {
        if let Some(Err(why)) =
            self.life.reachable_mut().map(|spawn| pass(&mut self.link, spawn, &mut self.services))
        {
            self.close(Effect::Abort(why));
        }
    }

    fn close_if_drained(&mut self) {
        if let Some(spawn) = self.life.reachable_mut().filter(|_| self.link.is_drained())
            && spawn.finish_input(&mut self.services)
        {
            self.close(Effect::CloseCli);
        }
    }

    fn close(&mut self, how: Effect) {
        if matches!(how, Effect::Abort(_)) {
            self.life.current_mut().into_iter().for_each(Spawn::told_to_end);
        }
        self.life.close();
        self.services.out.effect(how);
    }

    fn cli_sent(&mut self, number: u64, mut bytes: &[u8]) {
        if self.life.spawn().map(Spawn::number) != Some(number) {
            return self.link.outbound().former_sent(number, bytes);
        }
        if !bytes.is_empty() {
            self.repairs.heard_from(number);
        }
        while let Some(line) = self.link.outbound().next_line(&mut bytes, &mut self.services.out) {
            let frame = if line.ends_with(b"\n") { FromCli::parse(&line) } else { FromCli::glance(&line) };
            self.link.outbound().pass(&frame, &line, bytes.len(), &mut self.services.out);
            let has_tasks = self.life.current().is_some_and(|spawn| spawn.activity().has_background_tasks());
            self.link.follow_turns(&frame, has_tasks);
            match self.life.current_mut().and_then(|spawn| spawn.hear(frame, &line, &mut self.services)) {
                Some(FrameOutcome::TurnBegan) => self.turn_began(),
                Some(FrameOutcome::RulesListed(rules)) => {
                    self.repairs.rules_listed(rules, &mut self.life, &mut self.services)
                }
                Some(FrameOutcome::NotRestored(error)) => self.close(Effect::Abort(Stop::NotRestored(error))),
                None => {}
            }
        }
    }

    /// With no CLI, a signal is dropped: the next one must not get it.
    fn signal(&mut self, number: Option<i32>, ends: bool) {
        if let Some(number) = number.filter(|_| self.life.spawn().is_some()) {
            self.services.out.effect(Effect::Signal(number));
        }
        if ends && !self.life.is_vacant() {
            self.life.current_mut().into_iter().for_each(Spawn::told_to_end);
            self.life.dismiss();
            if self.life.is_vacant() {
                self.link.cli_ended();
            }
        }
    }

    /// The session ends with the CLI, if one runs, unless that is making way for a restart.
    fn lose_cli(&mut self) {
        let Some(number) = self.life.exit() else { return };
        if self.life.is_vacant() {
            self.link.cli_ended()
        } else {
            self.link.cli_restarts()
        }
        self.repairs.spawn_exited();
        self.services.runner.queue(Event::SpawnExited(number));
        self.services.out.report(Report::Gone(number));
    }
}
