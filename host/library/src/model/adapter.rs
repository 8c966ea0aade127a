//! What the two runtimes have in common.

use anyhow::Result;
use titan_bytes::Runner;
use titan_checkpoint::MoeModel;
use titan_offload::{Decoder, Full};
use titan_text::{Sampler, Sampling};

use crate::chunks::Chunks;
use crate::stats::{Fault, Stats};
use crate::status::Status;

/// Takes some rows of logits, end to end.
pub type LogitsSink<'a> = dyn FnMut(&[f32]) -> Result<()> + 'a;

/// One sequence of a loaded model, with its plugins. A byte model's tokens are its bytes.
pub trait Adapter {
    /// The number of logits.
    fn vocabulary(&self) -> usize;

    /// The number of token ids that it takes. Bolmo has two logits for each, this far apart.
    fn input_ids(&self) -> usize {
        self.vocabulary()
    }

    /// Whether its tokens are bytes, after one that starts the text.
    fn reads_bytes(&self) -> bool {
        false
    }

    /// The byte that a byte model's token stands for.
    fn byte(&self, _token: u32) -> Option<u8> {
        None
    }

    /// The most tokens in a sequence.
    fn context(&self) -> usize;

    /// Whether a sequence of this length fits. A minimum that it names is one to give as `--memory`.
    fn check_length(&self, tokens: usize) -> Result<(), Full>;

    /// Keeps what it can of the sequence's common prefix with `prompt`, and says how much that is.
    /// The prompt's last token is never kept, as its logits are needed.
    fn resume(&mut self, prompt: &[u32], sampling: Sampling) -> Result<usize>;

    /// Has the next prompt start afresh.
    fn forget(&mut self) -> Result<()>;

    /// The most tokens that [`Self::prefill`] takes at once.
    fn prefill_chunk(&self) -> usize;

    fn prefill(&mut self, tokens: &[u32]) -> Result<()>;

    /// Draws the token that follows those fed so far.
    fn choose(&mut self, sampler: &mut Sampler) -> Result<u32>;

    /// Feeds the token that was chosen.
    fn decode(&mut self, token: u32) -> Result<()>;

    /// Runs `tokens` as a new sequence, and hands over the logits of each.
    fn score(&mut self, tokens: &[u32], stepwise: bool, take: &mut LogitsSink) -> Result<()>;

    /// The chunks of the sequence so far, if it reads bytes.
    fn chunks(&self) -> Option<Chunks> {
        None
    }

    fn is_watching(&self) -> bool;

    /// Swaps in the plugins that `--watch` has loaded since the last call, if any.
    fn swap_plugins(&mut self);

    fn faults(&self) -> Vec<Fault>;

    /// Totals since it was loaded.
    fn stats(&self) -> Stats;

    fn status(&self) -> Status;

    fn decoder(&mut self) -> Option<(&mut Decoder, &MoeModel)> {
        None
    }

    fn runner(&mut self) -> Option<&mut Runner> {
        None
    }
}
