//! `mcpmend setup`: shims for every agent on this machine, and the way back.

mod edit;
mod health;
mod lazy;
mod plan;
mod receipt;
mod shell;
mod text;

use std::io::{Write, stderr};
use std::process::ExitCode;

use anyhow::{Result, ensure};
pub use health::{notes, problems};
pub use receipt::Receipt;
use serde_json::json;

use self::plan::Plan;
use self::shell::ShellFile;
use self::text::describe;
use crate::adapters::Place;
use crate::args::Setup;
use crate::consent;
use crate::output::{Output, count, section, warnings};
use crate::wrap::Direction;

pub async fn setup(Setup { yes, dry_run, lazy, undo }: Setup, output: &Output) -> Result<ExitCode> {
    let mut plan = Plan::new(if undo { Direction::Unwrap } else { Direction::Wrap }, &Place::here()?).await?;
    if lazy || undo {
        plan.add_lazy();
    }
    let offer = if lazy || undo { None } else { lazy::offer() };
    let asks = !yes && !dry_run && plan.len() > 0;
    if asks {
        write!(anstream::AutoStream::auto(stderr()), "{}", describe(&plan))?;
        ensure!(
            consent::has_terminal(),
            "nothing was changed, as there is no terminal to ask in; give `--yes`"
        );
        ensure!(consent::ask(&format!("Change {}?", count(plan.len(), "file")))?, "nothing was changed");
    }
    let foreseen = plan.errors.len();
    if !dry_run {
        plan.carry_out()?;
    }

    let shell = |file: &ShellFile| json!({ "file": file.edit.path.to_string_lossy(), "changed": file.edit.is_needed() });
    let json = json!({
        "dry_run": dry_run, "files": Vec::from_iter(plan.configs.iter().map(|(_, change)| change.to_json())),
        "shells": Vec::from_iter(plan.shells.iter().map(shell)), "settings": plan.lazy.as_ref().map(|edit| edit.path.to_string_lossy()), "offer": offer,
        "uncovered": plan.uncovered, "errors": plan.errors,
    });
    output.report(plan.errors.is_empty(), &json, || {
        let made = plan.len() - (plan.errors.len() - foreseen).min(plan.len());
        let files = count(made, "file");
        let summary = match (made, dry_run, undo) {
            (0, ..) => "Nothing to change.".into(),
            (_, true, _) => format!("Would change {files}."),
            (.., true) => format!("Changed {files}. Agents and shells that are running keep what they have."),
            _ => format!("Changed {files}. Open a new terminal, and start your agents again. `mcpmend setup --undo` takes it all out."),
        };
        let left = (!plan.errors.is_empty()).then(|| format!(" {} could not be changed.", count(plan.errors.len(), "file")));
        (if asks { warnings(&plan.errors[foreseen..]) } else { describe(&plan) }) + &summary + &left.unwrap_or_default() + "\n" + &section("To save memory", offer.clone())
    })
}
