//! One conversation with a model.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use titan_text::{Sampler, Sampling};

use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::generation::{Generation, GenerationOptions};
use crate::generator::Request;
use crate::handle::Handle;
use crate::model::SequenceId;
use crate::progress::Progress;
use crate::prompt::{Message, Prompt};
use crate::score::{Passage, Score, ScoreOptions};
use crate::scorer;
use crate::stream::Stream;
use crate::tokenizer::Chat;

/// One sequence of an [`Engine`](crate::Engine): a conversation, and the model's state for it.
///
/// It keeps the engine loaded, and can be sent to another thread. Sessions that work at the same
/// time take turns at the model, and each gets the answers that it would get alone.
///
/// ```
/// use titan::{Engine, GenerationOptions, Prompt};
///
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/granite-tiny");
/// # let (cache, mut options) = (tempfile::tempdir()?, titan::Options::default());
/// # options.cache = Some(cache.path().into());
/// let mut session = Engine::load(model, &options)?.session()?;
/// session.set_system("Be brief.");
/// let mut limits = GenerationOptions::default();
/// limits.max_tokens = 8;
///
/// let first = session.generate(Prompt::Message("Name a colour."), &limits)?;
/// let second = session.generate(Prompt::Message("And another."), &limits)?;
/// // The first turn was not computed again.
/// assert!(second.cached_tokens >= first.prompt_tokens);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    pub(crate) handle: Arc<Handle>,
    pub(crate) sequence: SequenceId,
    system: Option<String>,
    /// The conversation so far. It starts with the first [`Prompt::Message`].
    chat: Option<Chat>,
    /// The settings of the last answer, and the sampler that holds its random numbers.
    sampling: Sampling,
    sampler: Option<Sampler>,
}

impl Session {
    pub(crate) fn open(handle: Arc<Handle>) -> Result<Self> {
        let sequence = handle.call(|model| model.open())?;
        let sampling = Sampling::GREEDY;
        Ok(Self { handle, sequence, system: None, chat: None, sampling, sampler: None })
    }

    /// Starts the conversation again, with this system message before the user's first.
    pub fn set_system(&mut self, text: &str) {
        (self.system, self.chat) = (Some(text.to_owned()), None);
    }

    /// Forgets the conversation and the model's state for it, which frees its memory. The next
    /// prompt is computed whole. The system message stays.
    pub fn clear(&mut self) -> Result<()> {
        let sequence = self.sequence;
        self.chat = None;
        self.handle.call(move |model| model.clear(sequence))
    }

    /// Answers `prompt`, and returns when the answer is complete.
    pub fn generate(&mut self, prompt: Prompt, options: &GenerationOptions) -> Result<Generation> {
        self.stream(prompt, options)?.finish()
    }

    /// Starts an answer to `prompt`, which the returned [`Stream`] computes piece by piece.
    ///
    /// A prompt that is refused, as one that is too long is, leaves the session as it was.
    pub fn stream(&mut self, prompt: Prompt, options: &GenerationOptions) -> Result<Stream<'_>> {
        self.prepare_sampler(options)?;
        let tokens = self.tokenize(prompt)?;
        self.check_prompt(&tokens)?;
        let stop_tokens = self.handle.tokenizer.codec.stop_tokens();
        let request = Request {
            sequence: self.sequence,
            prompt: tokens.into_owned(),
            sampling: self.sampling,
            stop_tokens: if options.ignore_eos { Vec::new() } else { stop_tokens.to_vec() },
            max_tokens: options.max_tokens,
        };
        let chat = self.chat.as_mut().filter(|_| matches!(prompt, Prompt::Message(_)));
        let is_new_message =
            chat.is_some() || matches!(prompt, Prompt::Chat(_) | Prompt::ChatTokens(_));
        Stream::start(&self.handle, request, &mut self.sampler, chat, is_new_message)
    }

    /// Measures how well the model predicts a passage. The conversation is kept, but the model's
    /// state for it is lost. Other sessions wait until it is done.
    ///
    /// ```
    /// use titan::{Engine, Passage, ScoreOptions};
    ///
    /// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/granite-tiny");
    /// # let (cache, mut options) = (tempfile::tempdir()?, titan::Options::default());
    /// # options.cache = Some(cache.path().into());
    /// let engine = Engine::load(model, &options)?;
    /// let passage = Passage::from_text(engine.tokenizer(), "The sky is blue.")?;
    /// let score = engine.session()?.score(passage, &ScoreOptions::default(), &mut ())?;
    /// assert!(score.perplexity().unwrap() > 1.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn score(
        &mut self,
        passage: Passage,
        options: &ScoreOptions,
        progress: &mut dyn Progress,
    ) -> Result<Score> {
        self.check_ids(&passage.tokens)?;
        let (sequence, options) = (self.sequence, options.clone());
        let score = self.handle.worker.call_with_progress(progress, move |model, progress| {
            scorer::score(model, sequence, &passage, &options, progress)
        });
        score.or_kind(ErrorKind::Other)
    }

    /// Keeps the last answer's sampler if nothing about it changes.
    fn prepare_sampler(&mut self, options: &GenerationOptions) -> Result<()> {
        let &GenerationOptions { temperature, top_k, top_p, seed, .. } = options;
        let mut sampling = Sampling { temperature, top_k, top_p, ..self.sampling };
        match (seed, &self.sampler) {
            (Some(seed), _) => sampling.seed = seed,
            (None, Some(_)) if sampling == self.sampling => return Ok(()),
            // The same seed again would repeat the random numbers of an earlier answer.
            (None, Some(_)) => sampling.seed = sampling.seed.wrapping_add(1),
            (None, None) => {}
        }
        self.sampler = Some(Sampler::new(sampling).or_kind(ErrorKind::InvalidOptions)?);
        self.sampling = sampling;
        Ok(())
    }

    fn tokenize<'p>(&mut self, prompt: Prompt<'p>) -> Result<Cow<'p, [u32]>> {
        let tokenizer = &self.handle.tokenizer;
        Ok(match prompt {
            Prompt::Tokens(tokens) | Prompt::ChatTokens(tokens) => tokens.into(),
            Prompt::Text(text) => tokenizer.encode(text)?.into(),
            Prompt::Chat(messages) => tokenizer.encode_chat(messages)?.into(),
            Prompt::Message(text) => {
                if self.chat.is_none() {
                    self.chat = tokenizer.chat(self.system.as_deref())?;
                }
                match (&mut self.chat, &self.system) {
                    (Some(chat), _) => chat.ask(text).or_kind(ErrorKind::InvalidInput),
                    (None, None) => tokenizer.encode(text),
                    (None, Some(system)) => {
                        tokenizer.encode_chat(&[Message::system(system), Message::user(text)])
                    }
                }?
                .into()
            }
        })
    }

    fn check_prompt(&self, tokens: &[u32]) -> Result<()> {
        if tokens.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "the prompt is empty"));
        }
        let (sequence, length) = (self.sequence, tokens.len());
        self.handle.call(move |model| {
            model.check_length(sequence, length).context("the prompt is too long")
        })?;
        self.check_ids(tokens)
    }

    fn check_ids(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.handle.vocabulary;
        let check = |&token: &u32| {
            ensure!(
                (token as usize) < vocabulary,
                "token id {token} is outside the vocabulary of {vocabulary}"
            );
            Ok(())
        };
        tokens.iter().try_for_each(check).or_kind(ErrorKind::InvalidInput)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let sequence = self.sequence;
        self.handle.worker.send(move |model| model.close(sequence));
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.handle.name).finish_non_exhaustive()
    }
}
