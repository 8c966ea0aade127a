//! One record, and where it came from.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::fields::Fields;

/// Far above any real count, and low enough that sums and products stay finite.
const MAX_NUMBER: f64 = 1e20;
/// A serving summary from another tool has this `schema` and no `kind`.
const SERVING_SCHEMA: &str = "frontier-code-trace-calibration-summary-v1";

pub struct Record {
    pub fields: Fields,
    /// The file, unless the record was made by this process.
    pub file: Option<String>,
    /// Such as "line 3".
    pub place: String,
}

impl Record {
    /// A path is a field's name, or several joined by dots. What is missing is null.
    pub fn get(&self, path: &str) -> Value {
        let mut names = path.split('.');
        let field = self.fields.get(names.next().unwrap_or_default());
        names
            .fold(field, |mut value, name| value.get_mut(name).map(Value::take).unwrap_or_default())
    }

    /// A copy in which these fields are added or replaced.
    pub fn with<'a>(&self, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let mut object = self.fields.object();
        object.extend(fields.into_iter().map(|(name, value)| (name.to_owned(), value)));
        Self { fields: Fields::new(&object), file: self.file.clone(), place: self.place.clone() }
    }

    pub fn number(&self, path: &str) -> Option<f64> {
        self.get(path).as_f64()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.text(name)
    }

    /// `path` divided by the field `count`.
    pub fn per(&self, path: &str, count: &str) -> Option<f64> {
        Some(self.number(path)? / self.number(count).filter(|&count| count >= 1.0)?)
    }

    pub fn kind(&self) -> Option<&str> {
        // Records from other tools, such as mlx-lm's runs, have no `kind`, and are known by their
        // fields.
        let is_run = || !self.get("gen_tps").is_null() || self.text("backend") == Some("mlx-lm");
        let is_batch = || self.text("workload").is_some() && !self.get("batch_size").is_null();
        self.text("kind")
            .or_else(|| is_run().then_some("run"))
            .or_else(|| (self.text("schema") == Some(SERVING_SCHEMA)).then_some("replay"))
            .or_else(|| is_batch().then_some("bench-bytes"))
    }

    pub fn origin(&self) -> String {
        match &self.file {
            Some(file) => format!("{file}: {}", self.place),
            None => self.place.clone(),
        }
    }

    /// Refuses what would otherwise drop out of a median unnoticed.
    pub fn check_numbers<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Result<()> {
        for path in paths.into_iter().filter(|path| !self.get(path).is_null()) {
            let number = self.number(path);
            ensure!(number.is_some(), "{}: `{path}` is not a number", self.origin());
            ensure!(
                number.is_some_and(|number| number.abs() <= MAX_NUMBER),
                "{}: `{path}` is over {MAX_NUMBER:e}",
                self.origin()
            );
        }
        Ok(())
    }
}
