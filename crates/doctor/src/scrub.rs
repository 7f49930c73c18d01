//! Removing secrets from text: known values, and anything that looks like a secret.

use std::io::{self, BufRead, Write};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use regex::bytes::Regex;
use serde_json::Value;

const HIDDEN: &[u8] = b"[hidden]";
/// A shorter value would match almost anywhere.
const SHORTEST: usize = 4;
/// Only the start of a longer value is searched for, and the rest of the line is hidden with it.
const LONGEST: usize = 256;

/// Signed tokens, kubeadm's tokens, and passwords in URLs, flags and mount options.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = r"(?-u)eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|[^\s/:@]+:[^\s/@]+@[\w.-]+[:/]|(?i:password|passwd|token|secret)=[^\s,]+";
    Regex::new(shapes).expect("it is a valid pattern")
});

pub struct Scrubber(AhoCorasick);

impl Scrubber {
    pub fn new(secrets: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let mut forms = Vec::new();
        secrets.into_iter().for_each(|secret| add_forms(&secret, &mut forms));
        forms.retain(|form| form.len() >= SHORTEST && form != b"true" && form != b"false");
        forms.iter_mut().for_each(|form| form.truncate(LONGEST));
        Self(AhoCorasick::new(forms).expect("short patterns stay within its limits"))
    }

    fn line(&self, line: &[u8]) -> Vec<u8> {
        let end = line.trim_ascii_end().len();
        let known = self.0.find_overlapping_iter(line).map(|found| match found.len() {
            LONGEST => found.start()..end.max(found.end()),
            _ => found.range(),
        });
        let mut ranges: Vec<_> = known.chain(SHAPES.find_iter(line).map(|found| found.range())).collect();
        ranges.sort_by_key(|range| range.start);
        let (mut clean, mut done) = (Vec::new(), 0);
        for range in ranges {
            if range.start >= done {
                clean.extend([&line[done..range.start], HIDDEN].concat());
            }
            done = done.max(range.end);
        }
        clean.extend(&line[done..]);
        clean
    }

    pub fn copy(&self, from: impl BufRead, mut to: impl Write) -> io::Result<()> {
        let mut is_in_key = false;
        for line in from.split(b'\n') {
            let line = line?;
            let has = |words: &[u8]| line.windows(words.len()).any(|window| window == words);
            let checksums_key = has(b"PRIVATE KEY-----");
            to.write_all(&if is_in_key || checksums_key { HIDDEN.to_vec() } else { self.line(&line) })?;
            to.write_all(b"\n")?;
            is_in_key = if checksums_key { !has(b"-----END") } else { is_in_key };
        }
        to.flush()
    }

    /// Scrubs only the strings, so that the value stays valid JSON.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                let mut clean = Vec::new();
                self.copy(text.as_bytes(), &mut clean).expect("memory can be read and written");
                *text = String::from_utf8_lossy(&clean).trim_end_matches('\n').to_owned();
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.value(field)),
            _ => {}
        }
    }
}

/// A log breaks a secret into lines, may escape or encode it, and may show one value of a secret that is a file.
fn add_forms(secret: &[u8], forms: &mut Vec<Vec<u8>>) {
    // A line break after it changes the end of its encoding, and `base64` wraps its output.
    for encoded in [secret, &[secret, b"\n"].concat()].map(|bytes| STANDARD.encode(bytes).into_bytes()) {
        forms.extend(encoded.chunks(76).take(64).map(<[u8]>::to_vec));
    }
    forms.push(STANDARD.encode(secret).into_bytes());
    for line in secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        let text = String::from_utf8_lossy(line);
        let escaped = Value::from(&*text).to_string();
        forms.extend([line.to_vec(), escaped.as_bytes()[1..escaped.len() - 1].to_vec()]);
        let values = text.split([',', '{', '}']).filter_map(|pair| Some(pair.split_once([':', '='])?.1));
        let values =
            values.map(|value| value.trim_matches([' ', '"', '\''])).filter(|value| value.len() >= 2 * SHORTEST);
        forms.extend(values.map(|value| value.as_bytes().to_vec()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn scrubbed(secrets: &[&str], text: &str) -> String {
        let mut value = text.into();
        Scrubber::new(secrets.iter().map(|secret| secret.as_bytes().to_vec())).value(&mut value);
        value.as_str().unwrap().to_owned()
    }

    #[test]
    fn secrets_go_in_every_form_and_the_rest_stays() {
        let long = "x".repeat(200) + &"y".repeat(200);
        for (secret, text, clean) in [
            ("pa\"ss", r#"a pa"ss b pa\"ss c cGEic3M= d"#, "a [hidden] b [hidden] c [hidden] d"),
            ("first\nsecond", "1 first\n2 second", "1 [hidden]\n2 [hidden]"),
            (r#"{"user":"me","password":"sesame-open"}"#, "tried sesame-open", "tried [hidden]"),
            (&long, &format!("key {long}\nnext"), "key [hidden]\nnext"),
            ("true", "true http://me:word@proxy:3128", "true http://[hidden]3128"),
            (
                "",
                "a\n-----BEGIN EC PRIVATE KEY-----\nabc\n-----END EC PRIVATE KEY-----\nb",
                "a\n[hidden]\n[hidden]\n[hidden]\nb",
            ),
        ] {
            assert_eq!(scrubbed(&[secret], text), clean);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::with_cases(200) })]

        #[test]
        fn secrets_that_overlap_leave_nothing(one in "[xy]{4,7}", other in "[xy]{4,7}", text in "[xy ]{0,40}") {
            let clean = scrubbed(&[&one, &other], &format!("{text}{one}{text}"));
            prop_assert!(!clean.contains(&one) && !clean.contains(&other), "{}", clean);
        }
    }
}
