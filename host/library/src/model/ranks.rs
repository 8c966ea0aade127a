//! A loaded model becomes one MPI rank of several.

use anyhow::Result;
use serde_json::json;
use titan_hooks::Role;
use titan_ranks::{Introduction, Terms};
use titan_runtime::Link;

use super::running::Model;
use crate::options::Pool;
use crate::progress::Reporter;
use crate::system::{self, Cache};

/// What a model needs in order to be one rank of an MPI job.
pub struct Membership {
    /// Its connection to the other ranks.
    pub link: Box<dyn Link>,
    /// The name of this program's build.
    pub build: String,
}

impl Model {
    /// On rank 0, this waits for the others and refuses any that would compute differently. `whole`
    /// is the whole model, of which the other ranks have loaded only a part.
    pub(super) fn meet_ranks(
        &mut self,
        whole: &titan_models::Model,
        Membership { mut link, build }: Membership,
        progress: &mut Reporter,
    ) -> Result<()> {
        let kept = Cache::Fingerprints.folder_in(self.options.cache.as_deref())?;
        let own = Introduction {
            terms: Terms {
                build,
                quant: self.quantisation(),
                in_f32: self.backend_settings.f32_arithmetic,
                configuration: Terms::configuration_of(whole),
                weights: titan_ranks::fingerprint(whole, &kept, progress)?,
                instructions: self.runtime.backend().device_name(),
                prefill_chunk: self.prefill_chunk(),
            },
            host: system::host_name().unwrap_or_else(|| "unnamed".to_owned()),
            setup: json!({
                "threads": self.backend_settings.threads,
                "memory_bytes": self.memory_budget,
                "pool": self.options.pool.map(Pool::name),
                "policy": self.plugins.label(Role::Policy),
                "predictor": self.plugins.label(Role::Predictor),
            }),
        };
        self.ranks = titan_ranks::introduce(&mut *link, own)?;
        if link.shard().rank == 0 { self.runtime.lead(link) } else { Ok(()) }
    }
}
