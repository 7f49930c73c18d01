//! An NFS server's exports file, read as exports(5) describes it.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub path: String,
    /// What follows the path.
    pub words: Vec<Word>,
}

/// `CLIENT`, `CLIENT(OPTIONS)`, `(OPTIONS)` or `-OPTIONS`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word {
    pub line: usize,
    /// As written in the file.
    pub written: String,
}

impl Word {
    pub fn is_defaults(&self) -> bool {
        self.written.starts_with('-')
    }

    pub fn client(&self) -> &str {
        if self.is_defaults() { "" } else { self.written.split('(').next().unwrap_or_default() }
    }

    pub fn options(&self) -> impl Iterator<Item = &str> {
        let within = || Some(self.written.split_once('(')?.1.trim_end_matches(')'));
        let list = self.written.strip_prefix('-').or_else(within).unwrap_or_default();
        list.split([',', ' ', '\t']).filter(|option| !option.is_empty())
    }
}

/// Whether the first word that is not a comment is an absolute path.
pub fn is_exports_file(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.next().is_some_and(|line| line.trim_start_matches('"').starts_with('/'))
}

pub fn parse(text: &str) -> Vec<Entry> {
    let (mut entries, mut is_continued) = (Vec::<Entry>::new(), false);
    for (line, written) in (1..).zip(text.lines()) {
        let (mut words, continues) = split(written);
        if !is_continued && !words.is_empty() {
            entries.push(Entry { path: unquote(words.remove(0)), words: Vec::new() });
            is_continued = true;
        }
        if let Some(entry) = entries.last_mut() {
            entry.words.extend(words.into_iter().map(|word| Word { line, written: word.to_owned() }));
        }
        is_continued &= continues;
    }
    entries
}

/// The words of a line, and whether the next continues it. A list of options is kept whole, even with a space in it.
fn split(line: &str) -> (Vec<&str>, bool) {
    let body = line.strip_suffix('\\');
    let (text, mut words, mut start, mut quoted, mut in_options) =
        (body.unwrap_or(line), Vec::new(), None, false, false);
    for (at, character) in text.char_indices() {
        quoted ^= character == '"';
        match character {
            '#' if start.is_none() => return (words, false),
            _ if character.is_whitespace() && !quoted && !in_options => {
                words.extend(start.take().map(|start| &text[start..at]))
            }
            _ => {
                start.get_or_insert(at);
                in_options =
                    (in_options || character == '(' && !quoted && text[at..].contains(')')) && character != ')';
            }
        }
    }
    words.extend(start.map(|start| &text[start..]));
    (words, body.is_some())
}

fn unquote(word: &str) -> String {
    let (word, mut bytes, mut at) = (word.replace('"', ""), Vec::new(), 0);
    while let Some(&byte) = word.as_bytes().get(at) {
        let octal = word.get(at + 1..at + 4).filter(|digits| byte == b'\\' && !digits.starts_with('+'));
        let escaped = octal.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(byte));
        at += if escaped.is_some() { 4 } else { 1 };
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A path as one word of an exports file.
pub fn quote(path: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_graphic() && !b"\"#\\()".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    path.bytes().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_are_joined_and_comments_dropped() {
        let entries = parse("# a \\\n\"/a b\" -ro x(rw, sync) \\\n  (ro) # y\n/c\\040d#e\n");
        let words: Vec<_> =
            entries[0].words.iter().map(|word| (word.line, word.client(), word.options().count())).collect();
        assert_eq!(words, [(2, "", 1), (2, "x", 2), (3, "", 1)]);
        assert_eq!(entries.iter().map(|entry| &entry.path).collect::<Vec<_>>(), ["/a b", "/c d#e"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::with_cases(300) })]

        #[test]
        fn any_path_comes_back(path in "/[a-c0-7é \t\"#\\\\()\n]{0,12}", noise in "[a/ \"#\\\\()\né-]{0,30}") {
            let entries = parse(&format!("{} a(rw)\n{noise}", quote(&path)));
            prop_assert_eq!((&entries[0].path, entries[0].words.len()), (&path, 1));
        }
    }
}
