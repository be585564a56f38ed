//! Cutting a byte stream into lines, without holding a long one whole.

/// A line longer than this streams through, and only its head is looked at.
pub const LONG_LINE: usize = 8 << 20;

#[derive(Debug)]
pub enum Piece<'a> {
    /// A whole line, with its newline.
    Line(&'a [u8]),
    /// More of a line whose start [`Splitter::stream_if`] gave up. The last piece ends in a newline.
    Rest(&'a [u8]),
}

/// Every byte that goes in comes out once, in order.
#[derive(Debug, Default)]
pub struct Splitter {
    partial: Vec<u8>,
    streaming: bool,
}

impl Splitter {
    /// Hands out the lines that `chunk` completes. What is left over waits for the next chunk; see [`Self::stream_if`].
    pub fn split(&mut self, mut chunk: &[u8], mut each: impl FnMut(Piece<'_>)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let (line, rest) = chunk.split_at(end + 1);
            chunk = rest;
            if std::mem::take(&mut self.streaming) {
                each(Piece::Rest(line));
            } else if self.partial.is_empty() {
                each(Piece::Line(line));
            } else {
                self.partial.extend_from_slice(line);
                each(Piece::Line(&self.take()));
            }
        }
        if !self.streaming {
            self.partial.extend_from_slice(chunk);
        } else if !chunk.is_empty() {
            each(Piece::Rest(chunk));
        }
    }

    /// Gives up the unfinished line if `long` says so. The rest of it then passes as it comes.
    pub fn stream_if(&mut self, long: impl FnOnce(&[u8]) -> bool) -> Option<Vec<u8>> {
        (!self.partial.is_empty() && long(&self.partial)).then(|| {
            self.streaming = true;
            self.take()
        })
    }

    /// The unfinished line, for when the stream has ended.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.partial)
    }
}
