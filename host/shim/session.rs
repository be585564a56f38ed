//! What a client has set up with its server, so that a new process can be set up alike.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::changes::Change;
use super::memory::{Memory, Profile, Recalled};
use super::tools::{self, Tools};
use crate::json::members;
use crate::limits::MAX_NAME_BYTES;
use crate::mcp::{Kind, List, Request, is_same_id, write};
use crate::text::shorten;

/// Past this many subscriptions of one kind, further ones last only as long as their process.
const MOST_SUBSCRIPTIONS: usize = 10_000;

#[derive(Default)]
pub struct Session {
    /// None until the client has had the answer to its handshake, or to any request of the new era.
    handshake: Option<Handshake>,
    /// The client has followed its `initialize` with another message, normally `notifications/initialized`. Some servers take
    /// no request before that.
    has_gone_on: bool,
    level: Option<Request>,
    subscriptions: BTreeMap<String, Request>,
    listeners: Vec<Listener>,
    lists: Vec<Listing>,
    /// The tools as the client was last given them, or as a new process has listed them since.
    tools: Tools,
    /// A lazy server's tools have been given from memory, and no process has listed its own since.
    pub has_unchecked_tools: bool,
}

struct Handshake {
    client: Profile,
    /// The shim has answered it from memory.
    is_recalled: bool,
    /// The version of the protocol that the client has asked for.
    protocol: String,
    era: Era,
    /// None if a client of the new era has begun without `server/discover`.
    server: Option<Introduction>,
}

/// What a server says of itself in its handshake.
struct Introduction {
    identity: [Value; 2],
    protocol: Value,
    instructions: String,
    /// It pushes messages to Claude Code's model.
    has_channel: bool,
    has_logging: bool,
}

impl Introduction {
    fn read(result: &str) -> Self {
        let result: Value = serde_json::from_str(result).unwrap_or_default();
        let info = result.get("serverInfo").unwrap_or(&result["_meta"]["io.modelcontextprotocol/serverInfo"]);
        Self {
            identity: ["name", "version"].map(|key| info[key].clone()),
            protocol: result["protocolVersion"].clone(),
            instructions: result["instructions"].as_str().unwrap_or_default().into(),
            has_channel: !result["capabilities"]["experimental"]["claude/channel"].is_null(),
            has_logging: !result["capabilities"]["logging"].is_null(),
        }
    }
}

enum Era {
    Old { initialize: Request },
    New { envelope: Map<String, Value> },
}

struct Listener {
    request: Request,
    is_for_resources: bool,
    is_acknowledged: bool,
}

/// The first page of a list, as the client has it.
struct Listing {
    request: Request,
    /// A hash of the items. None if the list has more pages, as a change could be on any of them.
    digest: Option<u64>,
}

impl Session {
    pub fn has_handshake(&self) -> bool {
        self.handshake.is_some()
    }

    /// Whether the client has finished its handshake, so that a server may be sent any request.
    pub fn is_open(&self) -> bool {
        self.envelope().is_some() || (self.has_handshake() && self.has_gone_on)
    }

    /// The `_meta` members that the client puts on each request of the new era. None in the old era.
    pub fn envelope(&self) -> Option<&Map<String, Value>> {
        if let Era::New { envelope } = &self.handshake.as_ref()?.era { Some(envelope) } else { None }
    }

    pub fn initialize(&self) -> Option<&Request> {
        if let Era::Old { initialize } = &self.handshake.as_ref()?.era { Some(initialize) } else { None }
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub fn set_tools(&mut self, tools: Tools) {
        (self.tools, self.has_unchecked_tools) = (tools, false);
    }

    pub fn has_listed_tools(&self) -> bool {
        self.listing(List::Tools).is_some()
    }

    /// Whether the client waits for what the server pushes. Listening for changes of its lists does not count.
    pub fn relies_on_pushes(&self) -> bool {
        !self.subscriptions.is_empty()
            || self.listeners.iter().any(|listener| listener.is_for_resources)
            || self.introduction().is_some_and(|server| server.has_channel)
    }

    /// Whether the server has said that it takes a log level.
    pub fn has_logging(&self) -> bool {
        self.introduction().is_some_and(|server| server.has_logging)
    }

    fn introduction(&self) -> Option<&Introduction> {
        self.handshake.as_ref()?.server.as_ref()
    }

    pub fn went_on(&mut self) {
        self.has_gone_on = true;
    }

    /// Notes a request that has been sent to the server, or that the next process will get in its setup.
    pub fn asked(&mut self, request: &Request) {
        match request.kind {
            Kind::Initialize => *self = Self::default(),
            Kind::Unsubscribe => drop(request.params().uri.map(|uri| self.subscriptions.remove(&uri))),
            Kind::Listen if self.listeners.len() < MOST_SUBSCRIPTIONS => {
                let is_for_resources = request.params().resources().next().is_some();
                self.listeners.push(Listener {
                    request: request.clone(),
                    is_for_resources,
                    is_acknowledged: false,
                });
            }
            _ => {}
        }
    }

    /// Notes what the client has set up or learnt, now that the server has given it this `result`.
    /// It is remembered only if the process `is_fresh`: a call, such as a login, may have changed its lists.
    pub fn answered(&mut self, request: Request, result: &str, is_fresh: bool, memory: &mut Memory) {
        let lists_tools = request.kind == Kind::List(List::Tools);
        self.has_unchecked_tools &= !lists_tools;
        self.learn(&request, result, false);
        if !is_fresh {
            return;
        }
        self.remember(&request, result, memory);
        if let Some(handshake) = self.handshake.as_ref().filter(|it| lists_tools && !it.is_recalled) {
            // A channel is relied on from the handshake on, so such a server is never lazy.
            let has_channel = handshake.server.as_ref().is_some_and(|server| server.has_channel);
            memory.note_listed((self.tools.len() > 0 && !has_channel).then(|| handshake.client.clone()));
        }
    }

    /// The same for a `result` that the shim has given in the server's place.
    pub fn answered_for_server(&mut self, request: &Request, result: &str) {
        self.asked(request);
        self.learn(request, result, true);
    }

    fn learn(&mut self, request: &Request, result: &str, is_recalled: bool) {
        let params = request.params();
        let server = || request.kind.is_handshake().then(|| Introduction::read(result));
        let handshake = |era| Handshake {
            client: profile_in(request),
            is_recalled,
            protocol: params.protocol().unwrap_or_default().into(),
            era,
            server: server(),
        };
        if request.kind == Kind::Initialize {
            self.handshake = Some(handshake(Era::Old { initialize: request.clone() }));
        } else if self.handshake.is_none() {
            self.handshake = params.envelope().map(|envelope| handshake(Era::New { envelope }));
        }
        match request.kind {
            Kind::SetLevel => self.level = Some(request.clone()),
            Kind::Subscribe if self.subscriptions.len() < MOST_SUBSCRIPTIONS => {
                self.subscriptions.extend(params.uri.map(|uri| (uri, request.clone())));
            }
            Kind::List(list) => {
                if list == List::Tools {
                    if params.cursor.is_none() {
                        self.tools = Tools::default();
                    }
                    self.tools.add_page(result);
                }
                if params.cursor.is_none() {
                    self.lists.retain(|listing| listing.request.kind != request.kind);
                    self.lists.push(Listing { request: request.clone(), digest: digest(list, result) });
                }
            }
            _ => {}
        }
    }

    pub fn remember(&self, request: &Request, result: &str, memory: &mut Memory) {
        let Some(key) = self.key(request) else { return };
        if request.kind == Kind::List(List::Resources) && request.params().cursor.is_none() {
            memory.note_resources(memory.answer(&key).is_some_and(|before| before != result));
        }
        memory.note(key, result);
    }

    /// The remembered result for this request. An empty list of tools is never returned, as it would hide an outage.
    pub fn recall(&self, request: &Request, memory: &Memory) -> Option<String> {
        let is_fit = |result: &&str| request.kind != Kind::List(List::Tools) || has_tools(result);
        memory.answer(&self.key(request)?).filter(is_fit).map(Into::into)
    }

    /// Keeps the `error` with which the server has turned down a request that it does not know.
    pub fn remember_refusal(&self, request: &Request, error: &str, memory: &mut Memory) {
        let key = self.key(request).filter(|_| request.params().cursor.is_none());
        key.into_iter().for_each(|key| memory.note_refusal(key, error));
    }

    /// The same as [`Self::recall`] for a lazy server, which could be asked. So the answer must be what that would say:
    /// a refusal is repeated, resources that are known to change are not, and no client gets a handshake whose tools were listed for another.
    pub fn recall_faithfully(&self, request: &Request, memory: &Memory) -> Option<Recalled> {
        if let Some(error) = memory.refusal(&self.key(request)?) {
            return Some(Recalled::Refusal(error.into()));
        }
        let is_fit = match request.kind {
            Kind::List(List::Resources) if memory.resources_vary() => false,
            _ => self.has_handshake() || memory.was_listed_for(&profile_in(request)),
        };
        is_fit.then(|| self.recall(request, memory).map(Recalled::Result))?
    }

    /// Whether the server's good starts have all been with `initialize`.
    pub fn is_known_to_be_old(memory: &Memory) -> bool {
        let has = |what| memory.keys().any(|key| key.split(' ').nth(1) == Some(what));
        has("initialize") && !has("discover")
    }

    fn key(&self, request: &Request) -> Option<String> {
        let what = match request.kind {
            Kind::Initialize => "initialize",
            Kind::Discover => "discover",
            Kind::List(list) => list.member(),
            _ => return None,
        };
        let params = request.params();
        let protocol = params.protocol().or(self.handshake.as_ref().map(|handshake| &*handshake.protocol))?;
        Some(format!("{protocol} {what} {}", params.cursor.as_deref().unwrap_or_default()))
    }

    /// What a new process is sent after its handshake.
    pub fn setup(&self) -> impl Iterator<Item = &Request> {
        let lists = self.lists.iter().map(|listing| &listing.request);
        self.level.iter().chain(self.subscriptions.values()).chain(lists)
    }

    pub fn listeners(&self) -> impl Iterator<Item = &Request> {
        self.listeners.iter().map(|listener| &listener.request)
    }

    /// Marks a `subscriptions/listen` as acknowledged. Returns false if it was already, so that the client does not get a
    /// second acknowledgement from a new process.
    pub fn acknowledge(&mut self, id: &Value) -> bool {
        let listener = self.listeners.iter_mut().find(|listener| is_same_id(&listener.request.id, id));
        listener.is_none_or(|listener| !std::mem::replace(&mut listener.is_acknowledged, true))
    }

    /// The client's `subscriptions/listen` with this id, if that asks only for changes of the lists.
    pub fn listens_for_lists(&self, id: &Value) -> Option<&Request> {
        let own = |listener: &&Listener| is_same_id(&listener.request.id, id) && !listener.is_for_resources;
        self.listeners.iter().find(own).map(|listener| &listener.request)
    }

    pub fn stop_listening(&mut self, id: &Value) {
        self.listeners.retain(|listener| !is_same_id(&listener.request.id, id));
    }

    /// Takes in a new process's answer to the handshake, and says how that differs from the one before.
    /// With `by_words`, its instructions count too.
    pub fn reintroduce(&mut self, result: &str, by_words: bool) -> impl Iterator<Item = Change> + use<> {
        let new = Introduction::read(result);
        let known = self.handshake.as_mut().and_then(|handshake| handshake.server.as_mut());
        let changes = known.map(|known| {
            let identity = (known.identity != new.identity).then_some(Change::Identity);
            let protocol = (known.protocol != new.protocol).then_some(Change::Protocol);
            let instructions = (by_words && known.instructions != new.instructions)
                .then(|| Change::Instructions(shorten(&new.instructions, tools::LONGEST_TEXT)));
            *known = new;
            [identity, protocol, instructions]
        });
        changes.into_iter().flatten().flatten()
    }

    /// Whether a new process's `result` for a list differs, or may differ, from the one that the client has.
    pub fn differs(&self, list: List, result: &str) -> bool {
        self.listing(list).is_some_and(|known| known.digest.is_none() || known.digest != digest(list, result))
    }

    /// The notifications which tell the client that a list has changed.
    pub fn list_changed(&self, list: List) -> String {
        if self.envelope().is_none() {
            return write::list_changed(list, None);
        }
        let wish = format!("{}ListChanged", list.topic());
        let listeners = self.listeners().filter(|request| request.params().notifications[&wish] == true);
        listeners.map(|request| write::list_changed(list, Some(&request.id))).collect()
    }

    /// The notifications which tell the client that all that it subscribes to may have changed.
    pub fn resources_updated(&self) -> String {
        let updates = |request: &Request| -> String {
            request.params().resources().map(|uri| write::resource_updated(uri, Some(&request.id))).collect()
        };
        let old = self.subscriptions.keys().map(|uri| write::resource_updated(uri, None));
        old.chain(self.listeners().map(updates)).collect()
    }

    fn listing(&self, list: List) -> Option<&Listing> {
        self.lists.iter().find(|listing| listing.request.kind == Kind::List(list))
    }
}

fn profile_in(request: &Request) -> Profile {
    let params = request.params();
    let mut capabilities = params.capabilities().clone();
    capabilities.sort_all_objects();
    let name = shorten(params.client_name().unwrap_or_default(), MAX_NAME_BYTES);
    Profile { name, capabilities: tools::digest(&capabilities.to_string()) }
}

fn has_tools(result: &str) -> bool {
    let tools = members(result).remove(List::Tools.member());
    tools.is_some_and(|tools| {
        serde_json::from_str::<Vec<IgnoredAny>>(tools.get()).is_ok_and(|all| !all.is_empty())
    })
}

fn digest(list: List, result: &str) -> Option<u64> {
    let members = members(result);
    let is_whole = members.get("nextCursor").is_none_or(|cursor| cursor.get() == "null");
    is_whole.then(|| tools::digest(members.get(list.member()).map_or("", |items| items.get())))
}
