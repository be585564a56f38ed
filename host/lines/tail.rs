//! The end of what a program has written to its stderr.

use super::{Piece, Splitter};

const MOST_BYTES: usize = 8 << 10;

/// A longer line is left out.
const LONGEST_LINE: usize = 4 << 10;

/// A cut could go through a secret, whose rest would not be recognised. So only whole lines are kept, or dropped.
#[derive(Default)]
pub struct Tail {
    lines: Splitter,
    text: String,
}

impl Tail {
    pub fn push(&mut self, mut bytes: &[u8]) {
        while let Some(piece) = self.lines.next(&mut bytes, |line| line.len() > LONGEST_LINE) {
            if let Piece::Line(line) = piece {
                self.keep(&line);
            }
        }
    }

    /// Takes in a last line that has no newline.
    pub fn end(&mut self) {
        let unfinished = self.lines.take();
        self.keep(&unfinished);
    }

    pub fn text(&self) -> &str {
        &self.text[self.start()..]
    }

    /// With a last line that has no newline yet, as a prompt has none.
    #[cfg(unix)]
    pub fn text_so_far(&self) -> String {
        [self.text(), &String::from_utf8_lossy(&self.lines.partial)].concat()
    }

    /// Where the first of the lines that fit begins.
    fn start(&self) -> usize {
        let Some(over @ 1..) = self.text.len().checked_sub(MOST_BYTES) else { return 0 };
        memchr::memchr(b'\n', &self.text.as_bytes()[over - 1..]).map_or(self.text.len(), |at| over + at)
    }

    fn keep(&mut self, line: &[u8]) {
        if line.len() <= LONGEST_LINE {
            self.text.push_str(&String::from_utf8_lossy(line));
        }
        // Moving the text for each line would slow a server that writes a lot.
        if self.text.len() > 2 * MOST_BYTES {
            self.text.drain(..self.start());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_last_line_is_left_out_whole() {
        for length in [LONGEST_LINE + 1, 3 * MOST_BYTES] {
            let mut tail = Tail::default();
            tail.push(b"first\n");
            vec![b'x'; length].chunks(1000).for_each(|chunk| tail.push(chunk));
            tail.end();
            assert_eq!(tail.text(), "first\n");
        }
    }
}
