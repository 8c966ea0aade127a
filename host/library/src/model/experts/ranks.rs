//! A loaded model becomes one rank of several.

use anyhow::Result;
use serde_json::json;
use titan_hooks::Role;
use titan_ranks::{Introduction, Terms};

use super::ExpertModel;
use crate::model::request::Membership;
use crate::options::Pool;
use crate::progress::Reporter;
use crate::system::{self, Cache};

impl ExpertModel {
    /// On rank 0, this waits for the others and refuses any that would compute differently.
    pub(super) fn meet_ranks(
        &mut self,
        Membership { mut link, build }: Membership,
        progress: &mut Reporter,
    ) -> Result<()> {
        let kept = Cache::Fingerprints.folder_in(self.options.cache.as_deref())?;
        let own = Introduction {
            terms: Terms {
                build,
                quant: self.quant.clone(),
                in_f32: self.options.packing().is_none(),
                configuration: Terms::configuration_of(&self.checkpoint),
                weights: titan_ranks::fingerprint(&self.checkpoint, &kept, progress)?,
                instructions: self.engine.device().to_owned(),
                prefill_chunk: self.decoder.prefill_chunk(),
            },
            host: system::host_name().unwrap_or_else(|| "unnamed".to_owned()),
            setup: json!({
                "threads": self.threads,
                "memory_bytes": self.memory_budget,
                "pool": self.options.pool.map(Pool::name),
                "policy": self.plugins.label(Role::Policy),
                "predictor": self.plugins.label(Role::Predictor),
            }),
        };
        self.ranks = titan_ranks::introduce(&mut *link, own)?;
        if link.shard().rank == 0 { self.decoder.lead(link) } else { Ok(()) }
    }
}
