//! Setting up a new process as the client had set up the old one, and finding out what differs.
//!
//! The steps are the handshake, then the log level, the subscriptions and the lists, and last the client's roots.
//! How far they have got is kept in the [`Process`], so it ends with that.

use super::client_end::ClientEnd;
use super::server::Server;
use crate::mcp::{Kind, List, Request, write};
use crate::policy::types::Millis;
use crate::shim::changes::{Change, Changes};
use crate::shim::process::{InternalRequest, Process, Stage};
use crate::shim::services::Services;
use crate::shim::session::Session;

/// The longest that calls wait for a new process to list its tools, and to ask for the client's roots.
const SETUP: Millis = 10_000;

/// The longest that calls wait for a server at a URL to say that it is back. One request that hangs must not hold up all others.
const REJOIN: Millis = 3000;

/// Calls wait this long after a new process has been given the client's roots, as a server does not say when it has
/// applied them. `server-filesystem`, for one, first looks at each on disk.
const APPLYING_ROOTS: Millis = 300;

/// Sends the handshake, or a ping if a server at a URL may still have the session. A copy of a client's request keeps its id, as the server is known to take ids of that form.
pub fn begin(session: &Session, server: &mut Server, services: &mut Services) {
    let is_only_asked = server.has_remote_session || (services.is_remote() && session.initialize().is_none());
    server.process.rejoin_ends = is_only_asked.then(|| services.clock.now() + REJOIN);
    if server.has_remote_session {
        let id = server.own_id();
        services.out.write_to_server(write::probe(&id, None));
        return server.process.add_internal_request(id, InternalRequest::Rejoin);
    }
    let initialize = session.initialize();
    let id = if let Some(request) = initialize {
        services.out.write_to_server(&request.line[..]);
        request.id.clone()
    } else {
        let id = server.own_id();
        services.out.write_to_server(write::probe(&id, session.envelope()));
        id
    };
    server.process.add_internal_request(id, InternalRequest::Handshake(initialize.cloned()));
}

pub fn answered(
    request: InternalRequest,
    result: &str,
    client: &mut ClientEnd,
    server: &mut Server,
    services: &mut Services,
) {
    let ClientEnd { session, changes, .. } = client;
    match request {
        InternalRequest::Handshake(initialize) => {
            initialize.inspect(|request| session.remember(request, result, &mut server.memory));
            for change in session.reintroduce(result, server.is_put_off()) {
                changes.add(change);
                // Only the client's own requests bring all that is remembered up to date.
                server.memory.note_listed(None);
            }
            send_setup(session, server, services);
        }
        InternalRequest::Rejoin => send_setup(session, server, services),
        InternalRequest::Setup(request @ Request { kind: Kind::List(list), .. }) => {
            session.remember(&request, result, &mut server.memory);
            if list == List::Tools {
                tools_listed(result, client, server, services);
            } else if session.differs(list, result) {
                services.out.write_to_client(session.list_changed(list));
            }
        }
        InternalRequest::MoreTools => tools_listed(result, client, server, services),
        InternalRequest::Setup(_) => {}
    }
}

/// The model is told if the log level or a subscription could not be restored. An error for a list is passed over.
pub fn setup_refused(request: &InternalRequest, changes: &mut Changes) {
    if let InternalRequest::Setup(Request { kind: Kind::SetLevel | Kind::Subscribe, .. }) = request {
        changes.add(Change::RefusedSetup);
    }
}

pub fn roots_answered(process: &mut Process, now: Millis) {
    if process.awaits_roots || process.stage == Stage::Replaying {
        (process.awaits_roots, process.roots_apply_until) = (false, Some(now + APPLYING_ROOTS));
    }
}

/// Ends the setup once the process has answered all of it, or its time is up.
pub fn end_if_due(client: &mut ClientEnd, server: &mut Server, services: &mut Services) {
    let now = services.clock.now();
    if server.process.rejoin_ends.take_if(|end| *end <= now).is_some() {
        server.process.forget_internal_requests();
        send_setup(&client.session, server, services);
    }
    let process = &mut server.process;
    process.roots_apply_until.take_if(|until| *until <= now);
    let is_done = !process.has_internal_requests() && !process.awaits_roots;
    if process.setup_ends.take_if(|end| is_done || *end <= now).is_none() {
        return;
    } else if std::mem::take(&mut process.awaits_roots) && !server.requests.are_open() {
        server.memory.note_roots(false);
    }
    if std::mem::take(&mut client.session.has_unchecked_tools) {
        client.changes.add(Change::Unlisted);
    }
    server.come_up_if_ready(&client.session, services);
}

fn send_setup(session: &Session, server: &mut Server, services: &mut Services) {
    let process = &mut server.process;
    process.rejoin_ends = None;
    if process.stage != Stage::Replaying {
        return;
    } else if session.is_open() && session.envelope().is_none() && !server.has_remote_session {
        services.out.write_to_server(write::initialized());
    }
    session.listeners().for_each(|request| services.out.write_to_server(&request.line[..]));
    for request in session.setup() {
        services.out.write_to_server(&request.line[..]);
        process.add_internal_request(request.id.clone(), InternalRequest::Setup(request.clone()));
    }
    services.out.write_to_client(session.resources_updated());
    (process.stage, process.has_handshake) = (Stage::Opening, true);
    process.setup_ends = Some(services.clock.now() + SETUP);
    process.awaits_roots =
        server.memory.asks_for_roots() && !server.has_remote_session && process.roots_apply_until.is_none();
}

/// Asks for the next page of tools. After the last page, it compares them with those that the client was given.
fn tools_listed(page: &str, client: &mut ClientEnd, server: &mut Server, services: &mut Services) {
    let (ClientEnd { session, changes, .. }, is_put_off) = (client, server.is_put_off());
    let Process { tools, redefined, .. } = &mut server.process;
    // With no shim, the model would have had this very list. So its words count too, as they may name an account.
    if is_put_off {
        redefined.extend(session.tools().redefined_in(page));
    }
    let listed_before = tools.len();
    // A page with no new tool counts as the last, as a server could hand out such cursors for ever.
    match tools.add_page(page).filter(|_| tools.len() > listed_before) {
        Some(cursor) => {
            let id = server.own_id();
            services.out.write_to_server(write::list_tools(&id, Some(&cursor), session.envelope()));
            server.process.add_internal_request(id, InternalRequest::MoreTools);
        }
        None => {
            let (given, real) = (session.tools(), std::mem::take(tools));
            let mut texts = std::mem::take(redefined);
            changes
                .outdate(given.outdated_by(&real, is_put_off).map(|name| (name.clone(), texts.remove(name))));
            if *given != real && is_put_off {
                server.memory.note_listed(None);
            }
            if *given != real || server.process.is_asked_for {
                services.out.write_to_client(session.list_changed(List::Tools));
            }
            session.set_tools(real);
        }
    }
}
