//! Cutting a byte stream into lines, without holding a long one whole.

mod tail;

use std::borrow::Cow;

pub use tail::Tail;

#[derive(Debug)]
pub enum Piece<'a> {
    /// A whole line, with its newline.
    Line(Cow<'a, [u8]>),
    /// The start of a line that is too long to wait for.
    Head(Vec<u8>),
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
            self.partial.extend_from_slice(unfinished);
            self.streaming = !self.partial.is_empty() && is_long(&self.partial);
            return self.streaming.then(|| Piece::Head(self.take()));
        };
        let line;
        (line, *chunk) = chunk.split_at(newline + 1);
        Some(if std::mem::take(&mut self.streaming) {
            Piece::Rest(line)
        } else if self.partial.is_empty() {
            Piece::Line(line.into())
        } else {
            self.partial.extend_from_slice(line);
            Piece::Line(self.take().into())
        })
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
