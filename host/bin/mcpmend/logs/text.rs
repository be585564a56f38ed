//! A log's lines, for a terminal.

use std::path::Path;

use jiff::Timestamp;
use mcpmend::internal::supervisor::shim::log::{Entry, Source};
use mcpmend::internal::text::harmless;

use crate::output::{FAINT, STRONG, folder, paint};

/// Puts a heading in front of the first line, and wherever the day or the agent changes.
#[derive(Default)]
pub struct Headings {
    heading: String,
}

impl Headings {
    pub fn add(&mut self, entry: &Entry) -> String {
        let (day, place) = (entry.at.strftime("%F"), folder(Path::new(&*entry.cwd)));
        let heading = paint(FAINT, format!("── {day} (UTC), in {place}, agent {}", entry.agent)) + "\n";
        let is_new = std::mem::replace(&mut self.heading, heading) != self.heading;
        [if is_new { &self.heading } else { "" }, &line(entry.at, entry.source, &entry.text)].concat()
    }
}

/// The mark tells the server's words from ours, so that it can't pass its own off as those.
pub fn line(at: Timestamp, source: Source, text: &str) -> String {
    let text = match source {
        Source::Server => harmless(text),
        Source::Mcpmend => paint(STRONG, text),
    };
    format!("{} {} {}\n", paint(FAINT, at.strftime("%T")), source.mark(), text.trim_end())
}
