//! The sandbox of the commands that run plugins without a model.

use anyhow::Result;
pub use titan::internal::plugins::{
    DEFAULT_POLICY, DEFAULT_REROUTER, NO_PREDICTOR, PLAIN_POLICY, file_of, load_bundled,
    warn_of_changed_pool,
};
use titan_sandbox::{Limits, Sandbox};

use crate::child::compiler;

pub fn sandbox(limits: Limits) -> Result<Sandbox> {
    titan::internal::plugins::sandbox(limits, None, Some(compiler::compile))
}
