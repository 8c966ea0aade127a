use serde::{Deserialize, Serialize};
use titan_hooks::ModelShape;

/// How long things take when decoding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The time of one layer whose experts are all in memory.
    pub layer_ms: f64,
    /// The part of a layer that is its experts, and so can overlap their reads.
    pub expert_share: f64,
    /// The time of a token outside its layers: the output head and sampling.
    pub head_ms: f64,
    /// What any predictor adds to a layer, mostly for the signals that a trace gives for free.
    pub predict_ms: f64,
    /// The time of one expert's read while no other is running.
    pub read_ms: f64,
    /// The part of a read that cannot overlap another: an expert's bytes over the disk's rate.
    pub transfer_ms: f64,
    /// The CPU time that each read takes from computing.
    pub read_cpu_ms: f64,
    /// The most reads at once.
    pub loaders: usize,
}

impl Timing {
    pub fn is_valid(&self) -> bool {
        let times =
            [self.layer_ms, self.head_ms, self.predict_ms, self.transfer_ms, self.read_cpu_ms];
        times.iter().all(|&time| time >= 0.0)
            && self.read_ms >= self.transfer_ms
            && (0.0..=1.0).contains(&self.expert_share)
            && self.loaders > 0
    }

    /// The fastest possible time for a token with this many reads. It assumes that the ranks share
    /// the reads and the experts evenly, and that the network costs nothing.
    pub fn floor_ms(&self, model: ModelShape, reads: f64, ranks: usize) -> f64 {
        let layer_ms = self.layer_ms * (1.0 - self.expert_share * (1.0 - 1.0 / ranks as f64));
        let resident_ms = f64::from(model.layers) * layer_ms + self.head_ms;
        let per_read = self.transfer_ms.max(self.read_ms / self.loaders as f64);
        resident_ms.max(reads * per_read / ranks as f64)
    }
}
