//! From the bytes that editors save to plain text.

/// Decodes UTF-8 or UTF-16, with or without a byte order mark.
/// The error is the number of the first line that is not text.
pub fn decode(bytes: &[u8]) -> Result<String, u64> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => return Err(last_line(&bytes[..error.valid_up_to()])),
        },
    };
    if let Some(at) = text.find('\0') {
        return Err(last_line(&text.as_bytes()[..at]));
    }
    Ok(tidy(&text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")))
}

pub fn says_nothing(line: &str) -> bool {
    line.trim_end() == "---" || line.trim().is_empty() || line.trim_start().starts_with('#')
}

/// Drops the marks of empty documents around the real one, and puts ordinary spaces before and
/// after a key where a web page had no-break ones. Every line keeps its number.
fn tidy(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let first = lines.iter().position(|line| !says_nothing(line) && !line.starts_with('%')).unwrap_or(0);
    let last = lines.iter().rposition(|line| !says_nothing(line)).unwrap_or(0);
    let mut tidied = String::with_capacity(text.len());
    for (index, line) in lines.into_iter().enumerate() {
        let outside = !(first..=last).contains(&index);
        if !(outside && (line.starts_with('%') || says_nothing(line) && line.starts_with('-'))) {
            let body = line.trim_start_matches([' ', '\u{A0}']);
            tidied.extend(line[..line.len() - body.len()].chars().map(|_| ' '));
            let key_end = body.find(|c: char| !c.is_alphanumeric() && !"-_./ \u{A0}".contains(c)).unwrap_or(0);
            let (lead, value) =
                body.split_at(if body[key_end..].starts_with(":\u{A0}") { key_end + 3 } else { key_end });
            tidied.push_str(&lead.replace('\u{A0}', " "));
            tidied.push_str(value);
        }
        tidied.push('\n');
    }
    tidied
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, u64> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| last_line(text.as_bytes()))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(last_line(text.as_bytes())) }
}

fn last_line(bytes: &[u8]) -> u64 {
    bytes.split(|byte| *byte == b'\n').count() as u64
}
