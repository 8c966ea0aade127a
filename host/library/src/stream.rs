//! An answer that is computed as it is read.

use std::collections::VecDeque;
use std::fmt;
use std::iter::FusedIterator;

use titan_text::Sampler;

use crate::conversation::Conversation;
use crate::error::{Error, ErrorKind, OrKind, Result};
use crate::generation::{Delta, Generation};
use crate::generator::Generator;
use crate::handle::Handle;
use crate::model::{Model, SequenceId};
use crate::running_step::{Report, RunningStep};
use crate::turn::Turn;

/// An answer as an iterator of [`Delta`]s: one before each chunk of the prompt, one for each layer
/// of a long chunk, and at least one for each token. It ends after an error.
///
/// The engine computes a step when it is asked for, so the caller can stop at any delta.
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
    /// Where the session keeps its sampler, which the answer has until it ends.
    sampler: &'a mut Option<Sampler>,
    /// The conversation that the answer joins, if it is part of one.
    conversation: Option<&'a mut Conversation>,
    /// None once the answer has ended.
    state: Option<State>,
    /// What has been computed and not yet read.
    ready: VecDeque<Delta>,
    outcome: Option<Result<Generation>>,
    is_cancelled: bool,
}

enum State {
    Between(Box<Turn>),
    /// With the tokens of the prompt that were left before the step.
    Within(RunningStep<(Box<Turn>, Vec<Delta>)>, usize),
}

impl<'a> Stream<'a> {
    pub(crate) fn start(
        handle: &'a Handle,
        sequence: SequenceId,
        generator: Generator,
        sampler: &'a mut Option<Sampler>,
        conversation: Option<&'a mut Conversation>,
    ) -> Result<Self> {
        let turn =
            handle.call(move |model| Turn::start(model, sequence, generator).map(Box::new))?;
        let prompt_left = turn.generator.prompt_left();
        Ok(Self {
            handle,
            sequence,
            sampler,
            conversation,
            ready: [Delta { prompt_left, ..Delta::default() }].into(),
            state: Some(State::Between(turn)),
            outcome: None,
            is_cancelled: false,
        })
    }

    /// Computes nothing more. The stream may still give the text that it has held back, and the
    /// answer ends as [`Finish::Cancelled`](crate::Finish::Cancelled) unless it was complete already.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        if let Some(State::Within(step, _)) = &self.state {
            step.interrupt();
        }
    }

    /// Computes whatever is left, and returns the whole answer, or the error that ended the stream.
    pub fn finish(mut self) -> Result<Generation> {
        self.by_ref().for_each(drop);
        self.outcome.take().unwrap_or_else(|| Err(lost()))
    }

    fn advance(&mut self, state: State) -> Result<()> {
        let (step, prompt_left) = match state {
            State::Between(turn) if self.is_cancelled || turn.generator.has_ended() => {
                return self.conclude(turn.generator);
            }
            State::Between(mut turn) => {
                let prompt_left = turn.generator.prompt_left();
                let step = move |model: &mut Model| turn.step(model).map(|deltas| (turn, deltas));
                (RunningStep::start(&self.handle.worker, step), prompt_left)
            }
            State::Within(step, prompt_left) => (step, prompt_left),
        };
        self.state = Some(match step.wait()? {
            Report::Progress(done) => {
                let delta = Delta { prompt_left: prompt_left - done.tokens, ..Delta::default() };
                self.ready.push_back(delta);
                State::Within(step, prompt_left)
            }
            Report::Done((turn, deltas)) => {
                self.ready.extend(deltas);
                State::Between(turn)
            }
        });
        Ok(())
    }

    /// Breaks off the step that is running, if one is. None if the answer has ended.
    fn take_turn(&mut self) -> Option<Box<Turn>> {
        self.cancel();
        loop {
            match self.state.take()? {
                State::Between(turn) => return Some(turn),
                within => self.advance(within).unwrap_or_else(|_| self.abandon()),
            }
        }
    }

    fn conclude(&mut self, mut generator: Generator) -> Result<()> {
        let held_back = generator.flush().or_kind(ErrorKind::Other)?;
        let (prompt, sequence) = (generator.prompt.clone(), self.sequence);
        let (generation, sampler) = self.handle.call(move |model| {
            model.end_answer(sequence);
            Ok(generator.conclude(model, Some(sequence)))
        })?;
        *self.sampler = Some(sampler);
        if let Some(conversation) = &mut self.conversation {
            conversation.answer(&self.handle.tokenizer, &prompt, &generation)?;
        }
        self.outcome = Some(Ok(generation));
        self.ready.extend(held_back);
        Ok(())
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
        if self.ready.is_empty()
            && let Some(state) = self.state.take()
            && let Err(error) = self.advance(state)
        {
            self.abandon();
            self.outcome = Some(Err(error.clone()));
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl FusedIterator for Stream<'_> {}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        match self.take_turn().map(|turn| turn.generator) {
            // A caller may stop reading at the last token, and the answer is whole all the same.
            Some(generator) if generator.has_ended() => drop(self.conclude(generator)),
            Some(generator) => {
                *self.sampler = Some(generator.into_sampler());
                self.abandon();
            }
            None => {}
        }
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("model", &self.handle.name).finish_non_exhaustive()
    }
}
