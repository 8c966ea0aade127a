use anyhow::Result;

use crate::Tokenizer;

/// How many bytes of the old text are tokenized again, so that the new text gets the tokens that it
/// would get as part of the whole.
const OVERLAP_BYTES: usize = 1024;

/// A text, and the tokens in which the model sees it.
#[derive(Default)]
pub(crate) struct TokenizedText {
    pub text: String,
    pub tokens: Vec<u32>,
}

impl TokenizedText {
    /// These tokens, followed by those of the rest of `text`. None unless `text` starts with this
    /// text and has a token boundary at its end.
    pub fn extended(&self, tokenizer: &Tokenizer, text: &str) -> Result<Option<Vec<u32>>> {
        if !text.starts_with(&self.text) {
            return Ok(None);
        }
        let start = self.text.floor_char_boundary(self.text.len().saturating_sub(OVERLAP_BYTES));
        let overlap = tokenizer.encode_verbatim(&self.text[start..])?;
        let tokens = tokenizer.encode_verbatim(&text[start..])?;
        Ok(tokens.strip_prefix(&overlap[..]).map(|new| [&self.tokens, new].concat()))
    }
}

/// An answer without its stop token, since the template closes the turn in its own way.
pub(crate) fn strip_stop_token<'a>(tokenizer: &Tokenizer, answer: &'a [u32]) -> &'a [u32] {
    match answer.split_last() {
        Some((last, body)) if tokenizer.stop_tokens().contains(last) => body,
        _ => answer,
    }
}
