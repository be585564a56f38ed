//! Which entries for servers at a URL are safe to convert. The files are asked first, and then the server.

use std::time::Duration;

use mcpmend::internal::http::{Endpoint, Fault, publishes_oauth, serves_old_sse, try_handshake};
use tokio::time::timeout;

use crate::adapters::{Adapter, Place, Scope, Server, Source};
use crate::output::{folder, spinner};
use crate::peers::at_once;
use crate::shared::Config;
use crate::wrap::Target;

const PATIENCE: Duration = Duration::from_secs(10);

/// Whether an entry may be converted. Each reason is a clause that follows "skipped, as".
#[derive(Clone)]
pub enum Verdict {
    Safe,
    /// It is not converted now. If it has been, it stays so.
    NotNow(String),
    /// If it has been converted, it is handed back.
    Unsafe(String),
}

impl Verdict {
    /// Gives each target the verdicts on those of its remote entries that are `meant`.
    pub async fn pass_on(mut targets: Vec<&mut Target>, place: &Place, is_meant: impl Fn(&str) -> bool) {
        let (settings, mut visits) =
            (Config::load().map(|it| it.options.settings).unwrap_or_default(), Vec::new());
        for (index, target) in targets.iter_mut().enumerate() {
            let Some((agent, source)) = target.agent.clone() else { continue };
            for server in
                agent.servers_of(&source, place).into_iter().filter(|it| it.is_at_url() && is_meant(&it.name))
            {
                let name = server.name.clone();
                match by_files(agent, &source, &server, place, settings.leaves_alone(&name)) {
                    Ok(endpoint) => {
                        visits.push(async move { (index, name, by_server(&endpoint, agent).await) })
                    }
                    Err(verdict) => drop(target.verdicts.insert(name, verdict)),
                }
            }
        }
        let spinner = (!visits.is_empty()).then(spinner);
        spinner.iter().for_each(|it| it.set_message("Trying the remote servers"));
        for (index, name, verdict) in at_once(visits.into_iter()).await {
            targets[index].verdicts.insert(name, verdict);
        }
    }
}

/// Where to ask, if the files leave the verdict open.
fn by_files(
    agent: &Adapter,
    source: &Source,
    server: &Server,
    place: &Place,
    is_ignored: bool,
) -> Result<Endpoint, Verdict> {
    let (title, not_now) = (agent.title, |why: &str| Err(Verdict::NotNow(why.into())));
    if !agent.remote.converts {
        return not_now(&format!(
            "it is a remote server, and {title} has not been tested with a shim for one"
        ));
    } else if source.scope != Scope::User {
        return not_now("it is a remote server, and those get a shim only in your own main settings");
    } else if let Some(why) = (agent.forbids_shims)(place, source) {
        return Err(Verdict::Unsafe(why.trim_start_matches("skipped, as ").into()));
    } else if let Some(other) = agent.other_file_with(&server.name, source, place) {
        return Err(Verdict::Unsafe(format!(
            "{title} merges its entry with the one in {}",
            folder(&other.path)
        )));
    } else if let Some(why) = (agent.remote.obstacle)(place, &server.entry) {
        return Err(Verdict::Unsafe(why.into()));
    } else if !server.is_remote() {
        return Err(Verdict::Safe);
    } else if is_ignored {
        return not_now("it is left alone, by the setting `ignore` or `only`");
    } else if server.turned_off_by.is_some() {
        return not_now("it is turned off, and so was not tried");
    }
    agent
        .endpoint_of(place, server)
        .unwrap_or_else(|error| Err(format!("{error:#}")))
        .map_err(Verdict::NotNow)
}

async fn by_server(endpoint: &Endpoint, agent: &Adapter) -> Verdict {
    let again = |fault: Fault| format!("its handshake has failed ({fault}); `mcpmend check` says more");
    let ask = async {
        // It may answer with no token too, but a user who has signed in would become anonymous.
        if publishes_oauth(endpoint).await.map_err(again)? {
            return Err(format!("it offers a sign-in by OAuth, which only {} can do", agent.title));
        }
        match try_handshake(endpoint, agent.client, false).await {
            Ok(_) => Ok(()),
            Err(Fault::SignIn) => Err(format!("it asks for a sign-in, which only {} can do", agent.title)),
            Err(fault) if !fault.is_outage() && serves_old_sse(endpoint).await => {
                Err("it speaks the older SSE transport".into())
            }
            Err(fault) => Err(again(fault)),
        }
    };
    let silence = || Err(format!("it has not answered in {} s; try again once it works", PATIENCE.as_secs()));
    timeout(PATIENCE, ask)
        .await
        .unwrap_or_else(|_| silence())
        .map_or_else(Verdict::NotNow, |()| Verdict::Safe)
}
