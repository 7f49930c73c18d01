//! Readers of single values, for `#[serde(deserialize_with)]`. They take what people type, and a
//! refusal carries the value's position.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Invalid;

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

struct Scalar<T>(PhantomData<T>);

impl<T: FromStr<Err: Display>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }
}

/// Text exactly as it is written, even if it looks like a number, through the type's `FromStr`.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    input.deserialize_string(Scalar(PhantomData))
}

/// A key with nothing after it, as when its entries are commented out, is the default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

struct Number(NonZeroU16);

impl FromStr for Number {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |_| Invalid::new("number here", text, "write one from 1 to 65535");
        text.trim().parse().map(Self).map_err(invalid)
    }
}

/// A value that may be quoted or not.
struct Loose<T>(T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Scalar(PhantomData)).map(Self)
    }
}

/// A port or a count, quoted or not.
pub fn number<'de, D: Deserializer<'de>>(input: D) -> Result<NonZeroU16, D::Error> {
    Loose::deserialize(input).map(|Loose(Number(number))| number)
}

pub fn optional_number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<NonZeroU16>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Loose(Number(number))| number))
}

struct Flag(bool);

impl FromStr for Flag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(Invalid::new("truth value", text, "write `true` or `false`")),
        }
    }
}

/// A truth value, quoted or not.
pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Loose::deserialize(input).map(|Loose(Flag(flag))| flag)
}

pub fn optional_flag<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Loose(Flag(flag))| flag))
}

/// A map of truth values, quoted or not.
pub fn flags<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord>(input: D) -> Result<BTreeMap<K, bool>, D::Error> {
    Ok(or_default::<_, BTreeMap<K, Loose<Flag>>>(input)?
        .into_iter()
        .map(|(key, Loose(Flag(flag)))| (key, flag))
        .collect())
}

struct AnyPort(Option<NonZeroU16>);

impl FromStr for AnyPort {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self(if matches!(text.trim(), "0" | "-1") { None } else { Some(text.parse::<Number>()?.0) }))
    }
}

/// A port as kind has it, where 0 and -1 ask for any.
pub fn any_port<'de, D: Deserializer<'de>>(input: D) -> Result<Option<NonZeroU16>, D::Error> {
    Ok(Option::deserialize(input)?.and_then(|Loose(AnyPort(port))| port))
}

struct Unless<T>(Option<T>);

impl<T: FromStr> FromStr for Unless<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Unless<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        parsed(input)
    }
}

/// As [`parsed`], where an empty text is the same as none.
pub fn unless_empty<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(input)?.and_then(|Unless(value)| value))
}

/// One of an enum's words. Templates leave an empty one where they mean the default.
pub fn word<'de, D: Deserializer<'de>, T: serde::de::DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    struct Word<T>(T);

    impl<T: serde::de::DeserializeOwned> FromStr for Word<T> {
        type Err = serde::de::value::Error;

        fn from_str(text: &str) -> Result<Self, Self::Err> {
            T::deserialize(serde::de::value::StrDeserializer::new(text)).map(Self)
        }
    }
    Ok(unless_empty(input)?.map(|Word(word)| word))
}
