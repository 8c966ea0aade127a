//! What a loaded model tells of its setup and its work.

use titan_hooks::{ModelShape, Role};
use titan_ranks::Introduction;
use titan_runtime::SequenceId;

use super::packing::quantisation;
use super::running::Model;
use crate::chunks::{Chunks, Stage};
use crate::options::Pool;
use crate::stats::Stats;
use crate::status::{DenseDetails, Details, ExpertDetails, RankDetails, Status};

impl Model {
    /// The totals since it was loaded.
    pub fn stats(&self) -> Stats {
        Stats {
            counters: self.runtime.stats(),
            ranks: self.runtime.ranks().map(|(_, stats)| stats).collect(),
            plugins: self.plugins.stats(),
        }
    }

    /// The chunks of a sequence so far, if the model reads bytes.
    pub(crate) fn chunks(&self, sequence: SequenceId) -> Option<Chunks> {
        let stage = |(stage, chunker)| Stage {
            chunker,
            starts: self.runtime.chunk_starts(sequence, stage),
        };
        self.reads_bytes().then(|| Chunks {
            bytes: self.runtime.tokens(sequence).len().saturating_sub(1),
            stages: self.chunker_labels().into_iter().enumerate().map(stage).collect(),
            used_lookahead: self.runtime.uses_lookahead(),
        })
    }

    /// How it is set up now.
    pub fn status(&self) -> Status {
        Status {
            model: self.name.clone(),
            options: self.options.clone(),
            backend: self.runtime.backend().name(),
            quant: self.quantisation(),
            threads: self.backend_settings.threads,
            memory_budget: self.memory_budget,
            context: self.context(),
            prefill_chunk: self.prefill_chunk(),
            long_step: self.runtime.max_long_step(),
            reads_bytes: self.reads_bytes(),
            faults: self.faults(),
            details: match self.runtime.model().expert_shape() {
                Some(shape) => Details::Experts(self.expert_details(shape)),
                None => Details::Dense(self.dense_details()),
            },
        }
    }

    /// How the weights really are quantised, as `--quant` and records name it.
    pub(super) fn quantisation(&self) -> String {
        quantisation(self.runtime.model(), self.backend_settings.precision)
    }

    fn expert_details(&self, shape: ModelShape) -> ExpertDetails {
        let Self { runtime, options, plugins, .. } = self;
        let rank = |(rank, (slots, _)): (&Introduction, _)| RankDetails {
            host: rank.host.clone(),
            slots,
            settings: rank.setup.clone(),
        };
        ExpertDetails {
            shape,
            expert_bytes: runtime.expert_bytes(),
            capacity: runtime.slots() / shape.layers as usize,
            slots: runtime.ranks().map(|(slots, _)| slots).sum(),
            pool: options.pool.unwrap_or(Pool::Layer).name(),
            policy: plugins.label(Role::Policy).to_owned(),
            predictor: plugins.label(Role::Predictor).to_owned(),
            rerouter: options.lossy.then(|| plugins.label(Role::Rerouter).to_owned()),
            prefetch_per_layer: options.prefetch_per_layer.unwrap_or(shape.top_k as usize),
            separate_projections: options.internal.separate_projections,
            direct_io: runtime.direct_io(),
            preloaded: options.preload,
            files: runtime.model().manifest.files(),
            ranks: self.ranks.iter().zip(runtime.ranks()).map(rank).collect(),
        }
    }

    fn dense_details(&self) -> DenseDetails {
        let (model, backend) = (self.runtime.model(), self.runtime.backend());
        DenseDetails {
            family: model.family.name.to_owned(),
            device: format!("{} ({})", backend.name(), backend.device_name()),
            random_weights: model.is_random(),
            parameters: model.manifest.parameters(),
            weight_bytes: self.runtime.weight_bytes(),
            chunkers: self.chunker_labels(),
            peak_memory: self.runtime.peak_memory(),
        }
    }

    fn chunker_labels(&self) -> Vec<String> {
        self.plugins.chunker_labels(self.runtime.model().shape.stages())
    }
}
