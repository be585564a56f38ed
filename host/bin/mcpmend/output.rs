//! Printing: JSON or text, colour where it is welcome, and other people's words made harmless.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::ProgressBar;
use mcpmend::text::{is_unprintable, printable};
use serde_json::Value;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints one form of a report. The exit code is 1 unless all is `well`.
    pub fn report(&self, well: bool, json: &Value, text: impl FnOnce() -> String) -> Result<ExitCode> {
        if self.json {
            // JSON escapes only the lowest control characters by itself.
            let escape =
                |c: char| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
            write_raw((json.to_string().chars().map(escape).collect::<String>() + "\n").as_bytes())?;
        } else {
            quiet_if_closed(anstream::stdout().write_all(text().as_bytes()))?;
        }
        Ok(ExitCode::from(u8::from(!well)))
    }
}

pub fn write_raw(bytes: &[u8]) -> Result<()> {
    quiet_if_closed(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()))
}

fn quiet_if_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("can't write to stdout"),
    }
}

/// Any text, on one harmless line, in a style.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", plain(text))
}

pub fn plain(text: impl Display) -> String {
    printable(&text.to_string())
}

/// The terminal's columns; without one, a width that reads well in a log.
pub fn width() -> usize {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    given.or_else(|| Table::new().width()).map_or(100, |columns| usize::from(columns).max(40))
}

/// Columns with no borders, wrapped to fit. The cells must be harmless already.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(width() as u16);
    table.set_header(header.map(|title| paint(FAINT, title))).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// Wraps each line of `text`, indented. Paths and URLs stay whole, so that they can be copied.
pub fn indented(text: &str) -> String {
    let options = textwrap::Options::new(width().min(100))
        .initial_indent("  ")
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    text.lines().map(|line| textwrap::fill(&printable(line), &options) + "\n").collect()
}

/// `1 pane`, `2 panes`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `4 s`, `12 min`, `3 h`.
pub fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

/// On stderr, and only if that is a terminal. It clears itself when dropped.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
