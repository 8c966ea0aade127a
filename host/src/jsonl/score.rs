//! The record of one scored passage.

use serde_json::{Value, json};
use titan::internal::{HasStatus, ScoreExt};
use titan::{Passage, Quality, Score, Tokenizer};

use super::common::{Record, digest};
use super::model;

pub fn score(score: &Score, passage: &Passage, tokenizer: &Tokenizer, stepwise: bool) -> Record {
    let (status, cost) = (score.status(), &score.cost);
    let fields = json!({
        "stepwise": stepwise || status.rerouter().is_some(),
        "positions": cost.tokens,
        "scored_tokens": score.scored_tokens,
        "scored_bytes": score.scored_bytes,
        "nll": score.nll,
        "by_sequence": by_sequence(score, passage, tokenizer),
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

/// A list for each figure, with an entry for each window.
fn by_sequence(score: &Score, passage: &Passage, tokenizer: &Tokenizer) -> Value {
    let (tokens, nll): (Vec<usize>, Vec<f64>) = score.windows().iter().copied().unzip();
    let mut lengths = passage.tokens()[1..].iter().map(|&id| tokenizer.token_bytes(id).len());
    let bytes: Vec<usize> =
        tokens.iter().map(|&count| lengths.by_ref().take(count).sum()).collect();
    json!({"id": digest([passage.tokens()]), "tokens": tokens, "bytes": bytes, "nll": nll})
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
