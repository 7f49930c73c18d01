//! Where each field of a YAML file is written.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

/// A value's children: each one's key or index, its line, and its own children.
#[derive(Default)]
pub struct Tree(Vec<(String, u64, Tree)>);

impl Tree {
    pub fn has(&self, path: &str) -> bool {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        self.0.iter().any(|(key, _, child)| key == first && (rest.is_empty() || child.has(rest)))
    }

    /// The line of the deepest part of a dotted `path` that the file has.
    pub fn line_of(&self, path: &str) -> Option<u64> {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let (_, line, child) = self.0.iter().find(|(key, ..)| key == first)?;
        child.line_of(rest).or(Some(*line))
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Tree::default())
    }
}

macro_rules! leaves {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E: Error>(self, _: $kind) -> Result<Tree, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Tree {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Tree, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Tree>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Tree, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Tree>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
