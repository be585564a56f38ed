//! Text as people save it, and as terminals should get it.

use std::borrow::Cow;
use std::ops::Range;

/// Cuts a text to `most` characters, and marks the cut.
pub fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => [&text[..end], "…"].concat(),
        None => text.into(),
    }
}

/// Whether a character could move a terminal's cursor, or hide or reorder what is around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Somebody else's words, on one line that is safe to print.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        _ if is_unprintable(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    let text = text.trim_end();
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        text.into()
    } else {
        text.chars().map(shown).collect()
    }
}

/// A line of somebody else's, with a replacement character for each that is unsafe to print. Tabs stay.
pub fn harmless(line: &str) -> String {
    line.chars()
        .map(|c| if c != '\t' && is_unprintable(c) { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

/// The text without the sequences that only set a colour or a style.
#[cfg(unix)]
pub(crate) fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let mut plain = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(rest) => plain += rest,
            None => plain.extend(["\x1b[", piece]),
        }
    }
    plain
}

/// Somebody else's words in double quotes, for a model. They can't end the quote, or form a marker or a tag.
pub(crate) fn quoted(text: &str) -> String {
    let shown = |c: char| match c {
        '[' | '<' => '(',
        ']' | '>' => ')',
        '"' | '`' => '\'',
        '\\' => '/',
        // These letters are drawn as nothing, or as a quote or an angle bracket.
        '\u{115f}'
        | '\u{1160}'
        | '\u{3164}'
        | '\u{ffa0}'
        | '\u{2b9}'..='\u{2ee}'
        | '\u{1433}'
        | '\u{1438}' => '?',
        _ if c.is_ascii_graphic() || c.is_alphanumeric() => c,
        _ if c.is_whitespace() || c.is_control() => ' ',
        _ => '?',
    };
    format!("\"{}\"", text.chars().map(shown).collect::<String>().trim())
}

/// Somebody else's name as one argument of a command that a person may paste into a shell.
pub fn shell_word(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c));
    let word = if is_plain { name.into() } else { format!("'{}'", printable(name).replace('\'', r"'\''")) };
    if name.starts_with('-') { format!("-- {word}") } else { word }
}

/// A file's bytes are not text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8")]
pub struct NotText {
    /// Where the first flaw is, from 1.
    pub line: usize,
}

/// Reads UTF-8, or the encoding that a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER)) {
        Some(flaw) => Err(NotText { line: line_at(&text, flaw) }),
        None => Ok(text),
    }
}

/// As [`decode`], with a replacement character for whatever is not text.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The number of the line, from 1, that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Where `part`, which must be a slice of `whole`, is in it.
pub(crate) fn place_in(whole: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// A place in a text, and what is to replace it.
pub type Splice = (Range<usize>, String);

/// The text with these changes, which may be in any order but must not overlap.
pub fn spliced(text: &str, splices: impl IntoIterator<Item = Splice>) -> String {
    let mut splices = Vec::from_iter(splices);
    splices.sort_by_key(|(place, _)| place.start);
    let (mut changed, mut done) = (String::with_capacity(text.len()), 0);
    for (place, new) in splices {
        changed.extend([&text[done..place.start], &new]);
        done = place.end;
    }
    changed + &text[done..]
}
