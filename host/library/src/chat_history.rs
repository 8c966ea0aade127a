//! Tokenizing for clients that send every message of a chat again.

use anyhow::Result;
use titan_text::{Message, Transcripts, Turn};

use crate::tokenizer::Tokenizer;

/// Remembers how the model spelled its recent answers, so that a chat's next prompt starts with
/// the very tokens whose KV cache exists.
pub struct ChatHistory {
    tokenizer: Tokenizer,
    transcripts: Transcripts,
}

impl ChatHistory {
    /// The most memory that it takes: about half a million tokens, over all recent chats.
    pub const MAX_BYTES: usize = 4 << 20;

    /// An empty history.
    pub fn new(tokenizer: Tokenizer) -> Self {
        Self { tokenizer, transcripts: Transcripts::new(Self::MAX_BYTES) }
    }

    /// The prompt that asks for the assistant's next message.
    pub fn encode(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let text = &self.tokenizer.render(messages)?;
        if let Some(subwords) = self.tokenizer.codec.tokenizer()
            && let Some(tokens) = self.transcripts.spell(subwords, Turn { messages, text })?
        {
            return Ok(tokens);
        }
        Ok(self.tokenizer.encode_rendered(text)?)
    }

    /// Notes that `messages`, encoded as `prompt`, got `answer`, of which the client saw `shown`.
    pub fn remember(
        &self,
        messages: &[Message],
        prompt: &[u32],
        answer: &[u32],
        shown: &str,
    ) -> Result<()> {
        let Some(subwords) = self.tokenizer.codec.tokenizer() else { return Ok(()) };
        let turn = Turn { messages, text: &self.tokenizer.render(messages)? };
        self.transcripts.remember(subwords, turn, prompt, answer, shown)
    }
}
