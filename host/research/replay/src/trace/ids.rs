//! The ids of blocks and conversations, which traces write as numbers or as text.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy)]
pub struct Id(pub u64);

impl Id {
    pub fn of_text(text: &str) -> Self {
        // A column with gaps comes out of pandas as floats.
        let digits = text.strip_suffix(".0").unwrap_or(text);
        let number = digits.parse().or_else(|_| digits.parse().map(i64::cast_unsigned));
        Self(number.unwrap_or_else(|_| {
            Sha256::digest(text)[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte))
        }))
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor)
    }
}

struct IdVisitor;

impl Visitor<'_> for IdVisitor {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an id: a whole number or a string")
    }

    fn visit_u64<E>(self, id: u64) -> Result<Id, E> {
        Ok(Id(id))
    }

    fn visit_i64<E>(self, id: i64) -> Result<Id, E> {
        Ok(Id(id.cast_unsigned()))
    }

    /// Also how a hash of over 64 bits arrives.
    fn visit_f64<E: Error>(self, id: f64) -> Result<Id, E> {
        match id.fract() == 0.0 {
            true => Ok(Id::of_text(&id.to_string())),
            false => Err(E::invalid_type(serde::de::Unexpected::Float(id), &self)),
        }
    }

    fn visit_str<E>(self, id: &str) -> Result<Id, E> {
        Ok(Id::of_text(id))
    }
}
