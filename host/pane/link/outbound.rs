//! From the CLI to the client: taking out what is ours, and adding notices.

use std::borrow::Cow;

use crate::claude::frames::{FromCli, is_delta, may_stream};
use crate::limits::{LONG_LINE, LONG_PLAIN_LINE, MAX_SERVERS};
use crate::lines::{Piece, Splitter};
use crate::pane::messages::Outbox;
use crate::pane::requests::Marks;
use crate::status::Notice;

#[derive(Default)]
pub struct Outbound {
    current: Option<Source>,
    /// The spawn before it, and those of its lines that have yet to pass.
    former: Option<Box<(Source, Vec<u8>)>>,
    /// The client has had part of a line, so nothing may be put in.
    mid_line: bool,
    /// A frame after an error `result` spoils the SDKs' typed errors, so notices wait for the next message.
    after_error: bool,
    last_turn: LastTurn,
    /// Each with its frame.
    notices: Vec<(Notice, String)>,
}

/// The CLI exits with 1 if its last turn has failed.
#[derive(Clone, Copy, Default, PartialEq)]
enum LastTurn {
    #[default]
    Fine,
    Failed,
    /// The CLI no longer knows, as it has been restarted or has had a turn for a note since.
    FailedAndForgotten,
}

/// One CLI's stdout.
struct Source {
    marks: Marks,
    lines: Splitter,
    /// The long line that is streaming is an answer of ours.
    is_swallowing: bool,
}

impl Outbound {
    /// A line that the last CLI left unfinished must not swallow the first line of this one.
    pub fn began(&mut self, marks: Marks, is_restart: bool, out: &mut Outbox) {
        if self.mid_line {
            self.write(b"\n", 0, out);
        }
        self.last_turn = match self.last_turn {
            LastTurn::Failed | LastTurn::FailedAndForgotten if is_restart => LastTurn::FailedAndForgotten,
            _ => LastTurn::Fine,
        };
        let source = Source { marks, lines: Splitter::default(), is_swallowing: false };
        match self.current.replace(source) {
            // Its exit has not been reported, so its owner still reads it.
            Some(replaced) => self.former = Some((replaced, Vec::new()).into()),
            None if is_restart => {}
            None => self.former = None,
        }
    }

    /// The last line passes as it is, without a newline, unless it is the start of an answer of ours.
    pub fn exited(&mut self, out: &mut Outbox) {
        self.flush(out);
        let Some(mut source) = self.current.take() else { return };
        let last = source.lines.take();
        if !source.marks.is_ours(&FromCli::glance(&last)) {
            self.write(&last, 0, out);
        }
        self.former = Some((source, Vec::new()).into());
    }

    /// Only the state of the stream is kept, in case the next session has the same one.
    pub fn session_ended(&mut self) {
        (self.notices, self.after_error) = (Vec::new(), false);
    }

    /// The next line of `bytes`, or head of one, that may mean something. The others just pass.
    pub fn next_line<'a>(&mut self, bytes: &mut &'a [u8], out: &mut Outbox) -> Option<Cow<'a, [u8]>> {
        let is_long = |head: &[u8]| head.len() > if may_stream(head) { LONG_PLAIN_LINE } else { LONG_LINE };
        loop {
            let deltas = self.current.as_ref()?.lines.run(bytes, is_delta);
            self.write(deltas, bytes.len(), out);
            let source = self.current.as_mut()?;
            match source.lines.next(bytes, is_long)? {
                Piece::Line(line) | Piece::Head(line) => return Some(line),
                Piece::Rest(_) if source.is_swallowing => {}
                Piece::Rest(rest) => {
                    self.write(rest, bytes.len(), out);
                    self.flush(out);
                }
            }
        }
    }

    /// Passes that on, unless it is ours.
    pub fn pass(&mut self, frame: &FromCli<'_>, line: &[u8], to_follow: usize, out: &mut Outbox) {
        let Some(source) = &mut self.current else { return };
        source.is_swallowing = source.marks.is_ours(frame);
        if !source.is_swallowing {
            self.write(line, to_follow, out);
        }
        match frame {
            FromCli::Result { is_error } => {
                self.after_error = *is_error;
                self.last_turn = if *is_error { LastTurn::Failed } else { LastTurn::Fine };
            }
            FromCli::AboutNote if self.last_turn == LastTurn::Failed => {
                self.last_turn = LastTurn::FailedAndForgotten
            }
            _ => {}
        }
    }

    pub fn hides_failure(&self) -> bool {
        self.last_turn == LastTurn::FailedAndForgotten
    }

    /// What the spawn before says is still the client's, but changes nothing.
    pub fn former_sent(&mut self, spawn: u64, mut bytes: &[u8]) {
        let Some((source, waiting)) =
            self.former.as_deref_mut().filter(|(source, _)| source.marks.spawn() == spawn)
        else {
            return;
        };
        // The start of a long line was ours, or has had a newline put after it.
        while let Some(piece) = source.lines.next(&mut bytes, |_| false) {
            if let Piece::Line(line) = piece
                && !source.marks.is_ours(&FromCli::parse(&line))
            {
                waiting.extend_from_slice(&line);
            }
        }
    }

    pub fn message_passed(&mut self) {
        self.after_error = false;
    }

    /// While notices wait, only the last state of each row matters.
    pub fn show(&mut self, notice: Notice, frame: String, out: &mut Outbox) {
        self.notices
            .retain(|(earlier, _)| (&earlier.server, earlier.episode) != (&notice.server, notice.episode));
        if self.notices.len() == MAX_SERVERS {
            self.notices.remove(0);
        }
        self.notices.push((notice, frame));
        self.flush(out);
    }

    /// Writes what has waited for its moment.
    pub fn flush(&mut self, out: &mut Outbox) {
        if self.mid_line {
            return;
        }
        if let Some(late) = self.former.as_deref_mut().map(|(_, waiting)| std::mem::take(waiting)) {
            self.write(&late, 0, out);
        }
        if !self.after_error {
            std::mem::take(&mut self.notices)
                .iter()
                .for_each(|(_, frame)| self.write(frame.as_bytes(), 0, out));
        }
    }

    #[inline]
    fn write(&mut self, bytes: &[u8], to_follow: usize, out: &mut Outbox) {
        if let Some(last) = bytes.last() {
            self.mid_line = *last != b'\n';
            out.write_to_client(bytes, to_follow);
        }
    }
}
