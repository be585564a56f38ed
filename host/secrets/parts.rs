//! Taking a value apart, as an error may quote just one part of it.

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A word or a segment of a URL's path is a part only if it is as long as a token.
const TOKEN: usize = 20;

/// The most pairs and words of one value that are looked at, and the longest value of a pair.
const MOST: usize = 256;
const LONGEST: usize = 4096;

/// Takes a part's name, which may be empty, and the part.
type Found<'a> = &'a mut dyn FnMut(&str, &str);

/// Finds the parts of JSON, a URL, a connection string or a command line.
pub fn each(text: &str, found: Found<'_>) {
    match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => in_json("", &json, found),
        _ => {
            in_url(text, found);
            in_pairs(text, found);
            in_words(text, found);
        }
    }
}

/// Finds what looks like a credential in a line that a program has printed.
pub fn in_output(line: &str, found: Found<'_>) {
    const NAMES: [&str; 11] = [
        "key",
        "token",
        "secret",
        "password",
        "passwd",
        "pass",
        "pwd",
        "cookie",
        "auth",
        "authorization",
        "credentials",
    ];
    for (at, _) in line.match_indices([':', '=']).take(MOST) {
        let before = line[..at].trim_end_matches(['"', '\'', ' ']);
        let name = before.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default().to_lowercase();
        if NAMES.iter().any(|end| name.ends_with(end)) {
            let rest = line[at + 1..].trim_start();
            found(
                &name,
                &quoted(rest)
                    .unwrap_or_else(|| rest.split([' ', ',', ';']).next().unwrap_or_default().into()),
            );
        }
    }
    let words = || line.split(|c: char| c.is_whitespace() || "\"'`,()<>[]{}".contains(c));
    for (before, word) in [""].into_iter().chain(words()).zip(words()).take(MOST) {
        let is_token =
            word.len() >= TOKEN && !word.contains('/') && word.matches(char::is_numeric).count() > 2;
        if is_token || matches!(before, "Bearer" | "Basic") {
            found("", word);
        }
        in_url(word, found);
    }
}

fn in_json(name: &str, json: &Value, found: Found<'_>) {
    match json {
        Value::Object(members) => members.iter().for_each(|(name, value)| in_json(name, value, found)),
        Value::Array(items) => items.iter().for_each(|item| in_json(name, item, found)),
        Value::String(text) => {
            found(name, text.strip_prefix("Bearer ").unwrap_or(text));
            each(text, found);
        }
        Value::Number(number) => found(name, &number.to_string()),
        Value::Null | Value::Bool(_) => {}
    }
}

fn in_url(url: &str, found: Found<'_>) {
    let Some((_, rest)) = url.split_once("://") else { return };
    let (address, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    // A password may hold a slash, so look for the `@` before looking for the path.
    let (login, place) = address.rsplit_once('@').unwrap_or(("", address));
    let tokens = place.split('/').skip(1).filter(|part| part.len() >= TOKEN).map(|token| ("", token));
    let values = query.split(['&', '#']).map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    for (name, part) in ["", "password"].into_iter().zip(login.splitn(2, ':')).chain(tokens).chain(values) {
        found(name, part);
        found(name, &percent_decode_str(part).decode_utf8_lossy());
    }
}

/// `a=b c='d e'`, or `A=b c;D={e}`. Each way to read a value counts, as there is no telling the syntax.
fn in_pairs(text: &str, found: Found<'_>) {
    for (at, _) in text.match_indices('=').take(MOST) {
        let name = text[..at].trim_end().rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let rest = text[at + 1..].trim_start();
        let rest = &rest[..rest.floor_char_boundary(LONGEST)];
        let until = |ends: &[char]| rest.split(ends).next().unwrap_or_default().trim_end();
        let spaced = Some(until(&[';', '\n'])).filter(|value| !value.contains('='));
        let quoted = quoted(rest);
        let bare = [until(&[' ', '\n']), until(&[' ', '\n', ';', '&', ','])];
        bare.into_iter().chain(spaced).chain(quoted.as_deref()).for_each(|value| found(name, value));
    }
}

/// What is inside the quotes or braces that `text` begins with.
fn quoted(text: &str) -> Option<String> {
    let mut chars = text.chars();
    let close = match chars.next()? {
        '{' => '}',
        quote @ ('\'' | '"') => quote,
        _ => return None,
    };
    let inside = std::iter::from_fn(|| match chars.next()? {
        '\\' => chars.next(),
        c => Some(c).filter(|&c| c != close),
    });
    Some(inside.collect())
}

/// `-pPASSWORD`, `user:password@host`, and tokens among other words.
fn in_words(text: &str, found: Found<'_>) {
    let unquoted = |word| str::trim_matches(word, ['\'', '"']);
    for word in text.split_whitespace().take(MOST).map(unquoted) {
        match (word.as_bytes(), word.split_once(':')) {
            ([b'-', b'p', ..], _) => found("password", unquoted(&word[2..])),
            ([b'-', letter, ..], _) if letter.is_ascii_alphabetic() => found("", unquoted(&word[2..])),
            (_, Some((_, rest))) if rest.starts_with('/') => {}
            (_, Some((_, rest))) => match rest.rsplit_once('@') {
                Some((password, _)) => found("password", password),
                None => found("", rest),
            },
            _ if word.len() >= TOKEN && !word.contains('=') => found("", word),
            _ => {}
        }
    }
}
