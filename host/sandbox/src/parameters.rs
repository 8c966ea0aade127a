use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift};

use crate::text::printable;

/// A value for every parameter that a plugin declares.
pub type Parameters = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ComponentType, Lift)]
#[serde(untagged)]
#[component(variant)]
pub enum Value {
    #[component(name = "boolean")]
    Boolean(bool),
    #[component(name = "integer")]
    Integer(i64),
    #[component(name = "number")]
    Number(f64),
    #[component(name = "text")]
    Text(String),
}

impl Value {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Boolean(_) => "true or false",
            Self::Integer(_) => "an integer",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
        }
    }

    /// Reads `text` as a value of this one's type.
    fn parse_as_same_type(&self, text: &str) -> Option<Self> {
        match self {
            Self::Boolean(_) => text.to_ascii_lowercase().parse().ok().map(Self::Boolean),
            Self::Integer(_) => text.parse().ok().map(Self::Integer),
            Self::Number(_) => text.parse().ok().filter(|n: &f64| n.is_finite()).map(Self::Number),
            Self::Text(_) => Some(Self::Text(text.to_owned())),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => printable(value).fmt(f),
        }
    }
}

/// Whether the user lets a rerouter with these parameters change prompts.
pub fn reroutes_prompts(parameters: &Parameters) -> bool {
    parameters.get("prompts") == Some(&Value::Boolean(true))
}

/// Overrides parameters with those that a fitted file carries.
pub(crate) fn apply_fitted(parameters: &mut Parameters, fitted: &Parameters) -> Result<()> {
    for (name, new) in fitted {
        let value = find(parameters, name)?;
        ensure!(discriminant(value) == discriminant(new), "`{name}` must be {}", value.kind());
        *value = new.clone();
    }
    Ok(())
}

/// Overrides parameters with `key=value` settings.
pub(crate) fn apply(parameters: &mut Parameters, settings: &[(&str, &str)]) -> Result<()> {
    for (index, &(name, text)) in settings.iter().enumerate() {
        let value = find(parameters, name)?;
        let is_first = settings[..index].iter().all(|(other, _)| *other != name);
        ensure!(is_first, "parameter `{name}` is given twice");
        *value = value.parse_as_same_type(text).with_context(|| {
            format!("parameter `{name}` must be {}, not `{}`", value.kind(), printable(text))
        })?;
    }
    Ok(())
}

fn find<'a>(parameters: &'a mut Parameters, name: &str) -> Result<&'a mut Value> {
    let known = parameters.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    match parameters.get_mut(name) {
        Some(value) => Ok(value),
        None if known.is_empty() => bail!("unknown parameter `{}`; it has none", printable(name)),
        None => bail!("unknown parameter `{}`; it has {known}", printable(name)),
    }
}
