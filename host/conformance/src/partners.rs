//! What stands in for the predictor when a policy is under test.

use anyhow::Result;
use titan_hooks::{Guess, ModelShape, Predictor, Residency, Routing};

/// Guesses that the next layer picks what this one did, which is sometimes so.
#[derive(Default)]
pub struct RepeatPicks {
    layers: u32,
}

impl Predictor for RepeatPicks {
    fn name(&self) -> &str {
        "stand-in"
    }

    fn init(&mut self, model: ModelShape, _: u32) -> Result<()> {
        self.layers = model.layers;
        Ok(())
    }

    fn begin_sequence(&mut self) -> Result<()> {
        Ok(())
    }

    fn predict(
        &mut self,
        routing: &dyn Routing,
        _: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        let (layer, picks) = match routing.layer() {
            Some(layer) => ((layer + 1) % self.layers, routing.picks(layer)),
            None => (self.layers - 1, &[0][..]),
        };
        guesses.extend(picks.iter().map(|&expert| Guess { layer, expert, score: 0.9 }));
        Ok(())
    }
}
