//! What a client and its CLI have agreed on, so that a new CLI can be brought to the same point.

use serde_json::{Map, Value, json};

use super::Obstacle;
use super::prefix::blank_prefix;
use crate::claude::frames::{ClientRequest, Init};
use crate::claude::{Invocation, PREFIX_VARIABLE};
use crate::text::shorten;

/// Requests that each undo the earlier ones of their kind, in the fields that they have.
const SETTERS: [&str; 5] =
    ["set_model", "set_permission_mode", "set_max_thinking_tokens", "set_has_subscribers", "mcp_set_servers"];

/// Requests whose effects add up.
const BUILDERS: [&str; 4] = ["initialize", "apply_flag_settings", "mcp_toggle", "register_repo_root"];

/// Requests that leave nothing behind, or only on disk. So do those that get, list or reload.
const PASSING: [&str; 16] = [
    "interrupt",
    "cancel_async_message",
    "stop_task",
    "background_tasks",
    "file_suggestions",
    "read_file",
    "rewind_files",
    "seed_read_state",
    "rename_session",
    "set_color",
    "update_settings",
    "mcp_status",
    "mcp_call",
    "mcp_message",
    "mcp_reconnect",
    "mcp_read_resource",
];

/// The most requests, and the most bytes of them, that are kept for a replay.
const MOST_REQUESTS: usize = 1024;
const MOST_BYTES: usize = 16 << 20;

/// Flags that would act twice, even before a turn.
const NEVER_AGAIN: [&str; 4] = ["--worktree", "-w", "--teleport", "--from-pr"];

/// Flags whose meaning a resumed CLI would lose.
const NOT_RESUMABLE: [&str; 3] = ["--max-budget-usd", "--task-budget", "--no-session-persistence"];

/// Flags that choose a conversation, apart from `--resume`.
const CHOOSERS: [&str; 7] = [
    "--continue",
    "-c",
    "-r",
    "--resume-session-at",
    "--resume-drops-turn",
    "--fork-session",
    "--session-id",
];

/// Where permission rules come from that a new CLI has again.
const LASTING_SOURCES: [&str; 7] = [
    "userSettings",
    "projectSettings",
    "localSettings",
    "flagSettings",
    "policySettings",
    "toolsNarrowing",
    "mcpServerPolicy",
];

#[derive(Clone, Default)]
pub struct Agreement {
    requests: Vec<Kept>,
    /// Set once a user message has gone in.
    conversation: Option<Box<Conversation>>,
    obstacle: Option<Obstacle>,
    /// The model may be another than the arguments name.
    has_changed_model: bool,
}

#[derive(Clone)]
struct Kept {
    /// The client's id for it, until it is answered.
    open: Option<Box<str>>,
    body: Value,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Conversation {
    id: String,
    cwd: String,
    model: String,
    mode: String,
    /// The CLI has nothing to resume under an id until the model has replied under it.
    saved: bool,
    state_frames: bool,
}

impl Agreement {
    /// Notes a request of the client's, and returns it if it is kept for a replay.
    pub fn request(&mut self, request: &ClientRequest<'_>) -> Option<&Value> {
        let subtype = &*request.subtype;
        if PASSING.contains(&subtype)
            || ["get_", "list_", "reload_"].iter().any(|verb| subtype.starts_with(verb))
        {
            return None;
        }
        self.has_changed_model |= subtype == "set_model";
        let known = SETTERS.contains(&subtype) || BUILDERS.contains(&subtype);
        let Some(body) = known.then(|| request.body()).flatten() else {
            self.obstruct(Obstacle::Request(format!("`{}`", shorten(subtype, 40))));
            return None;
        };
        self.requests.push(Kept { open: Some((*request.id).into()), bytes: body.to_string().len(), body });
        while self.requests.len() > 1
            && (self.requests.len() > MOST_REQUESTS
                || self.requests.iter().map(|kept| kept.bytes).sum::<usize>() > MOST_BYTES)
        {
            self.requests.remove(0);
            self.obstruct(Obstacle::Request("more than is kept".into()));
        }
        self.requests.last().map(|kept| &kept.body)
    }

    pub fn session_id(&self) -> Option<&str> {
        Some(&*self.conversation.as_ref()?.id).filter(|id| !id.is_empty())
    }

    /// Whether the request with this id is kept and has no answer yet.
    pub fn awaits(&self, id: &str) -> bool {
        self.requests.iter().any(|kept| kept.open.as_deref() == Some(id))
    }

    /// A request that failed changed nothing. A setter that worked makes earlier ones needless.
    pub fn answered(&mut self, id: &str, succeeded: bool) {
        let Some(index) = self.requests.iter().position(|kept| kept.open.as_deref() == Some(id)) else {
            return;
        };
        let mut kept = self.requests.remove(index);
        if succeeded {
            let later = self.requests.split_off(index);
            self.requests.retain(|earlier| {
                let undone = SETTERS.contains(&kept.subtype()) && kept.covers(earlier);
                earlier.subtype() == "initialize" || !(undone || earlier.body == kept.body)
            });
            kept.open = None;
            self.requests.push(kept);
            self.requests.extend(later);
        }
    }

    /// Whether a CLI that refuses this request would let the agent do more than the last one did.
    pub fn is_vital(request: &Value) -> bool {
        ["initialize", "apply_flag_settings", "set_permission_mode", "mcp_set_servers"]
            .iter()
            .any(|vital| request["subtype"] == *vital)
    }

    pub fn obstruct(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
    }

    pub fn message_sent(&mut self) {
        self.conversation.get_or_insert_default();
    }

    pub fn has_turns(&self) -> bool {
        self.conversation.is_some()
    }

    pub fn replied(&mut self) {
        self.conversation.get_or_insert_default().saved = true;
    }

    pub fn state_frame(&mut self, session: Option<&str>) {
        if let Some(conversation) = &mut self.conversation {
            conversation.state_frames = true;
            conversation.continues_as(session.unwrap_or_default());
        }
    }

    pub fn init(&mut self, init: &Init, invocation: &Invocation) {
        let conversation = self.conversation.get_or_insert_default();
        conversation.continues_as(&init.session_id);
        let model = std::mem::replace(&mut conversation.model, init.model.clone());
        self.has_changed_model |= !model.is_empty() && model != init.model;
        let before = std::mem::replace(&mut conversation.cwd, init.cwd.clone());
        if !before.is_empty() && before != init.cwd {
            self.obstruct(Obstacle::Moved);
        }
        self.forget_answered("set_model");
        self.mode(&init.permission_mode, invocation);
    }

    /// Leaving plan mode goes back to the mode before it, which a new CLI would not know.
    pub fn mode(&mut self, mode: &str, invocation: &Invocation) {
        let Some(conversation) = &mut self.conversation else { return };
        let before = std::mem::replace(&mut conversation.mode, mode.into());
        let before = if before.is_empty() { invocation.value("--permission-mode") } else { Some(&*before) };
        if mode == "plan" && before != Some("plan") {
            self.obstruct(Obstacle::PlanMode);
        }
        self.forget_answered("set_permission_mode");
    }

    fn forget_answered(&mut self, subtype: &str) {
        self.requests.retain(|kept| kept.open.is_some() || kept.subtype() != subtype);
    }

    pub fn requests(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.requests.iter().map(|kept| &kept.body)
    }

    /// The `env` of the client's last `apply_flag_settings` that had one.
    pub fn flag_env(&self) -> Option<&Map<String, Value>> {
        let applied = self.requests().rev().filter(|request| request["subtype"] == "apply_flag_settings");
        applied.filter_map(|request| request["settings"].get("env")).next()?.as_object()
    }

    pub fn turned_off(&self, server: &str) -> bool {
        let toggles =
            |request: &&Value| request["subtype"] == "mcp_toggle" && request["serverName"] == server;
        self.requests().rfind(toggles).is_some_and(|toggle| toggle["enabled"] == false)
    }

    /// Keeps the replay from setting the prefix again.
    pub fn drop_prefix(&mut self, invocation: &Invocation) {
        for kept in &mut self.requests {
            let launches = kept.subtype() == "initialize" && invocation.takes_settings_from_initialize();
            if launches || kept.body["settings"]["env"].get(PREFIX_VARIABLE).is_some() {
                let request =
                    kept.body.as_object_mut().map(|body| body.entry("settings").or_insert_with(|| json!({})));
                request.and_then(blank_prefix);
            }
        }
    }

    /// How to start a CLI that carries on where this one is.
    pub fn restart(&self, invocation: &Invocation) -> Result<Invocation, Obstacle> {
        let refuse = |names: &[&str]| {
            // Among bundled letters such as `-pc`, we can't tell flags from values.
            let bundled = |name: &str| name.len() > 2 && !name.starts_with("--");
            let flag = invocation.flags().find(|flag| names.contains(&flag.name) || bundled(flag.name));
            flag.map_or(Ok(()), |flag| {
                Err(Obstacle::Flag(if bundled(flag.name) { "-…" } else { flag.name }.into()))
            })
        };
        self.obstacle.clone().map_or(Ok(()), Err)?;
        refuse(&NEVER_AGAIN)?;
        let mut next = invocation.clone();
        let Some(conversation) = &self.conversation else { return Ok(next) };
        refuse(&NOT_RESUMABLE)?;
        if !conversation.state_frames {
            return Err(Obstacle::NoStateFrames);
        } else if !conversation.saved
            || conversation.mode.is_empty()
            || next.var("CLAUDE_CODE_SKIP_PROMPT_HISTORY").is_some()
        {
            return Err(Obstacle::Unsaved);
        }
        next.remove_flags(&CHOOSERS);
        next.set_flag("--resume", &conversation.id);
        next.set_flag("--permission-mode", &conversation.mode);
        // The CLI gives a model's full name, and an argument may be an alias such as `sonnet`.
        if self.has_changed_model || next.value("--model").is_none() {
            next.set_flag("--model", &conversation.model);
        }
        if conversation.mode != "bypassPermissions" && next.has_flag("--dangerously-skip-permissions") {
            // That flag would beat the mode.
            next.remove_flags(&["--dangerously-skip-permissions"]);
            next.add_flag("--allow-dangerously-skip-permissions".into());
        }
        Ok(next)
    }

    /// Checks, in the answer to `list_permission_rules`, that a new CLI would have every deny and ask rule again.
    pub fn check_rules(listing: Option<&Value>, invocation: &Invocation) -> Result<(), Obstacle> {
        let state = listing.map(|listing| &listing["state"]).filter(|state| state["withheld"] != true);
        let rules = state.and_then(|state| state["rules"].as_array()).ok_or(Obstacle::UnlistedRules)?;
        // A permission callback can file a rule under `cliArg` too.
        let in_args = |rule: &str| {
            invocation.args.iter().any(|arg| {
                arg.to_string_lossy()
                    .split([',', '='])
                    .any(|part| part == rule || part.split(' ').any(|word| word == rule))
            })
        };
        let lasts = |rule: &Value| match rule["source"].as_str() {
            Some("cliArg") => rule["rule"].as_str().is_some_and(in_args),
            source => source.is_some_and(|source| LASTING_SOURCES.contains(&source)),
        };
        if rules.iter().all(|rule| rule["behavior"] == "allow" || lasts(rule)) {
            Ok(())
        } else {
            Err(Obstacle::Narrowed)
        }
    }
}

impl Kept {
    fn covers(&self, other: &Self) -> bool {
        let mut fields = other.body.as_object().into_iter().flat_map(Map::keys);
        self.subtype() == other.subtype() && fields.all(|field| self.body.get(field).is_some())
    }

    fn subtype(&self) -> &str {
        self.body["subtype"].as_str().unwrap_or_default()
    }
}

impl Conversation {
    fn continues_as(&mut self, id: &str) {
        if !id.is_empty() && self.id != id {
            self.id = id.into();
            self.saved = false;
        }
    }
}
