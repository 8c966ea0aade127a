//! The ids of blocks and conversations, which traces write as numbers or as text.

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::table::excerpt;

#[derive(Clone, Copy)]
pub struct Id(pub u64);

impl Id {
    pub fn of_text(text: &str) -> Self {
        // A column with gaps comes out of pandas as floats.
        let digits = text.strip_suffix(".0").unwrap_or(text);
        let number = digits.parse().or_else(|_| digits.parse().map(i64::cast_unsigned));
        Self(number.unwrap_or_else(|_| {
            Sha256::digest(digits)[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte))
        }))
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // As written, since serde_json would round a number of over 64 bits to a float.
        let text = <&RawValue>::deserialize(deserializer)?.get();
        let digits = text.strip_suffix(".0").unwrap_or(text).trim_start_matches('-');
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::of_text(text));
        }
        match serde_json::from_str(text) {
            Ok(Value::String(id)) => Ok(Self::of_text(&id)),
            Ok(Value::Number(id)) if let Some(id) = id.as_f64().filter(|id| id.fract() == 0.0) => {
                Ok(Self::of_text(&id.to_string()))
            }
            _ => Err(D::Error::custom(format_args!(
                "found {}, expected an id: a whole number or a string",
                excerpt(text)
            ))),
        }
    }
}
