//! Implements the traits of `titan_hooks` by calling a guest's exports.

use anyhow::Result;
use titan_hooks::{
    Arrival, CacheShape, CacheView, Chunker, Decision, Event, Guess, ModelShape, Policy, Position,
    PositionView, Predictor, Proposal, Rerouter, Residency, Role, Route, Routing, StageShape,
};

use crate::bulk::Bulk;
use crate::exports::{ChunkerFuncs, PolicyFuncs, PredictorFuncs, RerouterFuncs};
use crate::instance::ComponentInstance;
use crate::views::Views;
use crate::{reroutes_prompts, wire};

pub fn policy(instance: &ComponentInstance) -> Result<Box<dyn Policy>> {
    let funcs = instance.take_role(Role::Policy, instance.exports.policy)?;
    Ok(Box::new(WasmPolicy::new(instance.clone(), funcs)))
}

pub fn predictor(instance: &ComponentInstance) -> Result<Box<dyn Predictor>> {
    let funcs = instance.take_role(Role::Predictor, instance.exports.predictor)?;
    Ok(Box::new(WasmPredictor::new(instance.clone(), funcs)))
}

pub fn rerouter(instance: &ComponentInstance) -> Result<Box<dyn Rerouter>> {
    let funcs = instance.take_role(Role::Rerouter, instance.exports.rerouter)?;
    let reroutes_prompts = reroutes_prompts(&instance.plugin.about.parameters);
    Ok(Box::new(WasmRerouter { instance: instance.clone(), funcs, reroutes_prompts }))
}

pub fn chunker(instance: &ComponentInstance) -> Result<Box<dyn Chunker>> {
    let funcs = instance.take_role(Role::Chunker, instance.exports.chunker)?;
    Ok(Box::new(WasmChunker::new(instance.clone(), funcs)))
}

/// Converts `items` into a buffer that is kept between calls.
fn convert<'a, T: Copy, U>(items: &[T], buffer: &'a mut Vec<U>, into: impl Fn(T) -> U) -> &'a [U] {
    buffer.clear();
    buffer.extend(items.iter().copied().map(into));
    buffer
}

struct WasmPolicy {
    instance: ComponentInstance,
    funcs: PolicyFuncs,
    events: Vec<Bulk<wire::Event>>,
    arrivals: Vec<Bulk<wire::Arrival>>,
}

impl WasmPolicy {
    fn new(instance: ComponentInstance, funcs: PolicyFuncs) -> Self {
        Self { instance, funcs, events: Vec::new(), arrivals: Vec::new() }
    }
}

impl Policy for WasmPolicy {
    fn name(&self) -> &str {
        &self.instance.plugin.about.label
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
    instance: ComponentInstance,
    funcs: PredictorFuncs,
}

impl WasmPredictor {
    fn new(instance: ComponentInstance, funcs: PredictorFuncs) -> Self {
        Self { instance, funcs }
    }
}

impl Predictor for WasmPredictor {
    fn name(&self) -> &str {
        &self.instance.plugin.about.label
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

    fn observe_prompt(&mut self, routing: &dyn Routing, cache: &dyn Residency) -> Result<()> {
        let Some((on_prompt, layer)) = self.instance.exports.on_prompt.zip(routing.layer()) else {
            return Ok(());
        };
        let views = Views { routing, residency: Some(cache), ..Views::NONE };
        let picks = routing.picks(layer);
        self.instance.call(picks.len(), &views, |store| on_prompt.call(store, (layer, picks)))
    }

    fn predicts_early(&self) -> bool {
        self.instance.exports.before_layer.is_some()
    }

    fn predict_early(
        &mut self,
        routing: &dyn Routing,
        cache: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        let Some(before_layer) = self.instance.exports.before_layer else { return Ok(()) };
        let views = Views { routing, residency: Some(cache), ..Views::NONE };
        let layer = routing.layer().map_or(0, |routed| routed + 1);
        let (answer,) =
            self.instance.call(0, &views, |store| before_layer.call(store, (layer,)))?;
        guesses.extend(answer.into_iter().map(Guess::from));
        Ok(())
    }
}

struct WasmRerouter {
    instance: ComponentInstance,
    funcs: RerouterFuncs,
    reroutes_prompts: bool,
}

impl Rerouter for WasmRerouter {
    fn name(&self) -> &str {
        &self.instance.plugin.about.label
    }

    fn reroutes_prompts(&self) -> bool {
        self.reroutes_prompts
    }

    fn init(&mut self, model: ModelShape) -> Result<()> {
        let args = (model.into(),);
        self.instance.init(Role::Rerouter, Some(model), |store| self.funcs.init.call(store, args))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.instance.call(0, &Views::NONE, |store| self.funcs.begin_sequence.call(store, ()))
    }

    fn reroute(
        &mut self,
        proposal: &Proposal<'_>,
        token: &dyn Routing,
        cache: &dyn Residency,
    ) -> Result<Route> {
        let views = Views { routing: token, residency: Some(cache), ..Views::NONE };
        let args = (wire::Proposal::from(*proposal),);
        let (route,) =
            self.instance.call(0, &views, |store| self.funcs.reroute.call(store, args))?;
        Ok(route.into())
    }
}

struct WasmChunker {
    instance: ComponentInstance,
    funcs: ChunkerFuncs,
    positions: Vec<wire::Position>,
}

impl WasmChunker {
    fn new(instance: ComponentInstance, funcs: ChunkerFuncs) -> Self {
        Self { instance, funcs, positions: Vec::new() }
    }
}

impl Chunker for WasmChunker {
    fn name(&self) -> &str {
        &self.instance.plugin.about.label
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
