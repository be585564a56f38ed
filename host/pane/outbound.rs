//! From the CLI to the client: following what passes, taking out what is ours, and adding notices.

use std::path::Path;

use serde_json::json;

use super::activity::Asker;
use super::decide::other_event;
use super::inbound::STREAM_EARLY;
use super::requests::{Initialize, id_prefix};
use super::{Pane, Report};
use crate::launch::MCP_JSON;
use crate::observed;
use crate::policy::wit;
use crate::protocol::{self, Answer, ENTER_WORKTREE, FromCli, Init, LONG_LINE, MAX_SERVERS, Piece, Splitter};
use crate::status::{Notice, Phase, Problem};
use crate::text::shorten;

#[derive(Default)]
pub struct Outbound {
    /// The client has had part of a line, so nothing may be put in.
    pub mid_line: bool,
    /// A frame after an error `result` spoils the SDKs' typed errors, so notices wait for the next message.
    pub after_error: bool,
    /// The size of the last read, which the buffer for the client is made ready for.
    pub expected: usize,
    /// The long line that is streaming is an answer of ours.
    swallowing: bool,
    notices: Vec<Notice>,
    /// The output of spawns that have been replaced, and those of its lines that have yet to pass.
    pub late: Splitter,
    late_lines: Vec<u8>,
    late_state_frames_are_ours: bool,
}

impl Pane {
    pub(super) fn cli_sent(&mut self, number: u64, bytes: &[u8]) {
        let Some(spawn) = self.spawn.as_mut().filter(|spawn| spawn.number == number) else {
            return self.replaced_cli_sent(bytes);
        };
        let mut lines = std::mem::take(&mut spawn.lines);
        self.outbound.expected = bytes.len();
        lines.split(bytes, |piece| match piece {
            Piece::Line(line) if protocol::is_delta(line) || self.follow(FromCli::parse(line), line) => {
                self.write_to_client(line)
            }
            Piece::Rest(rest) if !self.outbound.swallowing => {
                self.write_to_client(rest);
                self.flush_notices();
            }
            Piece::Line(_) | Piece::Rest(_) => {}
        });
        let long = |head: &[u8]| head.len() > if protocol::is_bulk(head) { STREAM_EARLY } else { LONG_LINE };
        if let Some(head) = lines.stream_if(long) {
            self.outbound.swallowing = !self.follow(FromCli::glance(&head), &head);
            if !self.outbound.swallowing {
                self.write_to_client(&head);
            }
        }
        if let Some(spawn) = &mut self.spawn {
            spawn.lines = lines;
        }
    }

    /// What a replaced spawn says is still the client's, but changes nothing.
    fn replaced_cli_sent(&mut self, bytes: &[u8]) {
        let Outbound { late, late_lines, late_state_frames_are_ours, .. } = &mut self.outbound;
        late.split(bytes, |piece| match piece {
            Piece::Line(line) if is_ours(&FromCli::parse(line), self.seed, *late_state_frames_are_ours) => {}
            Piece::Line(line) => late_lines.extend(line),
            // Its start was ours, or has had a newline put after it.
            Piece::Rest(_) => {}
        });
    }

    /// Notes what a line changes, and says whether it is the client's.
    fn follow(&mut self, frame: FromCli<'_>, line: &[u8]) -> bool {
        let (now, real) = (self.clock.now(), self.clock.real());
        let Some(spawn) = &mut self.spawn else { return true };
        let ours = is_ours(&frame, self.seed, spawn.state_frames_are_ours);
        match frame {
            FromCli::Other => {}
            FromCli::Result { is_error } => {
                self.outbound.after_error = is_error;
                spawn.activity.result(now);
            }
            _ if self.resuming.is_some() => {}
            FromCli::Answer(id) if ours => self.our_answer(&id, &Answer::parse(line)),
            FromCli::Answer(id) => self.clients_answer(&id, line),
            FromCli::Request(id) => spawn.activity.asked(Asker::Cli, &id, false, now),
            FromCli::Cancel(id) => drop(spawn.activity.close(Asker::Cli, &id, now)),
            FromCli::PermissionMode(mode) => spawn.session.mode(&mode, &spawn.invocation),
            FromCli::BackgroundTasks { any } => spawn.activity.background_tasks(any, now),
            FromCli::State { idle, session, .. } => {
                spawn.activity.state(idle, now);
                spawn.session.state_frame(session.as_deref());
            }
            FromCli::Init(init) => {
                spawn.has_moved &= spawn.invocation.cwd != Path::new(&init.cwd);
                spawn.session.init(&init, &spawn.invocation);
                if let Some(servers) = init.servers() {
                    self.decider.queue(wit::Event::Frame(Init::for_policy(&servers)));
                    self.observe(servers.into());
                }
                self.turn_started();
            }
            FromCli::Assistant(calls) => {
                spawn.session.replied();
                let servers = spawn.observed.as_deref().filter(|_| !calls.is_empty()).unwrap_or_default();
                let prefixes = observed::prefixes(servers);
                for call in calls {
                    spawn.has_moved |= call.tool == ENTER_WORKTREE;
                    for index in observed::owners(&prefixes, call.tool) {
                        spawn.activity.called(call.id, &servers[index].name, now);
                    }
                }
            }
            FromCli::User => {
                for (id, call) in spawn.activity.calls.extract_if(.., |(id, _)| protocol::mentions(line, id))
                {
                    spawn.roster.call_ended(&call.server, real);
                    if let Some(frame) = protocol::failed_call(line, &id, &call.server) {
                        self.decider.queue(wit::Event::Frame(frame));
                    } else if spawn.roster.get(&call.server).is_some_and(|record| record.in_episode)
                        && protocol::all_worked(line)
                    {
                        self.decider.queue(other_event("call-worked", &json!({ "server": call.server })));
                    }
                }
            }
        }
        !ours
    }

    fn clients_answer(&mut self, id: &str, line: &[u8]) {
        let Some(spawn) = &mut self.spawn else { return };
        if matches!(&spawn.requests.initialize, Initialize::Out(out) if **out == *id) {
            spawn.requests.initialize = Initialize::Done;
        }
        if spawn.session.awaits(id) {
            spawn.session.answered(id, !Answer::parse(line).is_refusal());
        }
        if spawn
            .activity
            .close(Asker::Client, id, self.clock.now())
            .is_some_and(|request| request.changes_servers)
        {
            self.decider.queue(other_event("servers-changed", &json!({})));
        }
    }

    pub(super) fn notice(&mut self, notice: wit::Notice) {
        let notice = Notice {
            server: shorten(&notice.server, protocol::MAX_NAME_BYTES),
            episode: notice.episode,
            state: notice.state.into(),
            step: shorten(&notice.step, 40),
            error: notice.error.map(|error| shorten(&error, 300)),
            safe_profile: self.is_safe_profile(),
            timestamp: self.clock.timestamp(),
        };
        self.counters.episodes += u32::from(notice.episode > self.last_episode);
        self.counters.repairs += u32::from(notice.state == Phase::Ok);
        self.counters.give_ups += u32::from(notice.state == Phase::GaveUp && notice.episode > 0);
        self.last_episode = self.last_episode.max(notice.episode);
        if let Some(record) = self.spawn.as_mut().and_then(|spawn| spawn.roster.get(&notice.server)) {
            record.in_episode = notice.state != Phase::Ok;
        }
        self.reports.push_back(Report::Notice(notice.clone()));

        // While they wait, only the last state of each row matters.
        let waiting = &mut self.outbound.notices;
        waiting.retain(|earlier| (&earlier.server, earlier.episode) != (&notice.server, notice.episode));
        if waiting.len() == MAX_SERVERS {
            waiting.remove(0);
        }
        waiting.push(notice);
        self.flush_notices();
    }

    pub(super) fn notice_unloaded(&mut self, problem: Problem) {
        self.notice(wit::Notice {
            server: problem.server.unwrap_or_else(|| MCP_JSON.into()),
            episode: 0,
            state: wit::Phase::GaveUp,
            step: "load".into(),
            error: Some(format!("{} {}", problem.message, problem.fix)),
        });
    }

    pub(super) fn flush_notices(&mut self) {
        if self.outbound.mid_line {
            return;
        }
        let late = std::mem::take(&mut self.outbound.late_lines);
        self.write_to_client(&late);
        if !self.outbound.after_error {
            for notice in std::mem::take(&mut self.outbound.notices) {
                self.write_to_client(notice.frame().as_bytes());
            }
        }
    }

    /// A line that the last CLI left unfinished must not swallow the first line of this one.
    pub(super) fn outbound_began(&mut self) {
        if self.outbound.mid_line {
            self.write_to_client(b"\n");
        }
    }

    /// The last line passes as it is, without a newline, unless it is the start of an answer of ours.
    pub(super) fn outbound_ended(&mut self, last: &[u8], state_frames_are_ours: bool) {
        self.outbound.late_state_frames_are_ours = state_frames_are_ours;
        if !is_ours(&FromCli::glance(last), self.seed, false) {
            self.write_to_client(last);
        }
    }
}

fn is_ours(frame: &FromCli<'_>, seed: u64, state_frames_are_ours: bool) -> bool {
    match frame {
        FromCli::Answer(id) => id.starts_with("mcpmend-") && id.starts_with(&id_prefix(seed)),
        FromCli::State { host_only, .. } => *host_only && state_frames_are_ours,
        _ => false,
    }
}
