use anyhow::{Context, Result};

use crate::Tokenizer;

/// Turns a stream of tokens into pieces of text that add up to [`Tokenizer::decode`] of them all.
///
/// A token's text can depend on its neighbours: a character may span tokens, and some decoders
/// drop the first token's leading space. So new tokens are decoded behind the last ones shown, and
/// held back while a later one could still change them.
pub struct Detokenizer<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece, then those held back.
    window: Vec<u32>,
    shown: usize,
}

impl Tokenizer {
    /// Decodes one token at a time.
    pub fn detokenizer(&self) -> Detokenizer<'_> {
        Detokenizer { tokenizer: self, window: Vec::new(), shown: 0 }
    }
}

impl Detokenizer<'_> {
    /// The text that `token` completes; often empty.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let Some(piece) = self.tokenizer.visible_piece(token) else { return Ok(String::new()) };
        self.window.push(token);
        let text = self.held_back()?;
        if is_fallback_byte(&piece) || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.shown);
        self.shown = self.window.len();
        Ok(text)
    }

    /// The text still held back.
    pub fn finish(self) -> Result<String> {
        self.held_back()
    }

    fn held_back(&self) -> Result<String> {
        let shown = self.tokenizer.decode(&self.window[..self.shown])?;
        let all = self.tokenizer.decode(&self.window)?;
        let rest = all.strip_prefix(&shown).context("the tokenizer rewrote text already shown")?;
        Ok(rest.to_owned())
    }
}

/// SentencePiece spells a stray byte `<0x9F>`. One bad byte spoils a whole run of them.
fn is_fallback_byte(piece: &str) -> bool {
    piece.len() == 6 && piece.starts_with("<0x") && piece.ends_with('>')
}
