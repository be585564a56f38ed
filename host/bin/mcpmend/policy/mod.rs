//! `mcpmend policy`: writing, trying and rolling out a policy.

mod check;
mod new;
mod replay;
mod store;
mod timeline;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use mcpmend::internal::files::read_bounded;
use mcpmend::policy::limits;

pub use self::replay::read as read_journal;
use self::store::Store;
use crate::args::Policy as Command;
use crate::output::Output;

pub async fn policy(command: Command, output: &Output) -> Result<ExitCode> {
    match command {
        Command::New { dir, plain } => new::new(&dir, plain, output),
        Command::Show => Store::open()?.show(output).await,
        Command::Export { file } => Store::open()?.export(&file, output),
        Command::Check { file } => Store::open()?.check(file.as_deref(), output).await,
        Command::Swap { file } => Store::open()?.swap(&file, output).await,
        Command::Rollback => Store::open()?.roll_back(output).await,
        Command::Replay(args) => replay::replay(&args, &Store::open()?, output),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    read_bounded(file, limits::FILE_BYTES).with_context(|| format!("can't read {}", file.display()))
}
