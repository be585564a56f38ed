//! Printing: JSON or text, colour where it is welcome, and other people's words made harmless.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use mcpmend::supervisor::unix;
use mcpmend::text::{is_unprintable, printable};
use serde_json::Value;
use textwrap::core::display_width;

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
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse::<u16>().ok());
    given.map(usize::from).or_else(unix::terminal_columns).map_or(100, |columns| columns.max(40))
}

/// Columns with no borders. Only the last is wrapped, and it goes below its row if there is no room beside it.
/// The cells must be harmless already.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    const LEAST_ROOM: usize = 28;
    let rows: Vec<_> = [header.map(|title| paint(FAINT, title))].into_iter().chain(rows).collect();
    let widest = |column: usize| rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0);
    let mut widths: Vec<_> = (0..N - 1).map(|column| widest(column) + 2).collect();
    widths[0] = widths[0].min(width().saturating_sub(widths[1..].iter().sum()));
    let margin: usize = widths.iter().sum();
    let is_beside = margin + LEAST_ROOM.min(widest(N - 1)) <= width();
    let row = |(number, row): (usize, &[String; N])| {
        let cell = |(text, width): (&String, &usize)| match width.checked_sub(display_width(text)) {
            Some(room @ 2..) => format!("{text}{:room$}", ""),
            _ => format!("{text}\n{:width$}", ""),
        };
        let start: String = row.iter().zip(&widths).map(cell).collect();
        let last = match is_beside {
            true => fill(&row[N - 1], margin, width()).trim_start().into(),
            false if number == 0 => String::new(),
            false => format!("\n{}", fill(&row[N - 1], 2, width())),
        };
        (start + &last)
            .lines()
            .map(str::trim_end)
            .filter(|it| !it.is_empty())
            .map(|it| format!("{it}\n"))
            .collect::<String>()
    };
    rows.iter().enumerate().map(row).collect()
}

/// Names, paths and URLs stay whole, so that they can be copied.
fn fill(line: &str, margin: usize, width: usize) -> String {
    let margin = " ".repeat(margin);
    let options = textwrap::Options::new(width)
        .initial_indent(&margin)
        .subsequent_indent(&margin)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(line, options)
}

/// Wraps each line of `text`, indented.
pub fn indented(text: &str) -> String {
    text.lines().map(|line| fill(&printable(line), 2, width().min(100)) + "\n").collect()
}

/// Nothing, if there are no `lines`.
pub fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| indented(&plain(line))).collect();
    if body.is_empty() { body } else { format!("\n{}\n{body}", paint(STRONG, title)) }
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
