//! Puts a model's proposed boundaries to the chunkers, in the one convention of `wit/chunker.wit`.

use anyhow::{Context, Result, bail, ensure};
use titan_hooks::{
    Chunker, Decision, Fault, Position, PositionView, Role, Signal, StageShape, check_decisions,
};
use titan_models::{Alphabet, Cut, Model, Sequence};
use titan_ops::{PerToken, Plan, Span};

/// The most positions in one call when a chunker is told of a sequence's past.
const REPLAY_POSITIONS: usize = 256;

pub struct StageChunker {
    pub stage: usize,
    pub chunker: Box<dyn Chunker>,
    /// It is shown no signal but these.
    pub needs: Vec<Signal>,
}

pub(crate) struct Chunking {
    alphabet: Alphabet,
    /// Of each stage's hidden state.
    widths: Vec<usize>,
    chunkers: Vec<Option<StageChunker>>,
    strict: bool,
    pub faults: Vec<Fault>,
}

impl Chunking {
    /// With the model's own choice at every stage.
    pub fn new(model: &Model) -> Self {
        // A model with no alphabet has no stages to chunk, either.
        let alphabet = model.family.alphabet.unwrap_or(Alphabet::HNet);
        Self::without_chunkers(alphabet, model.shape.hidden_sizes[..model.shape.stages()].to_vec())
    }

    fn without_chunkers(alphabet: Alphabet, widths: Vec<usize>) -> Self {
        let chunkers = widths.iter().map(|_| None).collect();
        Self { alphabet, widths, chunkers, strict: false, faults: Vec::new() }
    }

    pub fn replace(&mut self, chunkers: Vec<StageChunker>, strict: bool) -> Result<()> {
        let mut new = Self { strict, ..Self::without_chunkers(self.alphabet, self.widths.clone()) };
        let stages = self.widths.len();
        for mut placed in chunkers {
            let (stage, name) = (placed.stage, placed.chunker.name().to_owned());
            ensure!(stages > 0, "chunker `{name}` needs a byte model, and this one reads subwords");
            ensure!(
                stage < stages,
                "chunker `{name}` is for stage {stage}, and the model's last is {}",
                stages - 1
            );
            ensure!(new.chunkers[stage].is_none(), "stage {stage} has two chunkers");
            let hidden_size = self.widths[stage] as u32;
            let shape = StageShape { stage: stage as u32, stages: stages as u32, hidden_size };
            placed
                .chunker
                .init(shape)
                .with_context(|| format!("chunker `{name}` did not start"))?;
            new.chunkers[stage] = Some(placed);
        }
        *self = new;
        Ok(())
    }

    /// Whether a flag may depend on the byte that is predicted from it.
    pub fn uses_lookahead(&self) -> bool {
        let peeks = |it: &StageChunker| it.has(Signal::Boundaries) || it.has(Signal::NextByte);
        let is_any = self.chunkers.iter().any(|it| it.as_ref().is_none_or(peeks));
        self.alphabet == Alphabet::Bolmo && is_any
    }

    /// The bytes that a sequence with `len(level)` positions keeps of its stages' past: its tokens,
    /// its cuts, and what [`Self::replay`] would tell the chunkers again. Where every layer is
    /// recurrent or windowed, this is all that grows.
    pub fn history_bytes(&self, len: impl Fn(usize) -> usize) -> u64 {
        let per_position = |stage: usize| {
            let token = if stage == 0 { size_of::<u32>() } else { 0 };
            let asked = self.chunkers[stage].as_ref().map_or(0, |_| size_of::<Position>());
            let hidden = if self.wants_hidden(stage) { self.widths[stage] } else { 0 };
            token + size_of::<Cut>() + asked + hidden * size_of::<f32>()
        };
        (0..self.widths.len()).map(|stage| (per_position(stage) * len(stage)) as u64).sum()
    }

    pub fn wants_hidden(&self, stage: usize) -> bool {
        self.chunkers[stage].as_ref().is_some_and(|it| it.has(Signal::Hidden))
    }

    pub fn check_can_generate(&self) -> Result<()> {
        match self.chunkers.iter().flatten().find(|it| it.has(Signal::NextByte)) {
            Some(StageChunker { chunker, .. }) if self.alphabet == Alphabet::Bolmo => bail!(
                "chunker `{}` needs `next-byte`, so with Bolmo it can score text and not generate",
                chunker.name()
            ),
            _ => Ok(()),
        }
    }

    /// Settles and records one proposal for each row of `plan`. A boundary gets its weight.
    /// `hidden` is empty unless the chunker wants it.
    pub fn decide(
        &mut self,
        stage: usize,
        plan: &Plan,
        proposals: &[Cut],
        hidden: &[f32],
        sequences: &mut [Sequence],
    ) -> Result<PerToken<Option<f32>>> {
        let (mut weights, width) = (PerToken::new(), hidden.len() / plan.rows());
        for span in &plan.spans {
            let (sequence, proposals) = (&mut sequences[span.sequence], &proposals[span.rows()]);
            let hidden = &hidden[span.start * width..][..span.len * width];
            let own = |cut: &Cut| Decision { starts_chunk: cut.boundary, weight: cut.probability };
            let mut decisions: PerToken<_> = proposals.iter().map(own).collect();
            let alphabet = self.alphabet;
            self.guard(stage, |chunker| {
                chunker.revise(alphabet, span, sequence, proposals, hidden, &mut decisions)
            })?;

            for (&proposal, decision) in proposals.iter().zip(decisions) {
                let boundary = decision.starts_chunk || proposal.index == 0;
                sequence.stages[stage].cuts.push(Cut { boundary, ..proposal });
                weights.push(boundary.then_some(decision.weight));
            }
        }
        Ok(weights)
    }

    /// Brings the chunkers, which cannot go back, to where a rewound or copied sequence is.
    pub fn replay(&mut self, id: usize, sequence: &Sequence) -> Result<()> {
        let alphabet = self.alphabet;
        for (stage, past) in sequence.stages.iter().enumerate() {
            self.guard(stage, |placed| {
                placed.chunker.begin_sequence(id as u32)?;
                for first in (0..past.asked.len()).step_by(REPLAY_POSITIONS) {
                    let end = past.asked.len().min(first + REPLAY_POSITIONS);
                    placed.ask(alphabet, id, sequence, first..end)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Calls the stage's chunker, if it has one. After a fault it has none, unless that is strict.
    fn guard(
        &mut self,
        stage: usize,
        call: impl FnOnce(&mut StageChunker) -> Result<()>,
    ) -> Result<()> {
        let Some(placed) = &mut self.chunkers[stage] else { return Ok(()) };
        let Err(cause) = call(placed) else { return Ok(()) };
        let fault = Fault::new(Role::Chunker, placed.chunker.name(), &cause);
        self.faults.push(fault.clone());
        if self.strict {
            return Err(fault.into());
        }
        tracing::warn!("{fault}; going on with the model's own boundaries");
        self.chunkers[stage] = None;
        Ok(())
    }
}

impl StageChunker {
    fn has(&self, signal: Signal) -> bool {
        self.needs.contains(&signal)
    }

    /// Replaces the decisions at those of a span's positions that the chunker can be asked about.
    fn revise(
        &mut self,
        alphabet: Alphabet,
        span: &Span,
        sequence: &mut Sequence,
        proposals: &[Cut],
        hidden: &[f32],
        decisions: &mut [Decision],
    ) -> Result<()> {
        if span.position == 0 {
            self.chunker.begin_sequence(span.sequence as u32)?;
        }
        let (text_len, past) = (sequence.tokens.len() - 1, &mut sequence.stages[self.stage]);
        let (first, mut places) = (past.asked.len(), Vec::new());
        for (place, cut) in proposals.iter().enumerate() {
            let offset = alphabet.offset(cut.index);
            let Some(offset) = offset.filter(|&offset| self.visible(offset) <= text_len) else {
                continue;
            };
            let (probability, proposed) = match self.has(Signal::Boundaries) {
                true => (cut.probability, cut.boundary),
                false => (0.0, false),
            };
            past.asked.push(Position { offset: offset as u64, probability, proposed });
            let width = hidden.len() / proposals.len();
            past.asked_hidden.extend_from_slice(&hidden[place * width..][..width]);
            places.push(place);
        }
        if !places.is_empty() {
            let answers =
                self.ask(alphabet, span.sequence, sequence, first..first + places.len())?;
            places.into_iter().zip(answers).for_each(|(place, answer)| decisions[place] = answer);
        }
        Ok(())
    }

    /// Asks about some of the sequence's noted positions, which follow those of the call before.
    fn ask(
        &mut self,
        alphabet: Alphabet,
        id: usize,
        sequence: &Sequence,
        which: std::ops::Range<usize>,
    ) -> Result<Vec<Decision>> {
        let past = &sequence.stages[self.stage];
        let sent =
            |count| past.asked[..count].last().map_or(0, |it| self.visible(it.offset as usize));
        let ids = &sequence.tokens[1..][sent(which.start)..sent(which.end)];
        let bytes: Vec<_> = ids.iter().map(|&token| alphabet.shown(token)).collect();
        let width = past.asked_hidden.len() / past.asked.len();
        let view =
            Hidden { values: &past.asked_hidden[which.start * width..which.end * width], width };
        let (positions, mut decisions) = (&past.asked[which], Vec::new());
        self.chunker.decide(id as u32, &bytes, positions, &view, &mut decisions)?;
        check_decisions(positions, &decisions)?;
        Ok(decisions)
    }

    /// How many bytes the decision at `offset` may see.
    fn visible(&self, offset: usize) -> usize {
        offset + usize::from(self.has(Signal::NextByte))
    }
}

struct Hidden<'a> {
    values: &'a [f32],
    width: usize,
}

impl PositionView for Hidden<'_> {
    fn hidden(&self, index: u32, out: &mut Vec<f32>) {
        let start = index as usize * self.width;
        out.extend(self.values.get(start..start + self.width).unwrap_or_default());
    }
}
