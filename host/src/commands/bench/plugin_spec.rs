//! A plugin as it was when the sweep began.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use titan::Stats;
use titan::internal::PluginStatsExt;
use titan_sandbox::Plugin;

use crate::plugins::NO_PREDICTOR;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginSpec {
    pub spec: String,
    pub label: String,
    /// None for the spec `none`.
    pub sha256: Option<String>,
}

impl PluginSpec {
    pub fn new(spec: &str, plugin: &Plugin) -> Self {
        let (label, sha256) = (plugin.full_label().to_owned(), plugin.sha256().to_owned());
        Self { spec: spec.to_owned(), label, sha256: Some(sha256) }
    }

    pub fn none() -> Self {
        Self { spec: NO_PREDICTOR.into(), label: NO_PREDICTOR.into(), sha256: None }
    }

    /// Its entry in the `plugins` of a record that has no measurement.
    pub fn entry(&self) -> Option<Value> {
        Some(json!({"name": self.label, "sha256": self.sha256.as_ref()?}))
    }

    /// Refuses to measure something other than what the cell's records would say.
    pub fn check(&self, stats: &Stats) -> Result<()> {
        let is_running = |sha256| stats.plugins().iter().any(|it| it.identity().sha256 == sha256);
        ensure!(
            self.sha256.as_deref().is_none_or(is_running),
            "plugin `{}` has changed since the sweep began",
            self.spec
        );
        Ok(())
    }
}
