//! Evicts the expert with the lowest forecast of use. Ties go to the entry that was released first.

mod forecast;
mod layer;
mod recall;

use titan_learning::tables;
use titan_plugin::{
    Arrival, CacheShape, Event, EventKind, ModelShape, Parameter, Policy, Result, Signal, State,
    Training,
};
use titan_plugin::{dataset, export, manifest, routing};

use forecast::Forecast;
use layer::Layer;
use recall::Recall;

/// The share of its prior that each token gives back to a regression, so that it keeps adapting.
const DRIFT: f32 = 2e-4;
/// The last tokens of a step that the regression learns from. All of a prompt would slow prefill.
const STUDIED_TOKENS: usize = 64;
/// A forecast can be negative, which must not make a long wait count in an expert's favour.
const LEAST_USE: f32 = 1e-3;

const RECALL: Parameter<bool> =
    Parameter::new("recall", true, "Also forecast from what followed the same tokens before");

export!(
    manifest!().parameter(RECALL).needs(Signal::Experts).needs(Signal::Probabilities),
    Learned as Policy + State + Training
);

struct Learned {
    model: ModelShape,
    one_pool: bool,
    /// Every expert has a slot, and none has been taken away: there is nothing to decide.
    is_idle: bool,
    layers: Vec<Layer>,
    /// One for each layer, or none.
    recalls: Vec<Recall>,
    /// The position and layer observed last, as a layer may take several steps.
    observed: Option<(u32, u32)>,
}

impl Policy for Learned {
    fn new(shape: CacheShape) -> Result<Self> {
        let model = routing::model().ok_or("it works only on a cache of experts")?;
        let layers = (0..model.layers).map(|_| Layer::new(model)).collect();
        let is_idle = shape.pools * shape.capacity >= model.layers * model.experts;
        let recalls = if RECALL.get() && Signal::Tokens.is_provided() { model.layers } else { 0 };
        let recalls = (0..recalls).map(|_| Recall::new(model)).collect();
        Ok(Self { model, one_pool: shape.pools == 1, is_idle, layers, recalls, observed: None })
    }

    fn begin_sequence(&mut self) {
        self.observed = None;
        self.forecasts().for_each(Forecast::begin_sequence);
        self.recalls.iter_mut().for_each(Recall::begin_sequence);
    }

    fn step(&mut self, pool: u32, events: &[Event], arrivals: &[Arrival]) -> Vec<u64> {
        self.is_idle &= arrivals.is_empty();
        let routed = if self.is_idle { None } else { routing::layer() };
        if let Some(layer) = routed {
            self.observe(layer);
        }
        events.iter().for_each(|&event| self.on_event(event));

        let next_layer = routed.map_or(0, |layer| layer as usize + 1);
        let evict = |_| {
            let layer = if self.one_pool { self.poorest_layer(next_layer)? } else { pool as usize };
            self.layers[layer].evict()
        };
        arrivals.iter().map_while(evict).collect()
    }
}

impl Learned {
    fn forecasts(&mut self) -> impl Iterator<Item = &mut Forecast> {
        self.layers.iter_mut().map(Layer::forecast_mut)
    }

    fn observe(&mut self, layer: u32) {
        let now = Some((routing::position(), layer));
        if std::mem::replace(&mut self.observed, now) != now {
            let (picks, probabilities) = (routing::picks(layer), routing::probabilities(layer));
            let (top_k, experts) = (self.model.top_k as usize, self.model.experts as usize);
            let skimmed = (picks.len() / top_k).saturating_sub(STUDIED_TOKENS);
            let (earlier, studied) = picks.split_at(skimmed * top_k);
            let probabilities = probabilities.get(skimmed * experts..).unwrap_or_default();
            let forecast = self.layers[layer as usize].forecast_mut();
            forecast.skim(earlier, top_k);
            forecast.observe(studied, probabilities, top_k, DRIFT);
            if let Some(recall) = self.recalls.get_mut(layer as usize) {
                recall.observe(&routing::tokens(), &picks);
                recall.correct(&mut forecast.uses);
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let key = event.key.expect("an expert has a key") as u32;
        let layer = &mut self.layers[(key / self.model.experts) as usize];
        match event.kind {
            EventKind::Release => layer.release(event.entry, key % self.model.experts),
            EventKind::Pin | EventKind::Remove => layer.withdraw(event.entry),
            EventKind::Insert | EventKind::Prefetch | EventKind::Hit => {}
        }
    }

    /// The layer whose least wanted entry earns the fewest hits for the time that it would hold
    /// its slot: its forecast divided by the wait until that layer runs. Ties go to the longest wait.
    fn poorest_layer(&mut self, next_layer: usize) -> Option<usize> {
        let mut poorest = None;
        for (wait, index) in (1..).zip((next_layer..self.layers.len()).chain(0..next_layer)) {
            let Some(uses) = self.layers[index].least_use() else { continue };
            let worth = uses.max(LEAST_USE) / wait as f32;
            if poorest.is_none_or(|(_, least)| worth <= least) {
                poorest = Some((index, worth));
            }
        }
        poorest.map(|(index, _)| index)
    }

    fn title(&self) -> String {
        let ModelShape { layers, experts, top_k, .. } = self.model;
        format!("learned 1, {layers} layers picking {top_k} of {experts} experts")
    }
}

impl Training for Learned {
    fn fit(&mut self) -> Result<String> {
        let (model, top_k, mut rows) = (self.model, self.model.top_k as usize, 0);
        for (layer, forecast) in (0..).zip(self.forecasts()) {
            *forecast = Forecast::new(model);
            for sequence in 0..dataset::sequences() {
                let picks = dataset::picks(sequence, layer);
                forecast.begin_sequence();
                forecast.observe(&picks, &dataset::probabilities(sequence, layer), top_k, 0.0);
                rows += picks.len() / top_k;
            }
            forecast.settle();
        }
        match rows / self.layers.len() {
            0 => Err("there are no tokens to learn from".into()),
            tokens => Ok(format!("fitted each layer's regression on {tokens} tokens")),
        }
    }
}

impl State for Learned {
    fn save(&self) -> Vec<u8> {
        let forecasts = self.layers.iter().map(Layer::forecast);
        tables::save(&self.title(), forecasts.flat_map(Forecast::tables))
    }

    fn load(&mut self, saved: &[u8]) -> Result<()> {
        tables::load(&self.title(), saved, self.forecasts().flat_map(Forecast::tables_mut))?;
        self.forecasts().for_each(Forecast::settle);
        Ok(())
    }
}
