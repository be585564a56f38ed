//! Converting an entry for a server at a URL into one for a shim, and handing it back.
//!
//! | File | Has |
//! |---|---|
//! | `verdict` | Which entries are safe to convert |
//! | `members` | Replacing some members of an entry in the file's text |
//! | `layout` | How an entry was written before, so that handing it back gives the same bytes |

mod layout;
mod members;
mod verdict;

pub use layout::Layout;
use mcpmend::internal::text::spliced;
pub use members::{Member, Members};
use serde_json::{Map, Value};
pub use verdict::Verdict;

use self::members::has_comment;
use super::change::entries_in;
use super::target::{Target, is_toml};
use crate::adapters::codex::CODEX;
use crate::adapters::gemini::GEMINI;
use crate::adapters::opencode::OPENCODE;
use crate::adapters::remote::{Form, USUAL_FORM, address_in, with_transport};

const ODD_LAYOUT: &str = "its layout can't be kept";

/// A file's text after a step, and what is to be remembered of it.
pub struct Step {
    pub text: String,
    pub layout: Layout,
}

/// Converts the file's entry of this `index`, or hands it back if there is no `program` for a shim.
/// None if the entry is as it should be. The error says why it stays as it is.
pub fn step(
    target: &Target,
    text: &str,
    index: usize,
    program: Option<&str>,
) -> Result<Option<Step>, String> {
    let read = |text: &str| {
        let all = entries_in(target, text).ok()?;
        let count = all.len();
        all.into_iter().nth(index).and_then(|entry| Some((entry.name, entry.members?, count)))
    };
    let (name, members, count) = read(text).ok_or(ODD_LAYOUT)?;
    let (entry, form) = (&members.value, form_of(target, &members.value));
    let edited = |new: Map<String, Value>| {
        let splices = members.splices(text, &new, is_toml(&target.path)).ok_or(ODD_LAYOUT)?;
        let (after, wanted) = (spliced(text, splices.clone()), with_transport(entry, new));
        let is_right = read(&after).is_some_and(|(_, now, left)| now.value == wanted && left == count);
        if is_right { Ok((after, splices, wanted)) } else { Err(ODD_LAYOUT) }
    };
    match (address_in(entry).is_some(), program, target.verdicts.get(&name)) {
        (false, None, _) => Ok(None),
        (false, Some(_), None) => {
            Err("a remote server gets a shim only in the user's own file of Codex, Gemini CLI or opencode"
                .into())
        }
        (false, Some(_), Some(Verdict::Unsafe(why) | Verdict::NotNow(why))) => Err(why.clone()),
        (false, Some(program), Some(Verdict::Safe)) => {
            let (after, splices, new) = edited(form.converted(&name, entry, program)?)?;
            if splices.iter().any(|(place, _)| has_comment(&text[place.clone()])) {
                return Err(
                    "a comment among its URL and headers would be lost; move that above the entry".into()
                );
            }
            Ok(Some(Step {
                layout: Layout::of(&target.path, &name, text, &splices, &new[form.env_key], program),
                text: after,
            }))
        }
        (true, Some(_), None | Some(Verdict::Safe | Verdict::NotNow(_))) => Ok(None),
        (true, ..) => {
            let new =
                form.handed_back(entry).ok_or("its agent can't take headers from where its shim does; write the URL and the headers into the entry by hand")?;
            let means =
                |entry: &Value| form.converted(&name, entry, "").ok().map(|it| with_transport(entry, it));
            let wanted = means(&with_transport(entry, new.clone()));
            let (layout, program) =
                (Layout::read(&target.path, &name), entry["command"].get(0).unwrap_or(&entry["command"]));
            let as_it_was = layout.undo(text, &entry[form.env_key], program.as_str().unwrap_or_default());
            let as_it_was = as_it_was.filter(|it| {
                read(it).is_some_and(|(_, old, left)| {
                    wanted.is_some() && means(&old.value) == wanted && left == count
                })
            });
            Ok(Some(Step {
                text: as_it_was.map_or_else(|| edited(new).map(|(after, ..)| after), Ok)?,
                layout: layout.emptied(),
            }))
        }
    }
}

/// A file that is named by its path may be one that its agent reads under other variables.
fn form_of(target: &Target, entry: &Value) -> &'static Form {
    match target.agent {
        Some((agent, _)) => agent.remote,
        None if is_toml(&target.path) => CODEX.remote,
        None if entry["command"].is_array() => OPENCODE.remote,
        None if target.path.ends_with(".gemini/settings.json") => GEMINI.remote,
        None => &USUAL_FORM,
    }
}
