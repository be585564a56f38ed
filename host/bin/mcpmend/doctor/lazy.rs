//! The variables that have kept a lazy server from using its last good start.

use std::collections::HashSet;
use std::path::Path;

use mcpmend::Problem;
use mcpmend::internal::supervisor::shim::{About, good_starts};

use crate::shared::Config;

/// The most variables that are named.
const MOST: usize = 8;

/// For the servers in these folders. These are no problems, as the variable may well name another account.
pub fn notes(folders: &[&Path]) -> Vec<Problem> {
    let cache = Config::load().ok().and_then(|config| config.options.cache_dir);
    let starts = cache.map(|cache| good_starts(&cache)).unwrap_or_default();
    let mut seen = HashSet::new();
    let note = |(index, (client, start)): (usize, &(String, About))| {
        let is_latest = seen.insert((client.clone(), start.folder.clone(), start.server.clone()));
        if !(is_latest && start.was_missed && folders.contains(&Path::new(&start.folder))) {
            return None;
        }
        let earlier = starts[index + 1..].iter().filter(|(other, _)| other == client);
        let names =
            earlier.filter_map(|(_, other)| start.differences(other)).min_by_key(|names| names.len())?;
        let more =
            names.len().checked_sub(MOST).filter(|more| *more > 0).map(|more| format!(", and {more} more"));
        let list = Vec::from_iter(names.iter().copied().take(MOST)).join(", ") + &more.unwrap_or_default();
        (!names.is_empty()).then(|| {
            Problem::new(
                "variable_differs",
                Some(&start.server),
                format!("{} is lazy, but was last started at once, as its variables differed from those of its last good start: {list}.", start.server),
                "If such a variable changes from run to run and names no account, add it to the `passing-variables` setting.",
            )
        })
    };
    starts.iter().enumerate().filter_map(note).collect()
}
