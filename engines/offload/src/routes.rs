//! Which experts each token of a step picked, and with what weight.

use std::ops::Range;

use anyhow::Result;
use titan_cache::ExpertShard;
use titan_checkpoint::Architecture;
use titan_hooks::Routing;

use crate::{Backend, Share};

pub(crate) struct Routes {
    experts: usize,
    top_k: usize,
    normalise_picks: bool,
    position: usize,
    tokens: Vec<u32>,
    /// How many layers this step has routed.
    routed: usize,
    logits: Vec<Vec<f32>>, // per layer: [tokens, experts]
    picks: Vec<Vec<u32>>,  // per layer: [tokens, top-k]
    /// For each expert of the current layer, the tokens that picked it.
    pub pickers: Vec<Vec<usize>>,
    pub shares: Vec<Share>, // [tokens, top-k]
    outputs: usize,
}

impl Routes {
    pub fn bytes(model: &Architecture, chunk: usize) -> usize {
        chunk
            * (model.layers * (model.experts + model.top_k) * 4
                + (model.experts + 2 * model.top_k) * 8)
    }

    pub fn new(model: &Architecture, chunk: usize) -> Self {
        fn lists<T>(count: usize, capacity: usize) -> Vec<Vec<T>> {
            (0..count).map(|_| Vec::with_capacity(capacity)).collect()
        }
        Self {
            experts: model.experts,
            top_k: model.top_k,
            normalise_picks: model.normalise_picks,
            position: 0,
            tokens: Vec::with_capacity(chunk),
            routed: 0,
            logits: lists(model.layers, chunk * model.experts),
            picks: lists(model.layers, chunk * model.top_k),
            pickers: lists(model.experts, chunk),
            shares: Vec::with_capacity(chunk * model.top_k),
            outputs: 0,
        }
    }

    pub fn layers(&self) -> usize {
        self.picks.len()
    }

    pub fn begin_step(&mut self, tokens: &[u32], position: usize) {
        self.tokens.clear();
        self.tokens.extend_from_slice(tokens);
        self.position = position;
        self.routed = 0;
    }

    /// Runs the router: each token takes its best logits, weighted by a softmax.
    pub fn route(&mut self, layer: usize, backend: &mut dyn Backend) -> Result<()> {
        let (logits, picks) = (&mut self.logits[layer], &mut self.picks[layer]);
        logits.resize(self.tokens.len() * self.experts, 0.0);
        backend.route(layer, logits)?;

        picks.resize(self.tokens.len() * self.top_k, 0);
        self.pickers.iter_mut().for_each(Vec::clear);
        self.shares.clear();
        let rows = logits.chunks(self.experts).zip(picks.chunks_mut(self.top_k));
        for (token, (logits, picks)) in rows.enumerate() {
            pick_best(logits, picks);
            let picked = picks.iter().map(|&expert| logits[expert as usize]);
            let weight = match self.normalise_picks {
                true => Softmax::over(picked.clone()),
                false => Softmax::over(logits.iter().copied()),
            };
            self.shares.extend(picked.map(|logit| Share { output: 0, weight: weight.of(logit) }));
            picks.iter().for_each(|&expert| self.pickers[expert as usize].push(token));
        }
        self.routed = layer + 1;
        self.outputs = 0;
        Ok(())
    }

    /// Notes that the next outputs are this expert's.
    pub fn computed(&mut self, expert: usize) {
        let picks = &self.picks[self.routed - 1];
        for &token in &self.pickers[expert] {
            let row = token * self.top_k..(token + 1) * self.top_k;
            for (share, &pick) in self.shares[row.clone()].iter_mut().zip(&picks[row]) {
                if pick as usize == expert {
                    share.output = self.outputs;
                }
            }
            self.outputs += 1;
        }
    }

    /// Where the outputs of a rank's experts lie, in the order of the tokens and their picks.
    pub fn outputs_of(&self, shard: ExpertShard) -> impl Iterator<Item = usize> {
        let picks = self.shares.iter().zip(&self.picks[self.routed - 1]);
        picks.filter(move |&(_, &pick)| shard.owns(pick as usize)).map(|(share, _)| share.output)
    }

    /// Notes that the next outputs are another rank's, in that same order. Returns how many.
    pub fn computed_by(&mut self, shard: ExpertShard) -> usize {
        let first = self.outputs;
        for (share, &pick) in self.shares.iter_mut().zip(&self.picks[self.routed - 1]) {
            if shard.owns(pick as usize) {
                share.output = self.outputs;
                self.outputs += 1;
            }
        }
        self.outputs - first
    }

    pub fn view<'a>(&'a self, backend: &'a dyn Backend) -> impl Routing + 'a {
        Step { routes: self, backend, tokens: 0..self.tokens.len() }
    }

    /// Each of the step's tokens, as if it were a step of its own.
    pub fn token_views<'a>(
        &'a self,
        backend: &'a dyn Backend,
    ) -> impl Iterator<Item = impl Routing + 'a> {
        (0..self.tokens.len()).map(move |at| Step { routes: self, backend, tokens: at..at + 1 })
    }
}

/// Fills `picks` with the indices of the largest logits, best first; the lower index wins a tie.
fn pick_best(logits: &[f32], picks: &mut [u32]) {
    let top_k = picks.len();
    for (expert, &logit) in logits.iter().enumerate() {
        let mut rank = expert.min(top_k);
        while rank > 0 && logit > logits[picks[rank - 1] as usize] {
            if rank < top_k {
                picks[rank] = picks[rank - 1];
            }
            rank -= 1;
        }
        if rank < top_k {
            picks[rank] = expert as u32;
        }
    }
}

struct Softmax {
    largest: f32,
    total: f32,
}

impl Softmax {
    fn over(logits: impl Iterator<Item = f32> + Clone) -> Self {
        let largest = logits.clone().fold(f32::NEG_INFINITY, f32::max);
        Self { largest, total: logits.map(|logit| (logit - largest).exp()).sum() }
    }

    fn of(&self, logit: f32) -> f32 {
        (logit - self.largest).exp() / self.total
    }
}

struct Step<'a> {
    routes: &'a Routes,
    backend: &'a dyn Backend,
    /// Which of the step's tokens it shows.
    tokens: Range<usize>,
}

impl Step<'_> {
    /// Its tokens' rows of a layer that has been routed.
    fn rows<'a, T>(&self, layers: &'a [Vec<T>], layer: u32, width: usize) -> &'a [T] {
        let rows = self.tokens.start * width..self.tokens.end * width;
        layers[..self.routes.routed].get(layer as usize).map_or(&[], |layer| &layer[rows])
    }
}

impl Routing for Step<'_> {
    fn position(&self) -> u32 {
        (self.routes.position + self.tokens.start) as u32
    }

    fn layer(&self) -> Option<u32> {
        (self.routes.routed as u32).checked_sub(1)
    }

    fn tokens(&self) -> &[u32] {
        &self.routes.tokens[self.tokens.clone()]
    }

    fn picks(&self, layer: u32) -> &[u32] {
        self.rows(&self.routes.picks, layer, self.routes.top_k)
    }

    fn probabilities(&self, layer: u32, out: &mut Vec<f32>) {
        let experts = self.routes.experts;
        for row in self.rows(&self.routes.logits, layer, experts).chunks(experts) {
            let softmax = Softmax::over(row.iter().copied());
            out.extend(row.iter().map(|&logit| softmax.of(logit)));
        }
    }

    fn lookahead(&self, layer: u32, out: &mut Vec<f32>) {
        if self.layer().is_some_and(|now| now <= layer) && (layer as usize) < self.routes.layers() {
            self.backend.lookahead(self.tokens.end - 1, layer as usize, out);
        }
    }

    fn hidden(&self, out: &mut Vec<f32>) {
        if self.layer().is_some() {
            self.backend.hidden(self.tokens.end - 1, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::pick_best;

    #[test]
    fn picks_are_best_first_and_ties_go_to_the_lower_index() {
        let mut picks = [0; 3];
        pick_best(&[0.1, 2.0, -1.0, 0.5, 2.0, 0.5], &mut picks);
        assert_eq!(picks, [1, 4, 3]);
    }

    #[test]
    fn picks_stay_distinct_when_logits_are_not_numbers() {
        let mut picks = [0; 3];
        pick_best(&[f32::NAN; 5], &mut picks);
        assert_eq!(picks, [0, 1, 2]);
    }
}
