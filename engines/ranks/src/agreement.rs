//! Ranks start only if together they would compute just what one rank does.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use titan_models::Model;
use titan_runtime::Link;

/// What must be the same on every rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub build: String,
    /// As records name it.
    pub quant: String,
    /// Whether activations stay in f32, even beside quantised weights.
    pub in_f32: bool,
    /// From [`Terms::configuration_of`].
    pub configuration: String,
    /// From [`crate::fingerprint`].
    pub weights: String,
    /// Each set adds in its own order, so ranks with two would pick different experts.
    pub instructions: String,
    pub prefill_chunk: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub terms: Terms,
    pub host: String,
    /// What is the rank's own affair, such as its plugins, for records.
    pub setup: Value,
}

impl Terms {
    /// A digest of all that the model's configuration says about its arithmetic.
    pub fn configuration_of(model: &Model) -> String {
        format!("{:.12x}", Sha256::digest(model.settings()))
    }

    /// Each with its cure. A difference in one explains differences in those after it.
    fn list(&self) -> [(&'static str, String, &'static str); 7] {
        const SAME_MODEL: &str = "give every rank the same model";
        const SAME_QUANT: &str = "give every rank the same model and --quant";
        let activations = if self.in_f32 { "f32" } else { "rounded" };
        [
            ("builds", self.build.clone(), "install the same titan-host everywhere"),
            ("model configurations", self.configuration.clone(), SAME_MODEL),
            ("quantisations", self.quant.clone(), SAME_QUANT),
            ("activations", activations.to_owned(), SAME_QUANT),
            ("weights", self.weights.clone(), SAME_MODEL),
            (
                "instruction sets",
                self.instructions.clone(),
                "they round differently, so set TITAN_SIMD to one that every machine has",
            ),
            (
                "prefill chunks",
                self.prefill_chunk.to_string(),
                "give every rank the same --prefill-chunk and --context",
            ),
        ]
    }
}

/// Rank 0 hears every rank's introduction, and fails unless their terms are its own. It gets them
/// all, in order; the others get none.
pub fn introduce(link: &mut dyn Link, own: Introduction) -> Result<Vec<Introduction>> {
    let shard = link.shard();
    if shard.rank > 0 {
        return link.send_json(0, &own).map(|_| Vec::new());
    }
    let ours = own.terms.list();
    let mut all = vec![own];
    for rank in 1..shard.ranks {
        let other: Introduction = link
            .receive_json(rank, &mut Vec::new())
            .context("the ranks have different builds; install the same titan-host everywhere")?;
        for ((what, ours, cure), (_, theirs, _)) in ours.iter().zip(other.terms.list()) {
            ensure!(
                *ours == theirs,
                "the ranks have different {what}: {ours} on rank 0 ({}) and {theirs} on \
                 rank {rank} ({}); {cure}",
                all[0].host,
                other.host
            );
        }
        all.push(other);
    }
    Ok(all)
}
