//! What each sequence of a trace starts from.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use titan::{Message, Tokenizer};
use titan_trace::Split;

use crate::commands::score::passage_of_file;
use crate::prompts::{Prompt, PromptFlags};
use crate::text_file;

pub struct Input {
    pub tokens: Vec<u32>,
    /// How many of them the trace calls its prompt. The others count as decoded.
    pub prompt_tokens: usize,
    pub family: String,
    pub split: Split,
}

impl Input {
    pub fn of_prompt(prompt: Prompt, system: Option<&str>, tokenizer: &Tokenizer) -> Result<Self> {
        let messages = system.map(Message::system).into_iter().chain([Message::user(prompt.text)]);
        let tokens = tokenizer.encode_chat(&messages.collect::<Vec<_>>())?;
        Ok(Self { prompt_tokens: tokens.len(), tokens, family: prompt.family, split: prompt.split })
    }
}

/// Cuts each file into sequences of `length` tokens, as `score` cuts it into windows.
pub fn of_texts(
    files: &[PathBuf],
    length: usize,
    flags: &PromptFlags,
    tokenizer: &Tokenizer,
) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in files {
        ensure!(length > 0, "--max-tokens must be at least 1 with --text");
        let passage = passage_of_file(tokenizer, path, text_file::read_raw(path)?)?;
        let pieces = passage.tokens().chunks(length).take(flags.limit.unwrap_or(usize::MAX));
        let fitted = 2 * pieces.len() / 3;
        inputs.extend(pieces.enumerate().map(|(index, tokens)| Input {
            tokens: tokens.to_vec(),
            prompt_tokens: 0,
            family: "text".to_owned(),
            split: flags.split.unwrap_or(if index < fitted { Split::Fit } else { Split::Heldout }),
        }));
    }
    Ok(inputs)
}
