use std::ops::Deref;

use anyhow::Result;

use crate::tokenized_text::{TokenizedText, strip_stop_token};
use crate::{ChatTemplate, Message, Tokenizer};

/// A chat whose prompts extend one another, so that a model can keep its KV cache between turns.
///
/// A model may generate other tokens than the tokenizer would give the same text. The next prompt
/// keeps the model's own tokens, unless the template rewrites earlier turns.
///
/// `T` and `C` point to the tokenizer and the template, as references or as `Arc`s.
pub struct Conversation<T, C> {
    tokenizer: T,
    template: C,
    messages: Vec<Message>,
    /// The turns so far, up to the end of the last answer.
    history: TokenizedText,
    /// The question that awaits its answer, and the prompt that ends with it.
    open: Option<(Message, TokenizedText)>,
}

impl<T: Deref<Target = Tokenizer>, C: Deref<Target = ChatTemplate>> Conversation<T, C> {
    pub fn new(tokenizer: T, template: C, system: Option<&str>) -> Self {
        let messages = system.map(|text| Message::new("system", text)).into_iter().collect();
        Self { tokenizer, template, messages, history: TokenizedText::default(), open: None }
    }

    /// The prompt for the user's next message. A message that gets no `answer` is forgotten.
    pub fn ask(&mut self, text: &str) -> Result<Vec<u32>> {
        self.messages.push(Message::new("user", text));
        let rendered = self.template.render(&self.tokenizer.escape(&self.messages));
        let question = self.messages.pop();
        let text = rendered?;

        let tokens = match self.history.extended(&self.tokenizer, &text)? {
            Some(tokens) => tokens,
            None => self.tokenizer.encode_verbatim(&text)?,
        };
        self.open =
            question.map(|question| (question, TokenizedText { text, tokens: tokens.clone() }));
        Ok(tokens)
    }

    /// Completes the turn with the tokens that the model generated.
    pub fn answer(&mut self, tokens: &[u32]) -> Result<()> {
        let Some((question, mut history)) = self.open.take() else { return Ok(()) };
        let tokens = strip_stop_token(&self.tokenizer, tokens);
        let text = self.tokenizer.decode(tokens)?;
        history.text.push_str(&text);
        history.tokens.extend(tokens);
        self.history = history;
        self.messages.extend([question, Message::new("assistant", &text)]);
        Ok(())
    }
}
