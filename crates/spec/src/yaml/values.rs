//! Readers of single values, for `#[serde(deserialize_with)]`. They take what people type, and a
//! refusal carries the value's position.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Invalid;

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
        let invalid = |_| Invalid { what: "number here", value: text.to_owned(), rule: "write one from 1 to 65535" };
        text.trim().parse().map(Self).map_err(invalid)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Scalar(PhantomData))
    }
}

/// A port or a count, quoted or not.
pub fn number<'de, D: Deserializer<'de>>(input: D) -> Result<NonZeroU16, D::Error> {
    Number::deserialize(input).map(|Number(number)| number)
}

pub fn optional_number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<NonZeroU16>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Number(number)| number))
}

struct Flag(bool);

impl FromStr for Flag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(Invalid { what: "truth value", value: text.to_owned(), rule: "write `true` or `false`" }),
        }
    }
}

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Scalar(PhantomData))
    }
}

/// A truth value, quoted or not.
pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    Flag::deserialize(input).map(|Flag(flag)| flag)
}

pub fn optional_flag<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Flag(flag)| flag))
}
