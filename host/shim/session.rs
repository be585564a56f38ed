//! What a client has set up with its server, so that a new process can be set up alike.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::memory::Memory;
use crate::json::members;
use crate::mcp::{Kind, List, Request, is_same_id, write};

/// Past this many subscriptions of one kind, further ones last only as long as their process.
const MOST_SUBSCRIPTIONS: usize = 10_000;

#[derive(Default)]
pub struct Session {
    /// None until the client has had an answer.
    greeting: Option<Greeting>,
    /// The client has gone on from its `initialize`. Some servers take nothing else before that.
    has_gone_on: bool,
    level: Option<Request>,
    subscriptions: BTreeMap<String, Request>,
    listeners: Vec<Listener>,
    lists: Vec<Listing>,
    tools: usize,
}

struct Greeting {
    protocol: String,
    era: Era,
}

enum Era {
    Old { initialize: Request },
    New { envelope: Map<String, Value> },
}

struct Listener {
    request: Request,
    is_acknowledged: bool,
}

/// The first page of a list, as the client has it.
struct Listing {
    request: Request,
    /// None if there are more pages, as a change could be on any.
    digest: Option<u64>,
}

impl Session {
    pub fn is_greeted(&self) -> bool {
        self.greeting.is_some()
    }

    /// Whether a server may be sent anything.
    pub fn is_open(&self) -> bool {
        self.envelope().is_some() || (self.is_greeted() && self.has_gone_on)
    }

    /// None in the old era.
    pub fn envelope(&self) -> Option<&Map<String, Value>> {
        if let Era::New { envelope } = &self.greeting.as_ref()?.era { Some(envelope) } else { None }
    }

    pub fn initialize(&self) -> Option<&Request> {
        if let Era::Old { initialize } = &self.greeting.as_ref()?.era { Some(initialize) } else { None }
    }

    pub fn tools(&self) -> usize {
        self.tools
    }

    pub fn went_on(&mut self) {
        self.has_gone_on = true;
    }

    /// The request has gone to a server, or will with the rest of the session.
    pub fn asked(&mut self, request: &Request) {
        match request.kind {
            Kind::Initialize => *self = Self::default(),
            Kind::Unsubscribe => drop(request.params().uri.map(|uri| self.subscriptions.remove(&uri))),
            Kind::Listen if self.listeners.len() < MOST_SUBSCRIPTIONS => {
                self.listeners.push(Listener { request: request.clone(), is_acknowledged: false });
            }
            _ => {}
        }
    }

    /// The client has had this `result` for it.
    pub fn answered(&mut self, request: Request, result: &str, memory: &mut Memory) {
        let params = request.params();
        let greeting = |era| Greeting { protocol: params.protocol().unwrap_or_default().into(), era };
        if request.kind == Kind::Initialize {
            self.greeting = Some(greeting(Era::Old { initialize: request.clone() }));
        } else if self.greeting.is_none() {
            self.greeting = params.envelope().map(|envelope| greeting(Era::New { envelope }));
        }
        self.remember(&request, result, memory);
        match request.kind {
            Kind::SetLevel => self.level = Some(request),
            Kind::Subscribe if self.subscriptions.len() < MOST_SUBSCRIPTIONS => {
                self.subscriptions.extend(params.uri.map(|uri| (uri, request)));
            }
            Kind::List(list) => {
                if list == List::Tools {
                    self.tools = count(list, result) + params.cursor.as_ref().map_or(0, |_| self.tools);
                }
                if params.cursor.is_none() {
                    self.lists.retain(|listing| listing.request.kind != request.kind);
                    self.lists.push(Listing { request, digest: digest(list, result) });
                }
            }
            _ => {}
        }
    }

    /// An empty list of tools would hide an outage, so none is kept.
    pub fn remember(&self, request: &Request, result: &str, memory: &mut Memory) {
        let is_toolless = request.kind == Kind::List(List::Tools) && count(List::Tools, result) == 0;
        if let Some(key) = self.key(request).filter(|_| !is_toolless) {
            memory.note(key, result);
        }
    }

    pub fn recall(&self, request: &Request, memory: &Memory) -> Option<String> {
        memory.answer(&self.key(request)?).map(Into::into)
    }

    fn key(&self, request: &Request) -> Option<String> {
        let what = match request.kind {
            Kind::Initialize => "initialize",
            Kind::Discover => "discover",
            Kind::List(list) => list.member(),
            _ => return None,
        };
        let params = request.params();
        let protocol = params.protocol().or(self.greeting.as_ref().map(|greeting| &*greeting.protocol))?;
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

    /// Says whether the client has yet to hear that this subscription stands.
    pub fn acknowledge(&mut self, id: &Value) -> bool {
        let listener = self.listeners.iter_mut().find(|listener| is_same_id(&listener.request.id, id));
        listener.is_none_or(|listener| !std::mem::replace(&mut listener.is_acknowledged, true))
    }

    pub fn stop_listening(&mut self, id: &Value) {
        self.listeners.retain(|listener| !is_same_id(&listener.request.id, id));
    }

    /// What to tell the client, now that a new process has given this `result` for a list.
    pub fn compare(&self, list: List, result: &str) -> String {
        let known = self.lists.iter().find(|listing| listing.request.kind == Kind::List(list));
        if known.is_none_or(|known| known.digest.is_some() && known.digest == digest(list, result)) {
            return String::new();
        } else if self.envelope().is_none() {
            return write::list_changed(list, None);
        }
        let wish = format!("{}ListChanged", list.topic());
        let listeners = self.listeners().filter(|request| request.params().notifications[&wish] == true);
        listeners.map(|request| write::list_changed(list, Some(&request.id))).collect()
    }
}

fn count(list: List, result: &str) -> usize {
    let items = members(result).remove(list.member());
    items
        .and_then(|items| serde_json::from_str::<Vec<IgnoredAny>>(items.get()).ok())
        .map_or(0, |items| items.len())
}

fn digest(list: List, result: &str) -> Option<u64> {
    let members = members(result);
    let items = members.get(list.member()).map(|items| items.get());
    let is_whole = members.get("nextCursor").is_none_or(|cursor| cursor.get() == "null");
    is_whole.then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(items))
}
