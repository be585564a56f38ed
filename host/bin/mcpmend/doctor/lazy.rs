//! The variables that have kept a lazy server from using its last good start.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use mcpmend::Problem;
use mcpmend::internal::supervisor::shim::good_starts;

use crate::agents::kind_of;
use crate::shared::Config;

pub const CODE: &str = "variable_differs";

/// The most variables that are named.
const MOST: usize = 8;

const ADVICE: &str = "If such a variable differs in each terminal window, and has no bearing on which account or data a server uses, add it to the `passing-variables` setting.";

/// One for each agent's latest conversation in these folders, about one `server` or all. These are no problems, as a
/// variable may well have been changed on purpose.
pub fn notes(folders: &[&Path], server: Option<&str>) -> Vec<Problem> {
    let cache = Config::load().ok().and_then(|config| config.options.cache_dir);
    let mut starts = cache.map(|cache| good_starts(&cache)).unwrap_or_default();
    starts.retain(|(_, start)| {
        folders.contains(&Path::new(&start.folder)) && server.is_none_or(|it| it == start.server)
    });
    let (mut seen, mut servers) = (HashSet::new(), BTreeMap::<_, Vec<&str>>::new());
    for (index, (client, start)) in starts.iter().enumerate() {
        if seen.insert((client, &start.folder, &start.server)) && start.was_missed {
            let earlier = starts[index + 1..].iter().filter(|(other, _)| other == client);
            let names =
                earlier.filter_map(|(_, other)| start.differences(other)).min_by_key(|names| names.len());
            names
                .filter(|names| !names.is_empty())
                .into_iter()
                .for_each(|names| servers.entry((client, names)).or_default().push(&start.server));
        }
    }
    let note = |((client, names), mut servers): ((&String, BTreeSet<&str>), Vec<&str>)| {
        let mut names = Vec::from_iter(names);
        names.splice(MOST.min(names.len()).., (names.len() > MOST).then_some("and more"));
        servers.sort_unstable();
        let message = format!(
            "{}'s latest conversation started {} without waiting for a call, as these variables differed from the last good start: {}.",
            kind_of(client),
            servers.join(", "),
            names.join(", ")
        );
        Problem::new(CODE, Some(servers[0]).filter(|_| servers.len() == 1), message, ADVICE)
    };
    servers.into_iter().map(note).collect()
}
