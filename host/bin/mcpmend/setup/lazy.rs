//! The offer to make servers lazy, and the line in the settings that does so.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcpmend::internal::supervisor::shim::{About, good_starts};
use memchr::memmem;

use super::edit::Edit;
use crate::output::{count, folder};
use crate::shared::Config;
use crate::wrap::Direction;

/// It comes first, as a line below a table's heading would belong to that table.
const LINE: &str = "lazy = [\"*\"] # `mcpmend setup --undo` takes this line out.";

/// Follows the line in a file that was made for it.
const NEW_FILE: &str = "# `mcpmend setup` has made this file. Your own settings can follow here.\n";

const BOM: &[u8] = "\u{feff}".as_bytes();

/// None if the user has chosen already.
pub fn offer() -> Option<String> {
    let config = match Config::load() {
        Ok(config) => Some(config).filter(|config| !config.sets_lazy)?,
        Err(error) => {
            return Some(format!(
                "First correct the settings, as no agent is supervised until then: {error:#}"
            ));
        }
    };
    let starts = config.options.cache_dir.map(|cache| good_starts(&cache)).unwrap_or_default();
    let cost = cost_of_last_conversation(&starts).unwrap_or_else(|| {
        "Each conversation starts every server, used or not. After a conversation, run `mcpmend setup` again to see how much memory they use.".into()
    });
    Some(format!(
        "{cost} With `mcpmend setup --lazy`, each stdio server is started only by its first call, and does no work before that. \
         Under Gemini CLI, if a server takes over a second to start, the model must repeat its first call."
    ))
}

fn cost_of_last_conversation(starts: &[(String, About)]) -> Option<String> {
    let (client, last) = starts.first()?;
    let its_own = starts.iter().rev().filter(|(other, start)| other == client && start.folder == last.folder);
    let servers: BTreeMap<_, _> = its_own.map(|(_, start)| (&start.server, start)).collect();
    let slowest = servers.values().map(|start| start.start_ms).max()? as f64 / 1000.0;
    let megabytes = servers.values().map(|start| start.bytes).sum::<u64>().div_ceil(1 << 20);
    Some(format!(
        "A conversation in {} starts {}, for {megabytes} MB and a wait of up to {slowest:.1} s.",
        folder(Path::new(&last.folder)),
        count(servers.len(), "server")
    ))
}

pub fn plan(direction: Direction) -> Result<Edit> {
    let path = Config::file()?.context("there is no home folder for the settings")?;
    let edit = Edit::plan(&path, |before| {
        let (text, has_line) = (before.unwrap_or_default(), |text| memmem::find(text, LINE.as_bytes()));
        match (direction, has_line(text)) {
            (Direction::Wrap, None) => {
                ensure!(!Config::load()?.sets_lazy, "it sets `lazy` already; change that by hand");
                let (bom, rest) = text.split_at(if text.starts_with(BOM) { BOM.len() } else { 0 });
                let end = if memmem::find(text, b"\r\n").is_some() { "\r\n" } else { "\n" };
                let rest = if before.is_some() { rest } else { NEW_FILE.as_bytes() };
                Ok(Some([bom, LINE.as_bytes(), end.as_bytes(), rest].concat()))
            }
            (Direction::Unwrap, Some(start)) => {
                let line = text[start..].split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
                let rest = [&text[..start], &text[start + line.len()..]].concat();
                Ok(Some(rest).filter(|rest| rest != NEW_FILE.as_bytes()))
            }
            _ => Ok(before.map(Into::into)),
        }
    })?;
    edit.check().map(|()| edit)
}
