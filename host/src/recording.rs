//! What `record` and `serve --record` put in a trace.

use std::path::Path;

use clap::Args;
use titan::internal::Status;
use titan_trace::Recording;

/// What a trace holds besides the routed experts.
#[derive(Args)]
pub struct SignalFlags {
    /// Record the lookahead logits of this many later layers
    #[arg(long, value_name = "N", default_value_t = 4)]
    lookahead_depth: u32,
    /// Record hidden states too, which are large
    #[arg(long)]
    hidden: bool,
    /// Round floats to f16; a plugin that pulls them may then decide otherwise than it would live
    #[arg(long)]
    half: bool,
}

impl SignalFlags {
    /// The header of this model's traces, or none if it has no experts.
    pub fn recording(&self, status: &Status) -> Option<Recording> {
        let experts = status.experts()?;
        Some(Recording {
            model: model_name(&status.model),
            rerouter: experts.rerouter.clone(),
            shape: experts.shape,
            expert_bytes: experts.expert_bytes,
            prefill_chunk: status.prefill_chunk,
            long_step: status.long_step,
            lookahead_depth: self.lookahead_depth,
            hidden: self.hidden,
            half: self.half,
        })
    }
}

/// A hub id, or a folder's own name: traces get shared, and paths are private.
pub fn model_name(model: &str) -> String {
    let folder = Path::new(model).canonicalize().ok();
    let name = folder.as_deref().and_then(Path::file_name);
    name.map_or(model.into(), |name| name.to_string_lossy()).into_owned()
}
