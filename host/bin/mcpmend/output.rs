//! Printing: JSON or text, colour where it is welcome, and other people's words made harmless.

use std::array;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use mcpmend::internal::text::{is_unprintable, printable};
use mcpmend::internal::unix;
use serde::Serialize;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one form of a report. The exit code is 1 unless all is `well`.
    pub fn report(
        &self,
        well: bool,
        json: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<ExitCode> {
        if self.json {
            write_raw(json_line(json)?.as_bytes())?;
        } else {
            // Straight to stdout, each line would be a write of its own.
            let mut styled = AutoStream::new(Vec::new(), AutoStream::choice(&io::stdout()));
            styled.write_all(text().as_bytes())?;
            write_raw(&styled.into_inner())?;
        }
        Ok(ExitCode::from(u8::from(!well)))
    }
}

/// JSON escapes only the lowest control characters by itself.
fn json_line(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value)? + "\n";
    let is_missed = |c: char| c > '~' && is_unprintable(c);
    if !json.contains(is_missed) {
        return Ok(json);
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_missed(c) { write!(escaped, "\\u{:04x}", u32::from(c))? } else { escaped.push(c) }
    }
    Ok(escaped)
}

pub fn write_raw(bytes: &[u8]) -> Result<()> {
    quiet_if_closed(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()))
}

pub fn quiet_if_closed(written: io::Result<()>) -> Result<()> {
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
    // A history has a million cells, so they share one text.
    let (mut cells, mut widest) = (String::new(), [0; N]);
    let mut keep = |column: usize, cell: &str| {
        widest[column] = widest[column].max(display_width(cell));
        cells += cell;
        cells.len() - cell.len()..cells.len()
    };
    let rows = [header.map(|title| paint(FAINT, title))].into_iter().chain(rows);
    let rows: Vec<[_; N]> = rows.map(|row| array::from_fn(|column| keep(column, &row[column]))).collect();
    let room = width();
    let mut widths: Vec<_> = widest[..N - 1].iter().map(|width| width + 2).collect();
    widths[0] = widths[0].min(room.saturating_sub(widths[1..].iter().sum()));
    let margin: usize = widths.iter().sum();
    let is_beside = margin + LEAST_ROOM.min(widest[N - 1]) <= room;
    let (mut table, mut lines) = (String::new(), String::new());
    for (number, row) in rows.into_iter().enumerate() {
        let row = row.map(|cell| &cells[cell]);
        lines.clear();
        for (text, &width) in row.into_iter().zip(&widths) {
            let (gap, spaces) = match width.checked_sub(display_width(text)) {
                Some(room @ 2..) => ("", room),
                _ => ("\n", width),
            };
            lines.extend([text, gap]);
            lines.extend(std::iter::repeat_n(" ", spaces));
        }
        let last = row[N - 1];
        match is_beside {
            true if margin + last.len() <= room => lines += last,
            true => lines += fill(last, margin, room).trim_start(),
            false if number == 0 => {}
            false => lines.extend(["\n", &fill(last, 2, room)]),
        }
        for line in lines.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            table.extend([line, "\n"]);
        }
    }
    table
}

/// Nearly all cells are plain.
fn display_width(text: &str) -> usize {
    if text.is_ascii() && !text.contains('\u{1b}') { text.len() } else { textwrap::core::display_width(text) }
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

/// A line for each value that there is, after its label. The values must be harmless already.
pub fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let fact = |(label, value): (&str, Option<String>)| {
        Some(format!("{}{}{}\n", paint(FAINT, label), " ".repeat(9 - label.len()), value?))
    };
    facts.into_iter().filter_map(fact).collect()
}

/// Nothing, if there are no `lines`.
pub fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| indented(&plain(line))).collect();
    if body.is_empty() { body } else { format!("\n{}\n{body}", paint(STRONG, title)) }
}

/// `1 server`, `2 servers`.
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

/// A folder, with `~` for the home.
pub fn folder(path: &Path) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => plain(Path::new("~").join(rest).components().as_path().display()),
        None => plain(path.display()),
    }
}

/// The end of a path says most.
pub fn tail(path: &str, most: usize) -> String {
    match path.chars().count().checked_sub(most) {
        Some(over @ 1..) => std::iter::once('…').chain(path.chars().skip(over + 1)).collect(),
        _ => path.into(),
    }
}

/// A line for each process that did not answer, or the like.
pub fn warnings<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| indented(&format!("! {line}"))).collect()
}

/// On stderr, and only if that is a terminal. It clears itself when dropped.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
