//! An answer that is computed as it is read.

use std::fmt;
use std::iter::FusedIterator;

use titan_text::Sampler;

use crate::codec::TextStream;
use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::generation::{Delta, Finish, Generation};
use crate::generator::{Generator, Request};
use crate::handle::Handle;
use crate::model::SequenceId;
use crate::tokenizer::Chat;

/// An answer as an iterator of [`Delta`]s: one before each chunk of the prompt, and one for each
/// token. It ends after an error.
///
/// The engine computes a step when it is asked for, so the caller can stop between any two.
/// [`cancel`](Self::cancel) keeps the answer so far, also in the conversation. Dropping a stream
/// before its end abandons the answer, and the conversation forgets the message that asked for it.
///
/// ```
/// use titan::{Engine, Finish, GenerationOptions, Prompt};
///
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/granite-tiny");
/// # let (cache, mut options) = (tempfile::tempdir()?, titan::Options::default());
/// # options.cache = Some(cache.path().into());
/// let mut session = Engine::load(model, &options)?.session()?;
/// let mut stream = session.stream(Prompt::Text("The sky"), &GenerationOptions::default())?;
/// let mut shown = String::new();
/// while let Some(delta) = stream.next() {
///     shown += &delta?.text;
///     if shown.len() >= 5 {
///         stream.cancel();
///     }
/// }
/// let answer = stream.finish()?;
/// assert_eq!((answer.finish, answer.text), (Finish::Cancelled, shown));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is computed until the stream is read"]
pub struct Stream<'a> {
    handle: &'a Handle,
    sequence: SequenceId,
    /// The session's sampler, which is lent to the engine's thread for each step.
    sampler: &'a mut Option<Sampler>,
    /// The conversation that the answer joins, if it is part of one.
    chat: Option<&'a mut Chat>,
    /// None once the answer has ended.
    running: Option<Running<'a>>,
    outcome: Option<Result<Generation>>,
    has_begun: bool,
    is_cancelled: bool,
}

struct Running<'a> {
    generator: Box<Generator>,
    detokenizer: TextStream<'a>,
    text: String,
}

impl<'a> Stream<'a> {
    pub(crate) fn start(
        handle: &'a Handle,
        request: Request,
        sampler: &'a mut Option<Sampler>,
        chat: Option<&'a mut Chat>,
        is_new_message: bool,
    ) -> Result<Self> {
        let sequence = request.sequence;
        let before = if is_new_message { &[] } else { &request.prompt[..] };
        let detokenizer = handle.tokenizer.codec.stream(before);
        let generator = handle.call(|model| Generator::start(model, request).map(Box::new))?;
        Ok(Self {
            handle,
            sequence,
            sampler,
            chat,
            running: Some(Running { generator, detokenizer, text: String::new() }),
            outcome: None,
            has_begun: false,
            is_cancelled: false,
        })
    }

    /// Computes nothing more. The stream may still give the text that it has held back, and the
    /// answer ends as [`Finish::Cancelled`] unless it was complete already.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
    }

    /// Computes whatever is left, and returns the whole answer, or the error that ended the stream.
    pub fn finish(mut self) -> Result<Generation> {
        self.by_ref().for_each(drop);
        self.outcome.take().unwrap_or_else(|| Err(lost()))
    }

    fn advance(&mut self, running: Running<'a>) -> Result<Option<Delta>> {
        let generator = &running.generator;
        if self.is_cancelled || generator.finish().is_some() {
            return self.conclude(running);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            let delta = Delta { prompt_left: generator.prompt_left(), ..Delta::default() };
            self.running = Some(running);
            return Ok(Some(delta));
        }
        let Running { mut generator, mut detokenizer, mut text } = running;
        let mut sampler = self.sampler.take().ok_or_else(lost)?;
        let (generator, sampler, token) = self.handle.call(move |model| {
            let token = generator.step(model, &mut sampler)?;
            Ok((generator, sampler, token))
        })?;
        *self.sampler = Some(sampler);

        let piece = match token.filter(|_| generator.finish() != Some(Finish::Stop)) {
            Some(token) => detokenizer.push(token).or_kind(ErrorKind::Other)?,
            None => String::new(),
        };
        text.push_str(&piece);
        let delta = Delta { text: piece, token, prompt_left: generator.prompt_left() };
        self.running = Some(Running { generator, detokenizer, text });
        Ok(Some(delta))
    }

    /// Returns the text that was held back, if there is any.
    fn conclude(&mut self, running: Running<'a>) -> Result<Option<Delta>> {
        let Running { generator, detokenizer, text } = running;
        let rest = detokenizer.finish().or_kind(ErrorKind::Other)?;
        let generation = self.handle.call(|model| Ok(generator.conclude(model)))?;
        if let Some(chat) = &mut self.chat {
            chat.answer(&generation.tokens).or_kind(ErrorKind::Other)?;
        }
        self.outcome = Some(Ok(Generation { text: text + &rest, ..generation }));
        Ok((!rest.is_empty()).then(|| Delta { text: rest, ..Delta::default() }))
    }

    /// Tells the model of an answer that will not be concluded.
    fn abandon(&self) {
        let sequence = self.sequence;
        self.handle.worker.send(move |model| model.end_answer(sequence));
    }
}

/// Only a panic on the caller's thread, caught in the middle of a step, leads here.
fn lost() -> Error {
    Error::new(ErrorKind::Other, "the answer was broken off")
}

impl Iterator for Stream<'_> {
    type Item = Result<Delta>;

    fn next(&mut self) -> Option<Self::Item> {
        let running = self.running.take()?;
        let delta = self.advance(running);
        if let Err(error) = &delta {
            self.abandon();
            self.outcome = Some(Err(error.clone()));
        }
        delta.transpose()
    }
}

impl FusedIterator for Stream<'_> {}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        match self.running.take() {
            // A caller may stop reading at the last token, and the answer is whole all the same.
            Some(running) if running.generator.finish().is_some() => drop(self.conclude(running)),
            Some(_) => self.abandon(),
            None => {}
        }
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("model", &self.handle.name).finish_non_exhaustive()
    }
}
