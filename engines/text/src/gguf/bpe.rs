//! The BPE model behind both kinds of GGUF tokenizer.

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;
use tokenizers::models::bpe::{BPE, BpeBuilder, Merges, Vocab};

pub fn ids_by_text(tokens: Vec<String>) -> Vocab {
    tokens.into_iter().zip(0..).collect()
}

pub fn build(options: BpeBuilder, vocabulary: Vocab, merges: Merges) -> Result<Tokenizer> {
    // A cache of words could grow by tens of MiB after the memory has been shared out.
    let model: Result<BPE, _> =
        options.vocab_and_merges(vocabulary, merges).cache_capacity(0).build();
    model.map(Tokenizer::new).map_err(|error| anyhow!(error)).context("its merges")
}
