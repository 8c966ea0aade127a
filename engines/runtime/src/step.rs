//! One step: some tokens from each of some sequences, through the whole model.

use std::iter;

use anyhow::{Result, bail, ensure};
use titan_cache::Phase;
use titan_models::{Feed, Pass};
use titan_ops::{PerToken, Plan};

use crate::entry::SequenceId;
use crate::long_step::Interrupted;
use crate::runtime::Runtime;
use crate::services::{LogitsSink, StepServices};

/// A sequence's tokens grow by whole blocks of this many, as its KV cache does, so that the steps
/// between allocate nothing.
const GROWTH: usize = 64;

/// One sequence's part of a step.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub sequence: SequenceId,
    pub tokens: &'a [u32],
    pub feed: Feed,
}

impl Runtime {
    /// Appends each input to its sequence. Prefill and decoding may share a step.
    ///
    /// A step that is refused, for its inputs, the context or the memory, changes nothing. One that
    /// fails after it has begun empties the sequences that it names, unless it was [`Interrupted`].
    pub fn step(&mut self, inputs: &[Input<'_>]) -> Result<()> {
        self.step_scoring(inputs, &mut |_, _| Ok(()))
    }

    /// As [`Self::step`], where `sink` takes the logits of the inputs that are texts to score.
    pub fn step_scoring(&mut self, inputs: &[Input<'_>], sink: &mut LogitsSink<'_>) -> Result<()> {
        self.check_inputs(inputs)?;
        let is_long = inputs[0].tokens.len() > self.max_step();
        if is_long {
            self.trim();
        }
        self.reserve_step(inputs)?;
        let plan = self.append(inputs);
        let outcome = self.forward(inputs, &plan, is_long, sink);
        for (input, span) in inputs.iter().zip(&plan.spans) {
            match &outcome {
                Ok(()) => self.recount(input.sequence),
                Err(error) if error.is::<Interrupted>() => {
                    self.truncate(input.sequence, span.position)?;
                }
                Err(_) => self.clear(input.sequence)?,
            }
        }
        self.note_peak();
        if is_long { outcome.and(self.end_long_step()) } else { outcome }
    }

    /// The logits that follow a sequence's prompt, or its latest decoded token.
    pub fn logits(&self, id: SequenceId) -> Result<&[f32]> {
        let sequence = self.sequence(id)?;
        ensure!(!sequence.feed.is_open(), "sequence {} has no prompt to go on from", id.0);
        Ok(&sequence.logits)
    }

    fn forward(
        &mut self,
        inputs: &[Input<'_>],
        plan: &Plan,
        is_long: bool,
        sink: &mut LogitsSink<'_>,
    ) -> Result<()> {
        let Self { model, backend, experts, chunking, sequences, entries, activity, .. } = self;
        activity[0].note(plan.rows());
        if let Some(experts) = experts {
            // A predictor is promised one token of one sequence.
            let decodes = matches!(inputs, [Input { feed: Feed::Decode, .. }]);
            let spans = inputs.iter().zip(&plan.spans);
            let tokens =
                spans.flat_map(|(input, span)| input.tokens.iter().copied().zip(span.positions()));
            let of_prompt =
                |it: &Input<'_>| iter::repeat_n(it.feed != Feed::Decode, it.tokens.len());
            if is_long {
                experts.fit_steps_of(plan.rows());
            }
            experts.of_prompts.clear();
            experts.of_prompts.extend(inputs.iter().flat_map(of_prompt));
            let request = |it: &Input<'_>| {
                let entry = entries[it.sequence.0].as_ref();
                iter::repeat_n(entry.map_or(0, |entry| entry.request), it.tokens.len())
            };
            experts.requests.clear();
            experts.requests.extend(inputs.iter().flat_map(request));
            experts.begin_step(
                &mut **backend,
                tokens,
                if decodes { Phase::Decode } else { Phase::Prefill },
            )?;
        }

        let max_logit_rows = self.budget.max_logit_rows;
        let services = &mut StepServices {
            experts: experts.as_mut(),
            chunking,
            activity,
            entries,
            max_logit_rows,
            sink,
            watcher: self.watcher.as_mut().filter(|_| is_long),
        };
        let outcome =
            model.network.forward(&mut Pass { ops: &mut **backend, sequences, services }, plan);

        let has_waited = outcome.is_ok() && inputs.iter().any(|input| input.feed != Feed::Prompt);
        let ended = experts.as_mut().map_or(Ok(()), |experts| experts.end_step(has_waited));
        outcome.and(ended)
    }

    fn append(&mut self, inputs: &[Input<'_>]) -> Plan {
        let (mut plan, input_ids) = (Plan::default(), self.model.shape.input_ids as u32);
        for &Input { sequence: SequenceId(id), tokens, feed } in inputs {
            let sequence = &mut self.sequences[id];
            let len = sequence.tokens.len();
            plan.push(id, len, tokens.len());
            let room = (len + tokens.len()).next_multiple_of(GROWTH);
            sequence.tokens.reserve(room - len);
            for stage in &mut sequence.stages {
                stage.cuts.reserve(room - stage.cuts.len());
            }
            sequence.tokens.extend(tokens.iter().map(|token| token % input_ids));
            (sequence.feed, sequence.last_id) = (feed, tokens[tokens.len() - 1]);
        }
        plan
    }

    fn check_inputs(&self, inputs: &[Input<'_>]) -> Result<()> {
        self.experts.as_ref().map_or(Ok(()), |experts| experts.check_usable())?;
        let most = if inputs.len() == 1 { self.max_long_step() } else { self.max_step() };
        let shape = &self.model.shape;
        let in_all: usize = inputs.iter().map(|input| input.tokens.len()).sum();
        let is_shared = self.experts.is_some();
        ensure!(
            !inputs.is_empty() && (in_all <= most || !is_shared),
            "a step takes 1 to {most} tokens"
        );

        let mut named: PerToken<_> = inputs.iter().map(|input| input.sequence.0).collect();
        named.sort_unstable();
        if let Some(pair) = named.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!("sequence {} is named twice", pair[0]);
        }
        for &Input { sequence: id, tokens, feed } in inputs {
            let sequence = self.sequence(id)?;
            ensure!(!tokens.is_empty(), "the prompt is empty");
            ensure!(tokens.len() <= most, "a step takes 1 to {most} tokens");
            if feed == Feed::Decode {
                ensure!(tokens.len() == 1, "a sequence decodes one token at a time");
                // A boundary may depend on the logits that the token was chosen from.
                if shape.stages() > 0 {
                    self.logits(id)?;
                }
            }
            if matches!(feed, Feed::PromptEnd | Feed::Decode) {
                self.chunking.check_can_generate()?;
            }
            self.check_ids(tokens, feed)?;
            self.budget.check_context(sequence.tokens.len() + tokens.len())?;
        }
        Ok(())
    }

    pub(crate) fn check_ids(&self, tokens: &[u32], feed: Feed) -> Result<()> {
        let shape = &self.model.shape;
        let limit = if feed == Feed::Decode { shape.vocabulary } else { shape.input_ids };
        match tokens.iter().find(|&&token| token as usize >= limit) {
            Some(token) if self.experts.is_none() => {
                bail!("the model has no input id {token}; its last is {}", limit - 1)
            }
            Some(token) => bail!("token id {token} is outside the vocabulary of {limit}"),
            None => Ok(()),
        }
    }
}
