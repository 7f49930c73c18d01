//! Protocol Buffers messages of any type. Fields that we know nothing of, as a newer Kubernetes has, come through whole.

const NUMBER: usize = 0;
const BYTES: usize = 2;

/// Each field's key, which is its number and its wire type, and its content.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message(Vec<(usize, Vec<u8>)>);

impl Message {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = prost::decode_length_delimiter(&mut bytes).ok()?;
            let size = match key & 7 {
                NUMBER => bytes.iter().position(|byte| byte & 0x80 == 0)? + 1,
                1 => 8,
                BYTES => prost::decode_length_delimiter(&mut bytes).ok()?,
                5 => 4,
                _ => return None,
            };
            fields.push((key, bytes.split_off(..size)?.to_vec()));
        }
        Some(Self(fields))
    }

    /// In the order of the fields' numbers, as Kubernetes writes them.
    pub fn encode(&self) -> Vec<u8> {
        let (mut fields, mut bytes) = (Vec::from_iter(&self.0), Vec::new());
        fields.sort_by_key(|(key, _)| key >> 3);
        for (key, content) in fields {
            for number in [Some(*key), (key & 7 == BYTES).then_some(content.len())].into_iter().flatten() {
                prost::encode_length_delimiter(number, &mut bytes).expect("a vector grows");
            }
            bytes.extend_from_slice(content);
        }
        bytes
    }

    fn all(&self, number: usize) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |(key, _)| key >> 3 == number).map(|(_, content)| content.as_slice())
    }

    pub fn bytes(&self, number: usize) -> Option<&[u8]> {
        self.all(number).last()
    }

    /// Empty if it is absent.
    pub fn text(&self, number: usize) -> String {
        String::from_utf8_lossy(self.bytes(number).unwrap_or_default()).into_owned()
    }

    pub fn texts(&self, number: usize) -> Vec<String> {
        self.all(number).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect()
    }

    pub fn messages(&self, number: usize) -> impl Iterator<Item = Self> {
        self.all(number).filter_map(Self::parse)
    }

    /// The message that these fields lead to, one within the other. It is empty if one is absent.
    pub fn at(&self, path: &[usize]) -> Self {
        let first = |message: &Self, number: &usize| message.messages(*number).next().unwrap_or_default();
        path[1..].iter().fold(first(self, &path[0]), |message, number| first(&message, number))
    }

    /// Of a map with text keys.
    pub fn entry(&self, number: usize, key: &str) -> Option<String> {
        self.messages(number).find(|entry| entry.text(1) == key).map(|entry| entry.text(2))
    }

    pub fn without(mut self, number: usize) -> Self {
        self.0.retain(|(key, _)| key >> 3 != number);
        self
    }

    pub fn without_entries(mut self, number: usize, keys: &[&str]) -> Self {
        let is_named = |content: &[u8]| Self::parse(content).is_some_and(|entry| keys.contains(&&*entry.text(1)));
        self.0.retain(|(key, content)| key >> 3 != number || !is_named(content));
        self
    }

    pub fn with(self, number: usize, content: impl Into<Vec<u8>>) -> Self {
        self.without(number).and(number, content)
    }

    /// One more of a repeated field.
    pub fn and(mut self, number: usize, content: impl Into<Vec<u8>>) -> Self {
        self.0.push((number << 3 | BYTES, content.into()));
        self
    }

    pub fn and_number(mut self, number: usize, value: usize) -> Self {
        let mut content = Vec::new();
        prost::encode_length_delimiter(value, &mut content).expect("a vector grows");
        self.0.push((number << 3 | NUMBER, content));
        self
    }

    /// With `other`'s values of these fields in place of its own.
    pub fn with_those_of(self, other: &Self, numbers: &[usize]) -> Self {
        let mut merged = numbers.iter().fold(self, |message, number| message.without(*number));
        merged.0.extend(other.0.iter().filter(|(key, _)| numbers.contains(&(key >> 3))).cloned());
        merged
    }

    pub fn edit(self, number: usize, change: impl FnOnce(Self) -> Self) -> Self {
        let changed = change(self.at(&[number])).encode();
        self.with(number, changed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[derive(Clone, PartialEq, prost::Message)]
    struct Sample {
        #[prost(int64, tag = 1)]
        number: i64,
        #[prost(string, repeated, tag = 2)]
        texts: Vec<String>,
        #[prost(double, tag = 3)]
        wide: f64,
        #[prost(fixed32, tag = 40)]
        narrow: u32,
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_edit_changes_its_field_and_no_other(number: i64, texts: Vec<String>, narrow: u32, noise: Vec<u8>) {
            let sample = Sample { number, texts, wide: 0.5, narrow };
            let bytes = prost::Message::encode_to_vec(&sample);
            prop_assert_eq!(&Message::parse(&bytes).unwrap().encode(), &bytes);
            let edited = Message::parse(&bytes).unwrap().with(2, "new").encode();
            prop_assert_eq!(edited, prost::Message::encode_to_vec(&Sample { texts: vec!["new".to_owned()], ..sample }));
            prop_assert!(Message::parse(&noise).is_none_or(|parsed| parsed.encode().len() <= noise.len()));
        }
    }
}
