use titan_checkpoint::{Expert, PackBlock};

use super::experts::ExpertNames;
use super::name::Name;

/// What each of a model's tensors is called in a pack, and how it is stored there.
#[derive(Clone, Default)]
pub struct PackLayout {
    pub(super) dense: Vec<PackBlock>,
    /// For each layer with experts, the module that holds them. There are too many to name ahead.
    pub(super) experts: Vec<(Name, ExpertNames)>,
}

impl PackLayout {
    /// The weights that stay in memory come first, so that loading them is one sequential read.
    pub fn blocks(&self, experts: &[Vec<Expert>]) -> Vec<PackBlock> {
        let mut blocks = self.dense.clone();
        for ((block, names), layer) in self.experts.iter().zip(experts) {
            for (index, expert) in layer.iter().enumerate() {
                let modules = names.modules(block, index, expert.up.is_none());
                let parts =
                    modules.into_iter().zip([Some(expert.gate), expert.up, Some(expert.down)]);
                let parts = parts.filter_map(|(name, part)| Some((name.native, part?)));
                blocks.push(PackBlock::Quantised(parts.collect()));
            }
        }
        blocks
    }
}
