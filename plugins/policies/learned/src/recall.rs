//! What one layer picked after the same token, and after the same two tokens, earlier on.
//!
//! Text repeats its words and phrases, and the same experts then follow them again.

use std::collections::VecDeque;

use titan_plugin::ModelShape;

/// How much each of the next tokens counts in what followed a context. They sum to 1.
const DISCOUNTS: [f32; 6] = [0.271, 0.217, 0.173, 0.139, 0.111, 0.089];
/// What is left of the earlier sightings of a context at each new one.
const DECAY: f32 = 0.7;
/// How many sightings a forecast weighs as much as: against those of a token, and of a pair.
const FORECAST_WEIGHTS: [f32; 2] = [4.0, 2.0];
/// The memory of all layers' tables, which a run takes from the experts' slots.
const BYTES: usize = 1 << 20;
const LEAST_ROWS: usize = 512;

pub struct Recall {
    top_k: usize,
    /// A context has one row that it can be in, and takes it from any other.
    rows: Vec<Row>,
    /// [rows, experts], the mean use that followed, in 255ths.
    uses: Vec<u8>,
    /// The contexts of this sequence's last tokens, oldest first, and those tokens' picks.
    recent: VecDeque<[u32; 2]>,
    picks: VecDeque<u32>,
    /// [experts], scratch.
    followed: Vec<f32>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    context: u32,
    sightings: f32,
}

impl Recall {
    pub fn new(model: ModelShape) -> Self {
        let experts = model.experts as usize;
        let rows = (BYTES / model.layers as usize / (size_of::<Row>() + experts)).max(LEAST_ROWS);
        Self {
            top_k: model.top_k as usize,
            rows: vec![Row::default(); rows],
            uses: vec![0; rows * experts],
            recent: VecDeque::new(),
            picks: VecDeque::new(),
            followed: vec![0.0; experts],
        }
    }

    pub fn begin_sequence(&mut self) {
        self.recent.clear();
        self.picks.clear();
    }

    /// Takes consecutive tokens, with their picks.
    pub fn observe(&mut self, tokens: &[u32], picks: &[u32]) {
        for (&token, picks) in tokens.iter().zip(picks.chunks(self.top_k)) {
            let (alone, before) = (mix(token), self.recent.back().map_or(0, |it| it[0]));
            self.recent.push_back([alone, mix(alone ^ mix(before))]);
            self.picks.extend(picks);
            if self.recent.len() > DISCOUNTS.len() {
                self.learn_oldest();
            }
        }
    }

    /// Moves a forecast towards what has followed the last token's contexts.
    pub fn correct(&self, forecast: &mut [f32]) {
        for (&context, weight) in self.recent.back().into_iter().flatten().zip(FORECAST_WEIGHTS) {
            let at = self.row_of(context);
            let row = self.rows[at];
            if row.context == context {
                let share = row.sightings / (row.sightings + weight);
                for (forecast, &uses) in
                    forecast.iter_mut().zip(&self.uses[at * self.followed.len()..])
                {
                    *forecast += share * (f32::from(uses) * (1.0 / 255.0) - *forecast);
                }
            }
        }
    }

    fn learn_oldest(&mut self) {
        self.picks.drain(..self.top_k);
        self.followed.fill(0.0);
        let mut picks = self.picks.iter();
        for discount in DISCOUNTS {
            for &expert in picks.by_ref().take(self.top_k) {
                self.followed[expert as usize] += 255.0 * discount;
            }
        }
        for context in self.recent.pop_front().into_iter().flatten() {
            let at = self.row_of(context);
            let row = &mut self.rows[at];
            let earlier = if row.context == context { DECAY * row.sightings } else { 0.0 };
            *row = Row { context, sightings: earlier + 1.0 };
            let share = 1.0 / row.sightings;
            for (uses, &new) in self.uses[at * self.followed.len()..].iter_mut().zip(&self.followed)
            {
                let old = f32::from(*uses);
                *uses = round_to_byte(old + share * (new - old));
            }
        }
    }

    fn row_of(&self, context: u32) -> usize {
        ((u64::from(context) * self.rows.len() as u64) >> 32) as usize
    }
}

/// A hash that no two numbers share.
fn mix(number: u32) -> u32 {
    let number = number.wrapping_add(1).wrapping_mul(0x9E37_79B1);
    (number ^ number >> 15).wrapping_mul(0x85EB_CA6B)
}

/// For a value from 0 to 255. Unlike a cast, this vectorises.
fn round_to_byte(value: f32) -> u8 {
    // Adding this leaves the nearest integer in a float's low bits.
    const ROUNDER: f32 = 8_388_608.0;
    (value + ROUNDER).to_bits() as u8
}
