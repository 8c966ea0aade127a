//! A chunker on texts, beside a made-up model that starts a chunk at each word.

use anyhow::Result;
use itertools::Itertools;
use titan_hooks::{Chunker, Decision, Position, PositionView, Signal, StageShape, check_decisions};

use super::{Harness, Scenario};
use crate::journal::Journal;
use crate::noise;

const HIDDEN_SIZE: u32 = 16;

/// A text's offsets that were decided, each with its decision.
pub type Answers = Vec<(usize, Decision)>;

#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub texts: &'a [&'a [u8]],
    /// How many texts run interleaved. Later texts reuse their sequence numbers.
    pub rows: usize,
    /// How many positions each call has; the list repeats.
    pub batches: &'a [usize],
    /// Stage 1 has positions only where the model starts a chunk.
    pub stage: u32,
    pub has_model: bool,
}

impl<'a> Text<'a> {
    pub fn new(texts: &'a [&'a [u8]], batches: &'a [usize]) -> Self {
        Self { texts, rows: 1, batches, stage: 0, has_model: true }
    }

    pub fn init(&self, chunker: &mut dyn Chunker) -> Result<()> {
        let hidden_size = if self.has_model { HIDDEN_SIZE } else { 0 };
        chunker.init(StageShape { stage: self.stage, stages: self.stage + 1, hidden_size })
    }

    /// The answers for each text.
    pub fn decide(
        &self,
        chunker: &mut dyn Chunker,
        signals: &[Signal],
        journal: &Journal,
    ) -> Result<Vec<Answers>> {
        let mut answers = Vec::new();
        for texts in self.texts.chunks(self.rows) {
            let mut rows = Vec::new();
            for (sequence, text) in (0..).zip(texts) {
                journal.at(format!("the start of sequence {sequence}"));
                chunker.begin_sequence(sequence)?;
                let positions = self.positions(text);
                rows.push(Row {
                    sequence,
                    text,
                    positions,
                    bytes_sent: 0,
                    model_chunks: 0,
                    answers: Vec::new(),
                });
            }
            for &batch in self.batches.iter().cycle() {
                for row in rows.iter_mut().filter(|row| !row.is_finished()) {
                    row.advance(batch, chunker, signals, journal)?;
                }
                if rows.iter().all(Row::is_finished) {
                    break;
                }
            }
            answers.extend(rows.into_iter().map(|row| row.answers));
        }
        Ok(answers)
    }

    fn positions(&self, text: &[u8]) -> Vec<Position> {
        let all = (0..text.len()).map(|offset| (offset as u64, probability(&text[..offset])));
        all.filter(|&(_, probability)| self.stage == 0 || probability > 0.5)
            .map(|(offset, probability)| {
                let probability = if self.has_model { probability } else { 0.0 };
                Position { offset, probability, proposed: probability > 0.5 }
            })
            .collect()
    }
}

/// The probability that a chunk starts after `before`. It is sometimes exactly 0 or 1.
fn probability(before: &[u8]) -> f32 {
    let doubt = noise::below(8, [before.len()]) as f32 / 16.0;
    if before.last().is_some_and(u8::is_ascii_alphanumeric) { doubt } else { 1.0 - doubt }
}

struct Row<'a> {
    sequence: u32,
    text: &'a [u8],
    positions: Vec<Position>,
    bytes_sent: usize,
    model_chunks: usize,
    answers: Answers,
}

impl Row<'_> {
    fn is_finished(&self) -> bool {
        self.answers.len() == self.positions.len()
    }

    fn advance(
        &mut self,
        batch: usize,
        chunker: &mut dyn Chunker,
        signals: &[Signal],
        journal: &Journal,
    ) -> Result<()> {
        let left = &self.positions[self.answers.len()..];
        let positions = &left[..batch.min(left.len())];
        let lookahead = usize::from(signals.contains(&Signal::NextByte));
        let visible = positions.last().map_or(self.bytes_sent, |it| it.offset as usize + lookahead);
        let offsets = match positions {
            [] => "an empty batch".to_owned(),
            [only] => format!("offset {}", only.offset),
            [first, .., last] => format!("offsets {}-{}", first.offset, last.offset),
        };
        journal.at(format!("{offsets} of sequence {}", self.sequence));

        let (bytes, mut decisions) = (&self.text[self.bytes_sent..visible], Vec::new());
        let shown = positions.iter().filter(|_| signals.contains(&Signal::Hidden));
        let count = |position: &Position| {
            self.model_chunks += usize::from(position.proposed);
            (position.offset as usize, self.model_chunks)
        };
        let view = Hidden(shown.map(count).collect());
        let reveal = |&position: &Position| match signals.contains(&Signal::Boundaries) {
            true => position,
            false => Position { probability: 0.0, proposed: false, ..position },
        };
        let positions = &positions.iter().map(reveal).collect_vec();
        chunker.decide(self.sequence, bytes, positions, &view, &mut decisions)?;
        check_decisions(positions, &decisions)?;
        self.bytes_sent = visible;
        self.answers.extend(positions.iter().map(|it| it.offset as usize).zip(decisions));
        Ok(())
    }
}

/// Each position of a call, and how many chunks the model has started up to it.
struct Hidden(Vec<(usize, usize)>);

impl PositionView for Hidden {
    /// Points one way within a chunk of the model's, and the opposite way in the next.
    fn hidden(&self, index: u32, out: &mut Vec<f32>) {
        if let Some(&(offset, chunks)) = self.0.get(index as usize) {
            let sign = if chunks % 2 == 0 { 1.0 } else { -1.0 };
            let value = |at| sign * noise::signed([at]) + 0.25 * noise::signed([offset, at]);
            out.extend((0..HIDDEN_SIZE as usize).map(value));
        }
    }
}

impl Scenario for Text<'_> {
    fn signals(&self, needs: &[Signal]) -> Vec<Signal> {
        let is_offered = |signal: &Signal| match signal {
            Signal::Hidden => self.has_model,
            Signal::Boundaries => self.has_model && needs.contains(signal),
            _ => needs.contains(signal),
        };
        [Signal::Boundaries, Signal::Hidden, Signal::NextByte]
            .into_iter()
            .filter(is_offered)
            .collect()
    }

    fn size(&self) -> (usize, &'static str) {
        (self.texts.iter().map(|text| text.len()).sum(), "byte")
    }

    fn run(&self, harness: &Harness<'_>) -> Result<()> {
        let (mut chunker, journal) = (harness.instance.chunker()?, harness.journal);
        self.init(&mut *chunker)?;
        (harness.ready)()?;
        for (text, answers) in
            self.decide(&mut *chunker, harness.signals, journal)?.iter().enumerate()
        {
            for (offset, Decision { weight, .. }) in answers.iter().filter(|it| it.1.starts_chunk) {
                journal.at(format!("offset {offset} of text {text}"));
                journal.answer(&format!("starts a chunk of weight {weight}"));
            }
        }
        Ok(())
    }
}
