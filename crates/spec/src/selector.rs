//! Clusters' labels on the command line, written as for kubectl.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::{Invalid, LabelKey, LabelValue};

/// `site=berlin,tier!=test,backed-up,!retired`. Every term must hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector(Vec<Term>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Term {
    key: LabelKey,
    /// `None` stands for any.
    value: Option<LabelValue>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<LabelKey, LabelValue>) -> bool {
        self.0.iter().all(|Term { key, value, negated }| {
            labels.get(key).is_some_and(|found| value.as_ref().is_none_or(|value| value == found)) != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write `KEY=VALUE`, `KEY!=VALUE`, `KEY` or `!KEY`, separated by commas";
        let term = |text: &str| {
            let compared = ["!=", "==", "="].into_iter().find_map(|sign| Some((sign, text.split_once(sign)?)));
            let (key, value, negated) = match (compared, text.trim().strip_prefix('!')) {
                (Some((sign, (key, value))), _) => (key, Some(value), sign == "!="),
                (None, Some(key)) => (key, None, true),
                (None, None) => (text, None, false),
            };
            let value = value.map(|value| value.trim().parse()).transpose().ok()?;
            Some(Term { key: key.trim().parse().ok()?, value, negated })
        };
        text.split(',').map(term).collect::<Option<_>>().map(Self).ok_or_else(|| Invalid::new("selector", text, RULE))
    }
}

/// `site=berlin` sets a label, and `site-` removes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LabelEdit(LabelKey, Option<LabelValue>);

impl LabelEdit {
    pub fn apply(self, labels: &mut BTreeMap<LabelKey, LabelValue>) {
        match self {
            Self(key, Some(value)) => labels.insert(key, value),
            Self(key, None) => labels.remove(&key),
        };
    }
}

impl FromStr for LabelEdit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write `KEY=VALUE`, or `KEY-` to remove it";
        match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => Ok(Self(key.parse()?, Some(value.parse()?))),
            (None, Some(key)) => Ok(Self(key.parse()?, None)),
            (None, None) => Err(Invalid::new("label", text, RULE)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn chooses(selector: &str, edits: &[&str]) -> bool {
        let mut labels = BTreeMap::new();
        edits.iter().for_each(|edit| edit.parse::<LabelEdit>().unwrap().apply(&mut labels));
        selector.parse::<Selector>().unwrap().matches(&labels)
    }

    #[test]
    fn a_mistyped_selector_chooses_nothing_by_accident() {
        for bad in ["", ",", "a=b,", "=b", "!a=b", "a in (b)", "a=b=c"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad:?}");
        }
        assert!(chooses("a == 1, !b", &["a=1", "b=2", "b-"]));
        assert!(!chooses("a=1,b", &["a=1"]));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_term_and_its_opposite_part_any_fleet(key in "[ab]", value in "[xy]?", label in "[ab]=[xy]?") {
            let equal = format!("{key}={value}");
            prop_assert_eq!(chooses(&equal, &[&label]), equal == label);
            prop_assert_eq!(chooses(&format!("{key}!={value}"), &[&label]), equal != label);
            prop_assert_ne!(chooses(&key, &[&label]), chooses(&format!("!{key}"), &[&label]));
        }
    }
}
