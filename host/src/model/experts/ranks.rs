//! A loaded model becomes one rank of several.

use anyhow::Result;
use serde_json::json;
use titan_hooks::Role;
use titan_offload::Link;
use titan_ranks::{Introduction, Terms};

use super::ExpertModel;
use crate::system;
use crate::terminal::Progress;

impl ExpertModel {
    /// On rank 0, this waits for the others and refuses any that would compute differently.
    pub(super) fn meet_ranks(&mut self, mut link: Box<dyn Link>) -> Result<()> {
        let (kept, progress) = (system::fingerprints_dir()?, &mut Progress::default());
        let commit = option_env!("TITAN_COMMIT").unwrap_or_default();
        let own = Introduction {
            terms: Terms {
                build: format!("{} {commit}", env!("CARGO_PKG_VERSION")).trim_end().to_owned(),
                quant: self.quant.clone(),
                in_f32: self.flags.source.packing().is_none(),
                configuration: Terms::configuration_of(&self.checkpoint),
                weights: titan_ranks::fingerprint(&self.checkpoint, &kept, progress)?,
                instructions: self.engine.device().to_owned(),
                prefill_chunk: self.decoder.prefill_chunk(),
            },
            host: system::host_name().unwrap_or_else(|| "unnamed".to_owned()),
            setup: json!({
                "threads": self.threads,
                "memory_bytes": self.memory_budget,
                "pool": self.flags.pool,
                "policy": self.plugins.label(Role::Policy),
                "predictor": self.plugins.label(Role::Predictor),
            }),
        };
        self.ranks = titan_ranks::introduce(&mut *link, own)?;
        if link.shard().rank == 0 { self.decoder.lead(link) } else { Ok(()) }
    }
}
