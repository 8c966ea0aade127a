//! What is scored, and what comes back.

use std::path::PathBuf;
use std::sync::Arc;

use crate::chunks::Chunks;
use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::logprobs::Logprob;
use crate::stats::Phase;
use crate::status::Status;
use crate::tokenizer::Tokenizer;

/// A text or a list of token ids for [`Session::score`](crate::Session::score).
#[derive(Clone, Debug)]
pub struct Passage {
    pub(crate) tokens: Vec<u32>,
    /// How many bytes all tokens but the first spell, if the passage was made from a text.
    pub(crate) text_bytes: Option<usize>,
}

impl Passage {
    /// A text of any length. What does not fit in the context is scored in windows.
    pub fn from_text(tokenizer: &Tokenizer, text: impl AsRef<[u8]>) -> Result<Self> {
        let text = text.as_ref();
        let tokens = tokenizer.codec.encode_to_score(text).or_kind(ErrorKind::InvalidInput)?;
        let Some(first) = tokens.get(..1).filter(|_| !text.is_empty()) else {
            return Err(Error::new(ErrorKind::InvalidInput, "the text has no tokens"));
        };
        // Nothing predicts the first token, so its bytes are not scored.
        let scored = text.strip_prefix(tokenizer.decode(first)?.as_bytes()).unwrap_or(text);
        Ok(Self { tokens, text_bytes: Some(scored.len()) })
    }

    /// The model's exact input, which must fit in the context.
    pub fn from_tokens(tokens: Vec<u32>) -> Result<Self> {
        match tokens.is_empty() {
            true => Err(Error::new(ErrorKind::InvalidInput, "there are no tokens to score")),
            false => Ok(Self { tokens, text_bytes: None }),
        }
    }

    /// Its token ids.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }
}

/// How to score a passage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScoreOptions {
    /// Whether to feed one token at a time, as generation does. Predictors then run, and chunkers
    /// cannot see later bytes. An engine with a rerouter always does.
    pub stepwise: bool,
    /// A safetensors file to write, with the f32 tensor `logits` of shape [positions, vocabulary].
    pub logits: Option<PathBuf>,
    /// Gives each token's [`Logprob`], with this many of the likeliest tokens: 20 at most.
    pub logprobs: Option<usize>,
}

/// How well a model predicts a passage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Score {
    /// The negative log-likelihood of every token but the first, in nats.
    pub nll: f64,
    /// The number of tokens that `nll` covers.
    pub scored_tokens: usize,
    /// The number of bytes that those tokens spell, if it is known and above 0.
    pub scored_bytes: Option<usize>,
    /// One for each token that `nll` covers, if [`ScoreOptions::logprobs`] is set.
    pub logprobs: Vec<Logprob>,
    /// What it cost. Its `tokens` is the number of rows of logits.
    pub cost: Phase,
    /// Where a byte model cut the passage into chunks.
    pub chunks: Option<Chunks>,
    /// What rerouting cost, if the engine is [lossy](crate::Options::lossy).
    pub quality: Option<Quality>,
    /// The part of `scored_tokens` and of `nll` that each window has.
    pub(crate) windows: Vec<(usize, f64)>,
    /// The model as it was when the scoring ended.
    pub(crate) status: Arc<Status>,
}

/// How a rerouted model's predictions compare with those of exact routing, on the scored tokens.
///
/// To find this out, the engine keeps the logits in a scratch file in its cache folder, at two bytes
/// each, and then runs the passage again exactly. [`Score::cost`] leaves both out.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quality {
    /// The perplexity under exact routing.
    pub exact_perplexity: f64,
    /// The rerouted perplexity divided by the exact one, less 1. So 0.02 is 2% worse.
    pub perplexity_increase: f64,
    /// The standard error of that, taking tokens to be independent.
    pub perplexity_increase_error: f64,
    /// The mean of KL(exact ‖ rerouted), in nats.
    pub kl_divergence: f64,
    /// The share of positions at which both find the same token likeliest, from 0 to 1.
    pub top_token_agreement: f64,
}

impl Score {
    /// The perplexity for each token. It is `None` for a passage of one token.
    pub fn perplexity(&self) -> Option<f64> {
        (self.scored_tokens > 0).then(|| (self.nll / self.scored_tokens as f64).exp())
    }

    /// The bits for each byte, by which models with different tokenizers can be compared.
    pub fn bits_per_byte(&self) -> Option<f64> {
        self.scored_bytes.map(|bytes| self.nll / std::f64::consts::LN_2 / bytes as f64)
    }
}
