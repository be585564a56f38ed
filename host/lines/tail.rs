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
        &self.text
    }

    fn keep(&mut self, line: &[u8]) {
        if line.len() <= LONGEST_LINE {
            self.text.push_str(&String::from_utf8_lossy(line));
        }
        while self.text.len() > MOST_BYTES {
            self.text.drain(..self.text.find('\n').map_or(self.text.len(), |newline| newline + 1));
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
