//! A step's way through the experts: routing, reading and computing, one layer at a time.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use arrayvec::ArrayVec;
use titan_cache::{ExpertCache, ExpertShard, Phase};
use titan_offload::ExpertReader;
use titan_ops::{Backend, ExpertJob, Input, MAX_JOBS, Tensor};

use super::Experts;
use super::signals::{Lookahead, Probe, StepView};
use crate::long_step::StepProgress;
use crate::ranks::Order;

impl Experts {
    /// Takes each of the step's tokens with its position.
    pub fn begin_step(
        &mut self,
        ops: &mut dyn Backend,
        tokens: impl Iterator<Item = (u32, usize)>,
        phase: Phase,
    ) -> Result<()> {
        ensure!(
            self.shard == ExpertShard::WHOLE || self.shard.rank > 0 || self.followers.is_some(),
            "this runtime has only some of the experts, and leads no other ranks"
        );
        (self.phase, self.layers_left) = (phase, self.routes.layers());
        self.routes.begin_step(tokens);
        self.on_device = self.device_can_route(ops);
        self.order_followers(|routes| Order::Step {
            tokens: routes.tokens.clone(),
            position: routes.positions[0],
            phase,
        })?;
        self.clock = Instant::now();
        if phase == Phase::Decode && !self.on_device {
            self.cache.predict(&StepView::new(&self.routes, None), &mut self.reader)?;
            self.lap(|times| &mut times.prefetch);
        }
        Ok(())
    }

    /// `has_waited` is whether the host has read the step's logits.
    pub fn end_step(&mut self, has_waited: bool) -> Result<()> {
        if self.layers_left > 0 {
            return Ok(());
        }
        if has_waited {
            self.reader.release();
        }
        self.lap(|times| &mut times.logits);
        self.hear_followers()
    }

    pub fn progress(&self) -> StepProgress {
        let tokens = self.routes.tokens.len() * self.routes.routed / self.routes.layers();
        StepProgress { request: self.requests[0], tokens }
    }

    /// Ends a step between two layers. To the plugins, a new text begins.
    pub fn break_off(&mut self) -> Result<()> {
        self.layers_left = 0;
        self.begin_sequence()
    }

    /// Lets a predictor guess from the residual `x` that enters the next layer with experts.
    pub fn before_layer(&mut self, ops: &mut dyn Backend, x: &Tensor) -> Result<()> {
        if self.phase != Phase::Decode || !self.cache.predicts_early() {
            return Ok(());
        }
        // What is known of one residual says nothing of another.
        let (layers, lookahead) = (&self.manifest.expert_layers, &mut Lookahead::default());
        let view = StepView::before_layer(&self.routes, Probe { ops, layers, x, lookahead });
        self.cache.predict_early(&view, &mut self.reader)?;
        lookahead.end_layer()?;
        self.lap(|times| &mut times.prefetch);
        Ok(())
    }

    /// Picks the layer's experts, and starts reading them and then the guesses.
    pub fn route(
        &mut self,
        ops: &mut dyn Backend,
        layer: usize,
        x: &Tensor,
        input: &Tensor,
    ) -> Result<()> {
        self.send_residuals(ops, x)?;
        let layers = &self.manifest.expert_layers[layer..];
        let logits = match layers[0].router_norm {
            Some(norm) => ops.linear(x, Input::Normed(norm), layers[0].router, None)?,
            None => ops.linear(input, Input::Plain, layers[0].router, None)?,
        };
        if self.on_device {
            self.routed = Some((layer, logits));
            self.lap(|times| &mut times.attention);
            return Ok(());
        }
        self.lookahead.begin_layer(ops, layers, x, &logits)?;
        self.reader.release();
        self.routes.route(layer, ops.read(&logits)?);
        self.routed = Some((layer, logits));
        self.show_observer(ops, x)?;
        self.lap(|times| &mut times.attention);

        let phase = self.phase;
        self.reroute(ops, layer, x)?;
        self.routes.group_by_expert();
        self.ask_cache(ops, x, |cache, view, reader| cache.route(layer, phase, view, reader))?;
        self.lap(|times| &mut times.cache);
        if phase == Phase::Decode {
            self.ask_cache(ops, x, |cache, view, reader| cache.predict(view, reader))?;
            self.lap(|times| &mut times.prefetch);
        }
        Ok(())
    }

    /// Runs the experts that were just picked. A device that routes does so in [`Self::combine`].
    pub fn run(&mut self, ops: &mut dyn Backend, x: &Tensor, input: &Tensor) -> Result<()> {
        let &(layer, _) = self.routed.as_ref().context("no layer is routed")?;
        if !self.on_device {
            self.compute(ops, layer, x, input)?;
            self.gather_outputs(ops)?;
        }
        Ok(())
    }

    /// Adds `scale` times their weighted outputs to `x`.
    pub fn combine(
        &mut self,
        ops: &mut dyn Backend,
        x: Tensor,
        input: &Tensor,
        scale: f32,
    ) -> Result<Tensor> {
        let (layer, logits) = self.routed.take().context("no layer is routed")?;
        let x = if self.on_device {
            self.device_work.layers += 1;
            if self.phase == Phase::Decode {
                self.device_work.hits += u64::from(self.shape.top_k);
            }
            let device = ops.device_mut().context("the back end has no device")?;
            device.run_resident(layer, x, input, &logits, scale)?
        } else {
            ops.combine(x, self.routes.routed(&logits), scale)?
        };
        self.layers_left -= 1;
        self.lap(|times| &mut times.experts);
        Ok(x)
    }

    /// Computes this rank's picked experts, in as many batches as the slots make necessary.
    pub(super) fn compute(
        &mut self,
        ops: &mut dyn Backend,
        layer: usize,
        x: &Tensor,
        input: &Tensor,
    ) -> Result<()> {
        ops.begin_experts(layer, input)?;
        self.lap(|times| &mut times.experts);
        while !self.cache.batch().is_empty() {
            self.compute_batch(ops)?;
            self.ask_cache(ops, x, |cache, view, reader| cache.finish_batch(view, reader))?;
            self.lap(|times| &mut times.cache);
            if self.reader.is_held_up() {
                self.settle(ops)?;
                self.lap(|times| &mut times.experts);
            }
        }
        self.lookahead.end_layer()
    }

    /// Computes the experts that are in memory while the rest arrive.
    fn compute_batch(&mut self, ops: &mut dyn Backend) -> Result<()> {
        self.unfinished.extend_from_slice(self.cache.batch());
        while !self.unfinished.is_empty() {
            if !self.reader.has_any(&self.unfinished) {
                ops.rest();
            }
            self.reader.wait_for_any(&self.unfinished)?;
            self.lap(|times| &mut times.stall);

            let mut jobs = ArrayVec::<ExpertJob, MAX_JOBS>::new();
            let mut done = ArrayVec::<_, MAX_JOBS>::new();
            let mut room = self.max_step;
            self.unfinished.retain(|&lease| {
                let rows = &self.routes.pickers[lease.expert];
                if jobs.is_full() || rows.len() > room {
                    return true;
                }
                let Some(expert) = self.reader.expert(lease.slot) else { return true };
                jobs.push(ExpertJob { expert, slot: lease.slot, rows });
                done.push(lease);
                room -= rows.len();
                false
            });
            ops.run_experts(&jobs)?;
            drop(jobs);
            for lease in done {
                self.routes.computed(lease.expert);
                if ops.device().is_some() {
                    self.reader.hold(lease.slot);
                }
            }
            self.lap(|times| &mut times.experts);
        }
        Ok(())
    }

    /// Calls the cache, whose plugins may pull signals of the residual `x`.
    fn ask_cache<T>(
        &mut self,
        ops: &mut dyn Backend,
        x: &Tensor,
        ask: impl FnOnce(&mut ExpertCache, &StepView<'_>, &mut ExpertReader) -> T,
    ) -> T {
        let (layers, lookahead) = (&self.manifest.expert_layers, &mut self.lookahead);
        let view = StepView::new(&self.routes, Some(Probe { ops, layers, x, lookahead }));
        ask(&mut self.cache, &view, &mut self.reader)
    }

    /// Asks the rerouter about each token in turn, if it wants any of them.
    fn reroute(&mut self, ops: &mut dyn Backend, layer: usize, x: &Tensor) -> Result<()> {
        let is_wanted = |&of_prompt: &bool| self.cache.reroutes(of_prompt);
        if self.rerouter_is_suspended || !self.of_prompts.iter().any(is_wanted) {
            return Ok(());
        }
        for (row, &of_prompt) in self.of_prompts.iter().enumerate() {
            let (layers, lookahead) = (&self.manifest.expert_layers, &mut self.lookahead);
            let mut token = StepView::new(&self.routes, Some(Probe { ops, layers, x, lookahead }));
            token.rows = row..row + 1;
            if let Some(route) = self.cache.reroute(layer, &token, of_prompt)? {
                self.routes.reroute(row, route);
            }
        }
        Ok(())
    }

    fn show_observer(&mut self, ops: &mut dyn Backend, x: &Tensor) -> Result<()> {
        let Some(observer) = &mut self.observer else { return Ok(()) };
        let (layers, lookahead) = (&self.manifest.expert_layers, &mut self.lookahead);
        let mut view = StepView::new(&self.routes, Some(Probe { ops, layers, x, lookahead }));
        view.rows.clone().try_for_each(|row| {
            view.rows = row..row + 1;
            observer(self.requests.get(row).copied().unwrap_or(0), &view)
        })
    }

    /// Whether every expert is resident, and nothing on the host wants to see or change the routing.
    fn device_can_route(&mut self, ops: &mut dyn Backend) -> bool {
        let Some(device) = ops.device_mut() else { return false };
        if self.has_predictor || self.observer.is_some() || self.cache.reroutes(false) {
            return false;
        }
        if self.mapped.is_none() {
            self.mapped = self.reader.slots_of_all().map(|slots| device.map_experts(&slots));
        }
        self.mapped == Some(true)
    }
}
