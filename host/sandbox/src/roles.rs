//! Implements the traits of `titan_hooks` by calling a guest's exports.

use anyhow::Result;
use titan_hooks::{
    Arrival, CacheShape, CacheView, Chunker, Decision, Event, Guess, ModelShape, Policy, Position,
    PositionView, Predictor, Residency, Role, Routing, StageShape,
};

use crate::bulk::Bulk;
use crate::exports::{ChunkerFuncs, PolicyFuncs, PredictorFuncs};
use crate::views::Views;
use crate::{Instance, wire};

impl Instance {
    pub fn policy(&self) -> Result<Box<dyn Policy>> {
        let funcs = self.take_role(Role::Policy, self.exports.policy)?;
        Ok(Box::new(WasmPolicy::new(self.clone(), funcs)))
    }

    pub fn predictor(&self) -> Result<Box<dyn Predictor>> {
        let funcs = self.take_role(Role::Predictor, self.exports.predictor)?;
        Ok(Box::new(WasmPredictor::new(self.clone(), funcs)))
    }

    pub fn chunker(&self) -> Result<Box<dyn Chunker>> {
        let funcs = self.take_role(Role::Chunker, self.exports.chunker)?;
        Ok(Box::new(WasmChunker::new(self.clone(), funcs)))
    }
}

/// Converts `items` into a buffer that is kept between calls.
fn convert<'a, T: Copy, U>(items: &[T], buffer: &'a mut Vec<U>, into: impl Fn(T) -> U) -> &'a [U] {
    buffer.clear();
    buffer.extend(items.iter().copied().map(into));
    buffer
}

struct WasmPolicy {
    instance: Instance,
    funcs: PolicyFuncs,
    events: Vec<Bulk<wire::Event>>,
    arrivals: Vec<Bulk<wire::Arrival>>,
}

impl WasmPolicy {
    fn new(instance: Instance, funcs: PolicyFuncs) -> Self {
        Self { instance, funcs, events: Vec::new(), arrivals: Vec::new() }
    }
}

impl Policy for WasmPolicy {
    fn name(&self) -> &str {
        &self.instance.plugin.label
    }

    fn init(&mut self, CacheShape { pools, capacity, model }: CacheShape) -> Result<()> {
        let shape = wire::CacheShape { pools, capacity };
        self.instance.init(Role::Policy, model, |store| self.funcs.init.call(store, (shape,)))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.instance.call(0, &Views::NONE, |store| self.funcs.begin_sequence.call(store, ()))
    }

    fn step(
        &mut self,
        pool: u32,
        events: &[Event],
        arrivals: &[Arrival],
        cache: &dyn CacheView,
        routing: &dyn Routing,
        victims: &mut Vec<u64>,
    ) -> Result<()> {
        let views = Views { routing, residency: Some(cache), cache: Some(cache), ..Views::NONE };
        let items = events.len() + arrivals.len();
        let events = convert(events, &mut self.events, |event| Bulk(event.into()));
        let arrivals = convert(arrivals, &mut self.arrivals, |arrival| Bulk(arrival.into()));
        let args = (pool, events, arrivals);
        let (answer,) =
            self.instance.call(items, &views, |store| self.funcs.step.call(store, args))?;
        victims.extend(answer);
        Ok(())
    }
}

struct WasmPredictor {
    instance: Instance,
    funcs: PredictorFuncs,
}

impl WasmPredictor {
    fn new(instance: Instance, funcs: PredictorFuncs) -> Self {
        Self { instance, funcs }
    }
}

impl Predictor for WasmPredictor {
    fn name(&self) -> &str {
        &self.instance.plugin.label
    }

    fn init(&mut self, model: ModelShape, guesses_per_layer: u32) -> Result<()> {
        let args = (model.into(), guesses_per_layer);
        self.instance.init(Role::Predictor, Some(model), |store| self.funcs.init.call(store, args))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.instance.call(0, &Views::NONE, |store| self.funcs.begin_sequence.call(store, ()))
    }

    fn predict(
        &mut self,
        routing: &dyn Routing,
        cache: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        let views = Views { routing, residency: Some(cache), ..Views::NONE };
        let (answer,) = self.instance.call(0, &views, |store| match routing.layer() {
            None => self.funcs.on_token.call(store, ()),
            Some(layer) => self.funcs.on_routing.call(store, (layer, routing.picks(layer))),
        })?;
        guesses.extend(answer.into_iter().map(Guess::from));
        Ok(())
    }
}

struct WasmChunker {
    instance: Instance,
    funcs: ChunkerFuncs,
    positions: Vec<wire::Position>,
}

impl WasmChunker {
    fn new(instance: Instance, funcs: ChunkerFuncs) -> Self {
        Self { instance, funcs, positions: Vec::new() }
    }
}

impl Chunker for WasmChunker {
    fn name(&self) -> &str {
        &self.instance.plugin.label
    }

    fn init(&mut self, shape: StageShape) -> Result<()> {
        self.instance
            .init(Role::Chunker, None, |store| self.funcs.init.call(store, (shape.into(),)))
    }

    fn begin_sequence(&mut self, sequence: u32) -> Result<()> {
        let begin = &self.funcs.begin_sequence;
        self.instance.call(0, &Views::NONE, |store| begin.call(store, (sequence,)))
    }

    fn decide(
        &mut self,
        sequence: u32,
        bytes: &[u8],
        positions: &[Position],
        view: &dyn PositionView,
        decisions: &mut Vec<Decision>,
    ) -> Result<()> {
        let views = Views { positions: Some(view), ..Views::NONE };
        let items = bytes.len() + positions.len();
        let args = (sequence, bytes, convert(positions, &mut self.positions, Into::into));
        let (answer,) =
            self.instance.call(items, &views, |store| self.funcs.decide.call(store, args))?;
        decisions.extend(answer.into_iter().map(Decision::from));
        Ok(())
    }
}
