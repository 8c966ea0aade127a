//! The record of one scored passage.

use serde_json::{Value, json};
use titan::internal::{HasStatus, ScoreExt};
use titan::{Quality, Score};

use super::common::Record;
use super::model;

pub fn score(score: &Score, stepwise: bool) -> Record {
    let (status, cost) = (score.status(), &score.cost);
    let (tokens, nll): (Vec<usize>, Vec<f64>) = score.windows().iter().copied().unzip();
    let fields = json!({
        "stepwise": stepwise || status.rerouter().is_some(),
        "positions": cost.tokens,
        "scored_tokens": score.scored_tokens,
        "scored_bytes": score.scored_bytes,
        "nll": score.nll,
        "by_sequence": {"tokens": tokens, "nll": nll},
        "perplexity": score.perplexity(),
        "bits_per_byte": score.bits_per_byte(),
        "lookahead": score.chunks.as_ref().is_some_and(|chunks| chunks.used_lookahead),
        "prompt_tps": cost.tokens_per_second(),
        "total_s": cost.time.as_secs_f64(),
        "bytes_per_token": cost.bytes_per_token(),
    });
    let misses = status.experts().map(
        |_| json!({ "misses_per_token": cost.stats.cache_misses() as f64 / cost.tokens as f64 }),
    );
    let chunks = score.chunks.as_ref().map(|chunks| model::chunks(chunks, false));
    let own = [Some(fields), misses, score.quality.as_ref().map(quality), chunks];
    model::build("score", status, &cost.stats, own.into_iter().flatten())
}

fn quality(quality: &Quality) -> Value {
    json!({
        "exact_perplexity": quality.exact_perplexity,
        "perplexity_increase": quality.perplexity_increase,
        "perplexity_increase_error": quality.perplexity_increase_error,
        "kl_divergence": quality.kl_divergence,
        "top_token_agreement": quality.top_token_agreement,
    })
}
