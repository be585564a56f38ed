//! Passing this process's signals on to its CLI, once each.

use std::io;

use super::Supervisor;
use crate::os::signals::{Incoming, is_in_our_group};

/// Passes the signals that this process gets on to a pane's CLI. One that went to the whole process group, as
/// Ctrl-C does, has reached the CLI already. One that this process was started to ignore, as under `nohup`, stays
/// ignored for both.
pub fn forward_signals(supervisor: &Supervisor, pane: &str) -> io::Result<()> {
    let (supervisor, pane, mut incoming) = (supervisor.clone(), pane.to_owned(), Incoming::listen()?);
    tokio::spawn(async move {
        loop {
            let (number, went_to_group) = incoming.next().await;
            let Ok(shared_pane) = supervisor.shared_pane(&pane) else { return };
            shared_pane.signal(
                &supervisor,
                number,
                went_to_group && shared_pane.pid().is_some_and(is_in_our_group),
            );
        }
    });
    Ok(())
}
