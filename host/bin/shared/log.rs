//! What goes to stderr: lines for the operator and the log, as text or as JSON.

use std::io::Write;
use std::sync::LazyLock;

use mcpmend::internal::text::printable;
use tracing::Level;

const FORMAT_VARIABLE: &str = "MCPMEND_LOG_FORMAT";

static FORMAT: LazyLock<String> =
    LazyLock::new(|| std::env::var(FORMAT_VARIABLE).unwrap_or_default().trim().to_lowercase());

pub fn begin() {
    let level = std::env::var("MCPMEND_LOG").ok().and_then(|level| level.parse::<Level>().ok());
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    if *FORMAT == "json" {
        // What is said to the operator is a warning, and is never left out.
        let level = level.unwrap_or(Level::INFO).max(Level::WARN);
        log.json().flatten_event(true).with_target(false).with_max_level(level).init();
    } else if let Some(level) = level {
        log.with_max_level(level).init();
    }
    if !["", "text", "json"].contains(&FORMAT.as_str()) {
        say(&format!("{FORMAT_VARIABLE} must be `text` or `json`; this log is text"));
    }
}

/// One line for the operator.
pub fn say(line: &str) {
    if *FORMAT == "json" {
        tracing::warn!("{}", printable(line));
    } else {
        let _ = std::io::stderr().write_all(format!("mcpmend: {}\n", printable(line)).as_bytes());
    }
}

/// Why the command fails.
pub fn say_fatal(line: &str) {
    if *FORMAT == "json" { tracing::error!("{}", printable(line)) } else { say(line) }
}

/// A full stderr must not stop the thread that relays lines.
pub async fn say_aside(line: String) {
    let _ = tokio::task::spawn_blocking(move || say(&line)).await;
}
