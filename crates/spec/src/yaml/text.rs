//! From the bytes that editors save to plain text.

use rlsp_yaml_parser::encoding::{self, EncodingError};

/// Decodes a file in any encoding that YAML allows, and ends its lines with `\n`.
/// The error is the number of the first line that is not text, if that is known.
pub fn decode(bytes: &[u8]) -> Result<String, Option<u64>> {
    let text = encoding::decode(bytes).map_err(|error| {
        let valid_start = bytes.utf8_chunks().next().filter(|_| error == EncodingError::InvalidBytes);
        valid_start.map(|start| last_line(start.valid()))
    })?;
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Some(last_line(before)));
    }
    Ok(tidy(encoding::normalize_line_breaks(text).trim_start_matches('\u{FEFF}')))
}

pub fn says_nothing(line: &str) -> bool {
    line.trim_end() == "---" || line.trim().is_empty() || line.trim_start().starts_with('#')
}

/// Drops the `---` markers of empty documents around the real one, and puts ordinary spaces before and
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

fn last_line(text: &str) -> u64 {
    text.split('\n').count() as u64
}
