//! What is asked of an answer, and what comes back.

use std::sync::Arc;
use std::time::Duration;

use crate::chunks::Chunks;
use crate::stats::{Phase, Stats};
use crate::status::Status;

/// How to choose an answer's tokens, and when to stop. The default is greedy.
///
/// The temperature applies first, then `top_k`, then `top_p`, as in transformers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GenerationOptions {
    /// The most tokens in the answer. The default is 1024.
    pub max_tokens: usize,
    /// Whether to go on past the model's stop tokens.
    pub ignore_eos: bool,
    /// Divides the logits. At 0 the likeliest token is always taken.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Restarts the session's random numbers, so that the same prompt gets the same answer.
    /// Without one they go on from the last answer. A new session starts from the seed 0.
    pub seed: Option<u64>,
}

impl Default for GenerationOptions {
    fn default() -> Self {
        Self {
            max_tokens: 1024,
            ignore_eos: false,
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            seed: None,
        }
    }
}

/// What one step adds to an answer. The texts of all the deltas add up to [`Generation::text`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The text that this step completes. It is empty during prefill, and for a token that ends
    /// inside a character.
    pub text: String,
    /// The token that this step chose. There is none during prefill, nor with the text that was
    /// held back until the end.
    pub token: Option<u32>,
    /// How many tokens of the prompt are still to be computed.
    pub prompt_left: usize,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose a stop token.
    Stop,
    /// The answer reached [`GenerationOptions::max_tokens`].
    Length,
    /// The context is full.
    Context,
    /// No memory is left for a longer sequence.
    Memory,
    /// The caller [cancelled](crate::Stream::cancel) it.
    Cancelled,
}

/// A finished answer, and what it cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// The answer, without special tokens.
    pub text: String,
    /// The answer's tokens. A stop token that ended it is the last.
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many tokens of the prompt did not have to be computed again.
    pub cached_tokens: usize,
    /// The cost of the prompt, up to the choice of the first token.
    pub prefill: Phase,
    /// The cost of the tokens after the first.
    pub decode: Phase,
    /// The work of both phases together.
    pub stats: Stats,
    /// When each token was chosen, counted from the start of the call.
    pub token_times: Vec<Duration>,
    /// The time from the start of the call to the end of the answer.
    pub total_time: Duration,
    /// Where a byte model cut the prompt and the answer into chunks.
    pub chunks: Option<Chunks>,
    /// The model as it was when the answer ended.
    pub(crate) status: Arc<Status>,
}
