//! Putting a server's stderr into its log, on a thread of its own, so that neither a flood nor a slow disk holds the server up.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use super::{Source, Writer};
use crate::claude::{Invocation, Secrets, arguments};
use crate::text::without_colours;

/// The most that waits to be logged, and the most that is logged in a second. The newest is kept, as a crash's cause comes last.
const MOST_BYTES: usize = 512 << 10;

/// About what a line costs beyond its text, in memory or in the file.
const OVERHEAD: usize = 48;

/// A line with no newline is logged once it is this long, or once the server has been quiet for this long, as after a prompt.
const LONGEST_LINE: usize = 16 << 10;
const QUIET: Duration = Duration::from_millis(500);

/// The log of one process of a server.
#[derive(Clone)]
pub struct Recorder(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    stderr: VecDeque<(Timestamp, Vec<u8>)>,
    bytes: usize,
    /// How many bytes have been dropped in front of `stderr`.
    dropped: usize,
    own: Vec<(Timestamp, String)>,
    is_closing: bool,
    is_closed: bool,
}

impl Recorder {
    /// The secrets to mask are those of the `server`'s command and environment.
    pub fn start(writer: Writer, server: Invocation) -> io::Result<Self> {
        let recorder = Self(Arc::default());
        let own = recorder.clone();
        std::thread::Builder::new().name("mcpmend-log".into()).spawn(move || own.record(&writer, &server))?;
        Ok(recorder)
    }

    pub fn stderr(&self, bytes: &[u8]) {
        self.change(|queue| {
            queue.stderr.push_back((Timestamp::now(), bytes.into()));
            queue.bytes += bytes.len() + OVERHEAD;
            while queue.bytes > MOST_BYTES
                && let Some((_, oldest)) = queue.stderr.pop_front()
            {
                queue.bytes -= oldest.len() + OVERHEAD;
                queue.dropped += oldest.len();
            }
        });
    }

    pub fn say(&self, sentence: String) {
        self.change(|queue| queue.own.push((Timestamp::now(), sentence)));
    }

    /// Blocks until all is written, or for this long.
    pub fn close(&self, patience: Duration) {
        self.change(|queue| queue.is_closing = true);
        let (queue, changed) = &*self.0;
        changed.wait_while_for(&mut queue.lock(), |queue| !queue.is_closed, patience);
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let (queue, changed) = &*self.0;
        let mut queue = queue.lock();
        let was_busy = queue.has_work();
        change(&mut queue);
        // A flood must not wake the thread for each write.
        if !was_busy || queue.is_urgent() {
            changed.notify_all();
        }
    }

    fn record(&self, writer: &Writer, server: &Invocation) {
        let ((queue, changed), mut lines) = (&*self.0, Lines::default());
        // Many servers never write to their stderr.
        let mask = LazyCell::new(|| Mask::of(server));
        loop {
            let mut waiting = queue.lock();
            if lines.unfinished.len() > lines.held_back {
                changed.wait_while_for(&mut waiting, |queue| !queue.has_work(), QUIET);
            } else {
                changed.wait_while(&mut waiting, |queue| !queue.has_work());
            }
            let (is_quiet, is_last) =
                (waiting.stderr.is_empty() || !waiting.own.is_empty(), waiting.is_closing);
            let batch = std::mem::replace(&mut *waiting, Queue { is_closing: is_last, ..Queue::default() });
            drop(waiting);

            let mut whole = lines.take_in(batch.dropped, batch.stderr);
            if !lines.unfinished.is_empty() && (is_quiet || is_last || lines.unfinished.len() > LONGEST_LINE)
            {
                whole.extend(
                    lines.take_unfinished(
                        |text| if is_last { text.len() } else { mask.secrets.settled(text) },
                    ),
                );
            }
            let mut text = String::new();
            let (skipped, kept) = newest(&whole);
            if let (dropped @ 1.., Some((at, _))) = (batch.dropped + skipped, kept.first()) {
                let gap = format!("{dropped} bytes of stderr are left out here, as they came too fast.");
                text += &writer.line(*at, Source::Mcpmend, &gap);
            }
            text.extend(kept.iter().map(|(at, line)| writer.line(*at, Source::Server, &mask.apply(line))));
            text.extend(batch.own.iter().map(|(at, sentence)| writer.line(*at, Source::Mcpmend, sentence)));
            if !text.is_empty() {
                let _ = writer.append(&text);
            }
            if is_last {
                return self.change(|queue| queue.is_closed = true);
            }
            let pause = Duration::from_secs_f64(text.len() as f64 / MOST_BYTES as f64);
            changed.wait_while_for(&mut queue.lock(), |queue| !queue.is_urgent(), pause);
        }
    }
}

impl Queue {
    fn has_work(&self) -> bool {
        !self.stderr.is_empty() || self.is_urgent()
    }

    fn is_urgent(&self) -> bool {
        self.is_closing || !self.own.is_empty()
    }
}

type Line = (Timestamp, String);

/// The last lines that fit in one write, and the length of those before them.
fn newest(lines: &[Line]) -> (usize, &[Line]) {
    let mut bytes = 0;
    let too_old = lines.iter().rposition(|(_, line)| {
        bytes += line.len() + OVERHEAD;
        bytes > MOST_BYTES
    });
    let (skipped, kept) = lines.split_at(too_old.map_or(0, |last| (last + 1).min(lines.len() - 1)));
    (skipped.iter().map(|(_, line)| line.len() + 1).sum(), kept)
}

/// Cuts stderr into lines, but never through a secret, as neither half would be recognised.
struct Lines {
    decoder: Decoder,
    unfinished: String,
    /// When the latest of it came.
    at: Timestamp,
    /// How much of it has been kept back from the log already.
    held_back: usize,
    /// The start of the present line has been dropped, so the rest is dropped too.
    is_torn: bool,
}

impl Default for Lines {
    fn default() -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { decoder, unfinished: String::new(), at: Timestamp::MIN, held_back: 0, is_torn: false }
    }
}

impl Lines {
    /// Returns the lines that these chunks finish. A carriage return ends one too, as in a progress bar.
    fn take_in(&mut self, dropped: usize, chunks: VecDeque<(Timestamp, Vec<u8>)>) -> Vec<Line> {
        if dropped > 0 {
            *self = Self { is_torn: true, ..Self::default() };
        }
        let mut lines = Vec::new();
        for (at, chunk) in chunks {
            let mut text = String::with_capacity(3 * (chunk.len() + 4));
            let _ = self.decoder.decode_to_string(&chunk, &mut text, false);
            (self.at, self.held_back) = (at, 0);
            for piece in text.split_inclusive(['\n', '\r']) {
                let Some(end) = piece.strip_suffix(['\n', '\r']) else {
                    self.unfinished += if self.is_torn { "" } else { piece };
                    continue;
                };
                let line = std::mem::take(&mut self.unfinished) + end;
                lines.extend((!std::mem::take(&mut self.is_torn) && !line.is_empty()).then_some((at, line)));
            }
        }
        lines
    }

    /// Takes as much of the unfinished line as is `settled`.
    fn take_unfinished(&mut self, settled: impl FnOnce(&str) -> usize) -> Option<Line> {
        let mut text = without_colours(&self.unfinished);
        self.unfinished = text.split_off(settled(&text));
        self.held_back = self.unfinished.len();
        (!text.is_empty()).then_some((self.at, text))
    }
}

/// Hides the secrets that a server was started with. All its other words stay as they are.
struct Mask {
    secrets: Secrets,
    plain: Vec<String>,
}

impl Mask {
    fn of(server: &Invocation) -> Self {
        let (entry, mut secrets) = (server.as_entry(), Secrets::default());
        secrets.learn_process(server);
        let env = entry["env"].to_string();
        let plain = arguments::plain_ones(&entry).into_iter().filter(|word| !env.contains(word));
        Self { secrets, plain: plain.map(Into::into).collect() }
    }

    fn apply(&self, line: &str) -> String {
        self.secrets
            .remove_sparing(&without_colours(line), &Vec::from_iter(self.plain.iter().map(|it| &**it)))
    }
}
