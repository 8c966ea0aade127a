use anyhow::{Result, ensure};
use serde::Serialize;
use wasmtime::component::{ComponentType, Lift};

use crate::text::{is_name, printable};
use crate::{Parameters, Value};

/// What a plugin says about itself. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Serialize, ComponentType, Lift)]
#[component(record)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    pub doc: String,
    pub parameters: Vec<Parameter>,
    /// The names of the signals without which it cannot work.
    pub needs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ComponentType, Lift)]
#[component(record)]
pub struct Parameter {
    pub name: String,
    pub doc: String,
    pub default: Value,
}

const MAX_PARAMETERS: usize = 256;

impl Manifest {
    pub(crate) fn defaults(&self) -> Parameters {
        self.parameters.iter().map(|p| (p.name.clone(), p.default.clone())).collect()
    }

    /// Holds a guest's answer to the rules of `wit/plugin.wit`, and escapes its free text.
    pub(crate) fn checked(mut self) -> Result<Self> {
        check_name(&self.name)?;
        ensure!(self.parameters.len() <= MAX_PARAMETERS, "over {MAX_PARAMETERS} parameters");
        for (index, Parameter { name, default, .. }) in self.parameters.iter().enumerate() {
            check_name(name)?;
            let is_first = self.parameters[..index].iter().all(|other| other.name != *name);
            ensure!(is_first, "parameter `{name}` is declared twice");
            let is_finite = !matches!(default, Value::Number(number) if !number.is_finite());
            ensure!(is_finite, "the default of `{name}` is not a finite number");
        }
        let docs = self.parameters.iter_mut().map(|parameter| &mut parameter.doc);
        for text in docs.chain(&mut self.needs).chain([&mut self.version, &mut self.doc]) {
            *text = printable(text);
        }
        Ok(self)
    }
}

fn check_name(name: &str) -> Result<()> {
    ensure!(
        is_name(name),
        "the name `{}` is not 1 to 64 lower-case letters, digits, `-` and `_`",
        printable(name)
    );
    Ok(())
}
