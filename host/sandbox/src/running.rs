//! A plugin that has been started, whatever runs its code.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use titan_hooks::{Chunker, Policy, Predictor, Rerouter};

use crate::{Dataset, Usage};

/// Clones share one running plugin.
pub type Instance = Arc<dyn Running>;

/// Its roles share its memory, and a fault in one stops them all.
///
/// Take every role that the run will use before calling `init` on any: fitted state is loaded
/// after the last `init`.
pub trait Running: Debug + Send + Sync {
    fn policy(&self) -> Result<Box<dyn Policy>>;

    fn predictor(&self) -> Result<Box<dyn Predictor>>;

    fn rerouter(&self) -> Result<Box<dyn Rerouter>>;

    fn chunker(&self) -> Result<Box<dyn Chunker>>;

    fn usage(&self) -> Usage;

    /// The size of all its memories and tables together, in bytes. It never shrinks. Only a
    /// component's is known.
    fn memory_bytes(&self) -> usize {
        0
    }

    /// Replaces the limit on its memory that a component was loaded with.
    fn set_memory_limit(&self, _bytes: usize) {}

    /// Has an initialised plugin learn from `dataset`, and returns its report for the user.
    fn fit(&self, dataset: &dyn Dataset) -> Result<String>;

    /// What an initialised plugin has learned, in a format of its own.
    fn save(&self) -> Result<Vec<u8>>;

    /// Gives an initialised plugin what [`Self::save`] returned.
    fn load(&self, saved: &[u8]) -> Result<()>;

    /// Writes a copy of a component that carries this instance's parameters, model and state. With
    /// `any_model`, the copy starts without its state on a model of another shape. Of a native
    /// plugin, it writes the state alone.
    fn write_fitted(&self, path: &Path, _any_model: bool) -> Result<()> {
        titan_files::write(path, &self.save()?)
    }
}
