//! Made-up routing, and a loop that shows it to a predictor.

use titan_hooks::{Guess, ModelShape, Predictor, Residency, Routing};

pub const fn model(layers: u32, experts: u32, top_k: u32) -> ModelShape {
    ModelShape { layers, experts, top_k, hidden_size: 8, vocabulary: 100 }
}

/// SplitMix64, so that no dependency's upgrade changes a snapshot.
pub struct Random(pub u64);

impl Random {
    /// From 0 to 1.
    pub fn unit(&mut self) -> f32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits >> 40) as f32 / (1 << 24) as f32
    }

    /// Keys below `limit`, the low ones more often.
    pub fn skewed_keys(&mut self, count: usize, limit: u32) -> Vec<u64> {
        (0..count).map(|_| (self.unit() * self.unit() * limit as f32) as u64).collect()
    }
}

/// One token, or with picks alone a chunk of a prompt.
#[derive(Clone, Default)]
pub struct Step {
    pub position: u32,
    pub tokens: Vec<u32>,
    /// For each layer, [tokens, top-k].
    pub picks: Vec<Vec<u32>>,
    pub probabilities: Vec<Vec<f32>>,
    pub lookahead: Vec<Vec<f32>>,
}

impl Step {
    pub fn after(&self, layer: Option<u32>) -> At<'_> {
        At { step: self, layer }
    }
}

pub struct At<'a> {
    step: &'a Step,
    layer: Option<u32>,
}

impl At<'_> {
    fn routed<'a, T>(&self, layers: &'a [Vec<T>], layer: u32) -> &'a [T] {
        layers.get(layer as usize).filter(|_| Some(layer) <= self.layer).map_or(&[], |row| row)
    }
}

impl Routing for At<'_> {
    fn position(&self) -> u32 {
        self.step.position
    }

    fn layer(&self) -> Option<u32> {
        self.layer
    }

    fn tokens(&self) -> &[u32] {
        &self.step.tokens
    }

    fn picks(&self, layer: u32) -> &[u32] {
        self.routed(&self.step.picks, layer)
    }

    fn probabilities(&self, layer: u32, out: &mut Vec<f32>) {
        out.extend(self.routed(&self.step.probabilities, layer));
    }

    fn lookahead(&self, layer: u32, out: &mut Vec<f32>) {
        out.extend(self.step.lookahead.get(layer as usize).into_iter().flatten());
    }
}

impl Residency for At<'_> {}

/// Tokens with a planted mapping: a layer's affinities are those of the layer `depth` before it,
/// rotated, plus `noise`. The first layers favour low experts, and lookahead is off by `noise` too.
pub fn planted(model: ModelShape, depth: usize, noise: f32, tokens: u32, seed: u64) -> Vec<Step> {
    let (mut random, experts) = (Random(seed), model.experts as usize);
    let token = |position| {
        let mut step = Step { position, ..Step::default() };
        let mut affinities: Vec<Vec<f32>> = Vec::new();
        for layer in 0..model.layers as usize {
            let affinity = |expert: usize| match layer.checked_sub(depth) {
                Some(source) => {
                    affinities[source][(expert + layer) % experts] + noise * random.unit()
                }
                None => 1.0 + random.unit() - 0.5 * expert as f32 / experts as f32,
            };
            let row: Vec<f32> = (0..experts).map(affinity).collect();
            let mut ranked: Vec<u32> = (0..model.experts).collect();
            ranked.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
            step.picks.push(ranked[..model.top_k as usize].to_vec());
            let total: f32 = row.iter().map(|x| x * x).sum();
            step.probabilities.push(row.iter().map(|x| x * x / total).collect());
            step.lookahead.push(row.iter().map(|x| x + noise * random.unit()).collect());
            affinities.push(row);
        }
        step
    };
    (0..tokens).map(token).collect()
}

/// The answer to each call for one token: `on-token`, then `on-routing` for each layer.
pub fn decode(predictor: &mut dyn Predictor, step: &Step) -> Vec<Vec<Guess>> {
    let answer = |layer| {
        let (at, mut guesses) = (step.after(layer), Vec::new());
        predictor.predict(&at, &at, &mut guesses).unwrap();
        guesses
    };
    [None].into_iter().chain((0..step.picks.len() as u32).map(Some)).map(answer).collect()
}

#[derive(Debug)]
pub struct Accuracy {
    pub guesses: usize,
    /// The share of guesses that were picked.
    pub precision: f32,
    pub mean_score: f32,
}

/// Decodes `steps`, and judges the guesses that `counts` accepts.
pub fn judge(
    predictor: &mut dyn Predictor,
    steps: &[Step],
    counts: impl Fn(&Guess) -> bool,
) -> Accuracy {
    let (mut guesses, mut right, mut scores) = (0, 0.0, 0.0);
    for step in steps {
        for guess in decode(predictor, step).concat().into_iter().filter(&counts) {
            guesses += 1;
            right += f32::from(step.picks[guess.layer as usize].contains(&guess.expert));
            scores += guess.score;
        }
    }
    Accuracy { guesses, precision: right / guesses as f32, mean_score: scores / guesses as f32 }
}
