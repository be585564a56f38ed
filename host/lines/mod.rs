//! Cutting a byte stream into lines, without holding a long one whole.

mod tail;

use std::borrow::Cow;

pub use tail::Tail;

const GROWS_SLOWLY_FROM: usize = 16 << 20;

#[derive(Debug)]
pub enum Piece<'a> {
    /// A whole line, with its newline.
    Line(Cow<'a, [u8]>),
    /// The start of a line that is too long to wait for.
    Head(Cow<'a, [u8]>),
    /// More of that line. The last piece ends in a newline.
    Rest(&'a [u8]),
}

/// Every byte that goes in comes out once, in order.
#[derive(Debug, Default)]
pub struct Splitter {
    partial: Vec<u8>,
    streaming: bool,
}

impl Splitter {
    /// Takes the next piece off the front of `chunk`. An unfinished line waits for the next chunk, unless it `is_long`.
    #[inline]
    pub fn next<'a>(
        &mut self,
        chunk: &mut &'a [u8],
        is_long: impl FnOnce(&[u8]) -> bool,
    ) -> Option<Piece<'a>> {
        let Some(newline) = memchr::memchr(b'\n', chunk) else {
            let unfinished = std::mem::take(chunk);
            if self.streaming {
                return (!unfinished.is_empty()).then_some(Piece::Rest(unfinished));
            }
            let head = if self.partial.is_empty() { unfinished.into() } else { self.joined(unfinished) };
            self.streaming = !head.is_empty() && is_long(&head);
            if self.streaming {
                return Some(Piece::Head(head));
            }
            self.partial = head.into_owned();
            return None;
        };
        let line;
        (line, *chunk) = chunk.split_at(newline + 1);
        Some(if std::mem::take(&mut self.streaming) {
            Piece::Rest(line)
        } else if self.partial.is_empty() {
            Piece::Line(line.into())
        } else {
            Piece::Line(self.joined(line))
        })
    }

    /// Takes all the whole lines off the front of `chunk` whose start is `wanted`, in one piece.
    #[inline]
    pub fn run<'a>(&self, chunk: &mut &'a [u8], wanted: impl Fn(&[u8]) -> bool) -> &'a [u8] {
        let (mut end, mut newlines) = (0, memchr::memchr_iter(b'\n', chunk));
        while !self.streaming
            && self.partial.is_empty()
            && wanted(&chunk[end..])
            && let Some(newline) = newlines.next()
        {
            end = newline + 1;
        }
        let run;
        (run, *chunk) = chunk.split_at(end);
        run
    }

    fn joined(&mut self, more: &[u8]) -> Cow<'static, [u8]> {
        // Doubling a very long line could break a limit on memory that the line itself fits in.
        if self.partial.len() > GROWS_SLOWLY_FROM && self.partial.spare_capacity_mut().len() < more.len() {
            self.partial.reserve_exact(more.len().max(self.partial.len() / 16));
        }
        self.partial.extend_from_slice(more);
        self.take().into()
    }

    /// The unfinished line, for when the stream has ended.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.partial)
    }
}

/// The line with one newline at its end, whether or not it had that.
pub fn terminated(line: &[u8]) -> Cow<'_, [u8]> {
    if line.ends_with(b"\n") { line.into() } else { [line, b"\n"].concat().into() }
}
