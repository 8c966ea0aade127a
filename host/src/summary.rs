//! The figures that people read on a command's closing line.

use indicatif::DecimalBytes;
use itertools::Itertools;
use titan::internal::{Details, HasStatus, StatsExt, Status};
use titan::{Chunks, Phase, Role, Score, Stage, Stats};

/// What a model's tokens are called.
pub fn units(reads_bytes: bool) -> &'static str {
    if reads_bytes { "bytes" } else { "tokens" }
}

pub fn speed(status: &Status, phase: &Phase) -> String {
    let unit = if status.reads_bytes { "bytes/s" } else { "tok/s" };
    format!("{:.1} {unit}", phase.tokens_per_second())
}

/// The speed of `phase`. With experts, also its hit rate and reads, then the reads of the `whole`
/// run that it is part of, and the slots.
pub fn costs(status: &Status, phase: &Phase, whole: &Stats) -> String {
    let experts = match &status.details {
        Details::Experts(experts) => experts,
        Details::Dense(dense) if dense.random_weights => {
            return format!("{}, random weights", speed(status, phase));
        }
        Details::Dense(_) => return speed(status, phase),
    };
    let mut parts = Vec::new();
    if let Some(bytes) = phase.bytes_per_token() {
        parts.push(speed(status, phase));
        parts.push(format!("hit rate {:.1}%", 100.0 * phase.stats.hit_rate().unwrap_or_default()));
        parts.push(format!("{} per token", DecimalBytes(bytes as u64)));
    }
    let count = u64::from(experts.shape.layers) * u64::from(experts.shape.experts);
    parts.push(format!("{} read", DecimalBytes(whole.bytes_read())));
    parts.push(format!("{} slots for {count} experts", experts.slots));
    if !experts.ranks.is_empty() {
        let sent = DecimalBytes(whole.counters().traffic.total());
        parts.push(format!("{sent} between {} ranks", experts.ranks.len()));
    }
    parts.join(", ") + &lossy(status)
}

/// The end of every closing line of a run that has a rerouter.
pub fn lossy(status: &Status) -> String {
    let Some(rerouter) = status.rerouter() else { return String::new() };
    let has_failed = status.faults.iter().any(|fault| fault.role == Role::Rerouter);
    format!(", lossy: rerouted by {rerouter}{}", if has_failed { ", which failed" } else { "" })
}

/// The lines that say what rerouting cost and saved, if the score is of a lossy run.
pub fn quality(score: &Score) -> Option<String> {
    let (quality, cost) = (score.quality.as_ref()?, &score.cost);
    let margin = titan_report::statistics::NORMAL_95 * quality.perplexity_increase_error;
    Some(format!(
        "exact perplexity: {:.4}\nperplexity increase: {:+.2}% ± {:.2} (95%){}\nKL divergence: {:.4}\n\
         same top token: {:.1}%\nmisses per token: {:.1}\nread per token: {}\n",
        quality.exact_perplexity,
        100.0 * quality.perplexity_increase,
        100.0 * margin,
        if quality.perplexity_increase.abs() > margin { "" } else { ", not significant" },
        quality.kl_divergence,
        100.0 * quality.top_token_agreement,
        cost.stats.cache_misses() as f64 / cost.tokens as f64,
        DecimalBytes(cost.bytes_per_token()? as u64),
    ))
}

/// The mean size of a stage's chunks, if it has any.
pub fn bytes_per_chunk(chunks: &Chunks, stage: &Stage) -> Option<f64> {
    (!stage.starts.is_empty()).then(|| chunks.bytes as f64 / stage.starts.len() as f64)
}

/// Each stage's bytes per chunk, with its chunker.
pub fn chunk_sizes(chunks: &Chunks) -> String {
    let size = |stage: &Stage| match bytes_per_chunk(chunks, stage) {
        Some(size) => format!("{size:.2} ({})", stage.chunker),
        None => "n/a".to_owned(),
    };
    chunks.stages.iter().map(size).join(", then ")
}

/// What must be said beside a score, if anything.
pub fn caveats(score: &Score) -> String {
    let Status { details, faults, .. } = &**score.status();
    let caveats = [
        (score.chunks.as_ref().is_some_and(|it| it.used_lookahead), " (with lookahead)"),
        (matches!(details, Details::Dense(dense) if dense.random_weights), " (random weights)"),
        (faults.iter().any(|fault| fault.role == Role::Chunker), " (after a chunker failed)"),
        (score.status().rerouter().is_some(), " (lossy)"),
        (faults.iter().any(|fault| fault.role == Role::Rerouter), " (after the rerouter failed)"),
    ];
    caveats.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect()
}
