//! Implements the traits of `titan_hooks` by calling a Python object. The engine checks the answers.

use anyhow::Result;
use titan_hooks::{
    Arrival, CacheShape, CacheView, Chunker, Decision, Event, Guess, ModelShape, Policy, Position,
    PositionView, Predictor, Proposal, Rerouter, Residency, Route, Routing, StageShape,
};
use titan_sandbox::native::Views;

use crate::object::Object;

const REFUSED: &str = "refused to start";

/// What a method without an answer gives.
type Nothing = Option<bool>;

fn plain(model: ModelShape) -> (u32, u32, u32, u32, u32) {
    (model.layers, model.experts, model.top_k, model.hidden_size, model.vocabulary)
}

fn seeing<'a>(routing: &'a dyn Routing, cache: &'a dyn Residency) -> Views<'a> {
    Views { routing, residency: Some(cache), ..Views::NONE }
}

fn append(guesses: &mut Vec<Guess>, answer: Vec<(u32, u32, f32)>) {
    guesses.extend(answer.into_iter().map(|(layer, expert, score)| Guess { layer, expert, score }));
}

impl Object {
    fn begin(&self, role: &str, sequence: Option<u32>) -> Result<()> {
        self.call::<_, Nothing>("begin_sequence", Views::NONE, (role, sequence)).map(drop)
    }
}

impl Policy for Object {
    fn name(&self) -> &str {
        self.label()
    }

    fn init(&mut self, CacheShape { pools, capacity, model }: CacheShape) -> Result<()> {
        self.ask("init_policy", REFUSED, ((pools, capacity), model.map(plain)))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.begin("policy", None)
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
        let events: Vec<_> = events.iter().map(|it| (it.kind as u32, it.entry, it.key)).collect();
        let arrivals: Vec<_> = arrivals.iter().map(|it| (it.key, it.guess)).collect();
        let views = Views { cache: Some(cache), ..seeing(routing, cache) };
        victims.extend(self.call::<_, Vec<u64>>("step", views, (pool, events, arrivals))?);
        Ok(())
    }
}

impl Predictor for Object {
    fn name(&self) -> &str {
        self.label()
    }

    fn init(&mut self, model: ModelShape, guesses_per_layer: u32) -> Result<()> {
        self.ask("init_predictor", REFUSED, (plain(model), guesses_per_layer))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.begin("predictor", None)
    }

    fn predict(
        &mut self,
        routing: &dyn Routing,
        cache: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        let views = seeing(routing, cache);
        let answer = match routing.layer() {
            None => self.call("on_token", views, ()),
            Some(layer) => self.call("on_routing", views, (layer, routing.picks(layer))),
        };
        answer.map(|answer| append(guesses, answer))
    }

    fn observe_prompt(&mut self, routing: &dyn Routing, cache: &dyn Residency) -> Result<()> {
        let Some(layer) = routing.layer().filter(|_| self.has("prompt-observer")) else {
            return Ok(());
        };
        let arguments = (layer, routing.picks(layer));
        self.call::<_, Nothing>("on_prompt", seeing(routing, cache), arguments).map(drop)
    }

    fn predicts_early(&self) -> bool {
        self.has("early-predictor")
    }

    fn predict_early(
        &mut self,
        routing: &dyn Routing,
        cache: &dyn Residency,
        guesses: &mut Vec<Guess>,
    ) -> Result<()> {
        let layer = routing.layer().map_or(0, |routed| routed + 1);
        self.call("before_layer", seeing(routing, cache), (layer,)).map(|it| append(guesses, it))
    }
}

impl Rerouter for Object {
    fn name(&self) -> &str {
        self.label()
    }

    fn reroutes_prompts(&self) -> bool {
        self.may_reroute_prompts()
    }

    fn init(&mut self, model: ModelShape) -> Result<()> {
        self.ask("init_rerouter", REFUSED, (plain(model),))
    }

    fn begin_sequence(&mut self) -> Result<()> {
        self.begin("rerouter", None)
    }

    fn reroute(
        &mut self,
        proposal: &Proposal<'_>,
        token: &dyn Routing,
        cache: &dyn Residency,
    ) -> Result<Route> {
        let &Proposal { layer, scores, picks, weights, resident, free_slots } = proposal;
        let proposal = (layer, scores, picks, weights, resident, free_slots);
        let (experts, weights) = self.call("reroute", seeing(token, cache), (proposal,))?;
        Ok(Route { experts, weights })
    }
}

impl Chunker for Object {
    fn name(&self) -> &str {
        self.label()
    }

    fn init(&mut self, StageShape { stage, stages, hidden_size }: StageShape) -> Result<()> {
        self.ask("init_chunker", REFUSED, ((stage, stages, hidden_size),))
    }

    fn begin_sequence(&mut self, sequence: u32) -> Result<()> {
        self.begin("chunker", Some(sequence))
    }

    fn decide(
        &mut self,
        sequence: u32,
        bytes: &[u8],
        positions: &[Position],
        view: &dyn PositionView,
        decisions: &mut Vec<Decision>,
    ) -> Result<()> {
        let positions: Vec<_> =
            positions.iter().map(|it| (it.offset, it.probability, it.proposed)).collect();
        let views = Views { positions: Some(view), ..Views::NONE };
        let answer: Vec<(bool, f32)> = self.call("decide", views, (sequence, bytes, positions))?;
        decisions.extend(
            answer.into_iter().map(|(starts_chunk, weight)| Decision { starts_chunk, weight }),
        );
        Ok(())
    }
}
