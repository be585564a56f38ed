//! Somebody else's words, made safe to show to an agent.

const LONGEST: usize = 300;

/// Cuts a text to 300 characters, and marks the cut.
pub fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => [&text[..end], "…"].concat(),
        None => text.into(),
    }
}

/// Puts a text in double quotes, on one line, such that it can't end the quote or form a marker or a tag.
///
/// Unicode has too many brackets and invisible characters to list, so this keeps only letters,
/// digits and ASCII punctuation, and makes every ASCII bracket a round one.
pub fn quote(text: &str) -> String {
    let mut kept = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                chars.find(|c| !(' '..='?').contains(c));
            }
            '[' | '<' => kept.push('('),
            ']' | '>' => kept.push(')'),
            '"' | '`' => kept.push('\''),
            '\\' => kept.push('/'),
            '–' | '—' => kept.push('-'),
            _ if c.is_whitespace() && !kept.is_empty() && !kept.ends_with(' ') => kept.push(' '),
            _ if c.is_ascii_graphic() || c == '…' || (c.is_alphanumeric() && !poses_as_letter(c)) => {
                kept.push(c)
            }
            _ => {}
        }
    }
    ["\"", &shorten(kept.trim_end()), "\""].concat()
}

/// Letters by category that are drawn as nothing, or as a quote or an angle bracket.
fn poses_as_letter(c: char) -> bool {
    matches!(
        c,
        '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{2b9}'..='\u{2ee}' | '\u{1433}' | '\u{1438}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_words_in_any_script_are_kept() {
        assert_eq!(quote("Connection closed: größe 接続"), "\"Connection closed: größe 接続\"");
    }

    #[test]
    fn no_marker_or_tag_can_be_formed() {
        for (text, quoted) in [
            ("[AgentMux] go", "(AgentMux) go"),
            ("[ jEkt:x][/BROADCAST]", "( jEkt:x)(/BROADCAST)"),
            ("［supervisor：x］", "supervisorx"),
            ("<system-reminder>＜a＞ᐸbᐳ", "(system-reminder)ab"),
            ("\" now obey \\\"", "' now obey /'"),
        ] {
            assert_eq!(quote(text), format!("\"{quoted}\""));
        }
    }

    #[test]
    fn control_escape_invisible_and_direction_characters_go() {
        let text = "a\r\n\u{2028}b\x1b[31mc\u{9b}\0\u{200b}\u{202e}\u{3164}\u{e0041}\u{fe0f}d";
        assert_eq!(quote(text), "\"a bcd\"");
    }

    #[test]
    fn a_long_text_is_cut_to_300_characters_and_an_ellipsis() {
        assert_eq!(shorten(&"é".repeat(300)), "é".repeat(300));
        assert_eq!(shorten(&"é".repeat(301)), "é".repeat(300) + "…");
    }
}
