//! The parts of the decode loop that only a model on several ranks takes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use titan_cache::{ExpertShard, Phase};

use super::{Decoder, lap};
use crate::ranks::{Followers, Order, Report, ReportedFault};
use crate::{Backend, Link, Rows, Stats};

const LEADER: usize = 0;

impl Decoder {
    /// Makes this rank 0, once the others have loaded. They stop when it is dropped.
    pub fn lead(&mut self, link: Box<dyn Link>) -> Result<()> {
        self.check_link(&*link, true)?;
        self.followers = Some(Followers::new(link, self.budget.message_bytes));
        self.hear_followers()
    }

    /// Carries out rank 0's next order. Returns false if that is to stop.
    pub fn follow(&mut self, link: &mut dyn Link) -> Result<bool> {
        self.check_link(link, false)?;
        let faults = self.cache.faults()[self.reported_faults..].iter().map(ReportedFault::of);
        let report = Report { stats: self.stats(), slots: self.slots(), faults: faults.collect() };
        self.reported_faults = self.cache.faults().len();
        link.send_json(LEADER, &report)?;

        match link.receive_json(LEADER, &mut self.message)? {
            Order::BeginSequence => self.begin_sequence()?,
            Order::Step { tokens, position, phase } => {
                self.check_step(&tokens)?;
                self.routes.begin_step(&tokens, position);
                self.follow_layers(link, tokens.len(), phase)?;
            }
            Order::Stop => return Ok(false),
        }
        Ok(true)
    }

    /// The slots and totals of each rank alone, this one first.
    pub fn ranks(&self) -> impl Iterator<Item = (usize, Stats)> {
        let reports = self.followers.iter().flat_map(|followers| &followers.reports);
        [(self.slots(), self.own_stats())].into_iter().chain(reports.map(|it| (it.slots, it.stats)))
    }

    fn check_link(&self, link: &dyn Link, leads: bool) -> Result<()> {
        let ExpertShard { rank, ranks } = link.shard();
        ensure!(
            link.shard() == self.shard && leads == (rank == LEADER),
            "this decoder was not made to be rank {rank} of {ranks}"
        );
        Ok(())
    }

    fn follow_layers(&mut self, link: &mut dyn Link, tokens: usize, phase: Phase) -> Result<()> {
        let clock = &mut Instant::now();
        let expected = tokens * self.settings.model.hidden_size as usize * size_of::<f32>();
        self.predict(phase, clock)?;
        for layer in 0..self.routes.layers() {
            link.receive(LEADER, &mut self.message)?;
            ensure!(self.message.len() == expected, "rank 0 broke off its step");
            rows(&mut *self.backend)?.set_residuals(&self.message);
            self.times.network += lap(clock);

            self.route(layer, phase, clock)?;
            self.compute_experts(clock)?;

            let rows = rows(&mut *self.backend)?;
            self.message.clear();
            for output in self.routes.outputs_of(self.shard) {
                self.message.extend_from_slice(rows.output(output));
            }
            if !self.message.is_empty() {
                link.send(LEADER, &self.message)?;
            }
        }
        self.times.network += lap(clock);
        Ok(())
    }

    pub(super) fn order_followers(&mut self, order: impl FnOnce() -> Order) -> Result<()> {
        let Some(followers) = &mut self.followers else { return Ok(()) };
        let started = Instant::now();
        followers.order(&order())?;
        self.times.network += started.elapsed();
        Ok(())
    }

    pub(super) fn hear_followers(&mut self) -> Result<()> {
        let Some(followers) = &mut self.followers else { return Ok(()) };
        let started = Instant::now();
        followers.hear_reports(self.cache.faults())?;
        self.times.network += started.elapsed();
        Ok(())
    }

    pub(super) fn send_residuals(&mut self, tokens: usize, clock: &mut Instant) -> Result<()> {
        let Some(followers) = &mut self.followers else { return Ok(()) };
        self.times.attention += lap(clock);
        followers.send_residuals(rows(&mut *self.backend)?, tokens)?;
        self.times.network += lap(clock);
        Ok(())
    }

    pub(super) fn gather_outputs(&mut self, clock: &mut Instant) -> Result<()> {
        let Some(followers) = &mut self.followers else { return Ok(()) };
        followers.gather_outputs(rows(&mut *self.backend)?, &mut self.routes)?;
        self.times.network += lap(clock);
        Ok(())
    }
}

pub(super) fn rows(backend: &mut dyn Backend) -> Result<&mut dyn Rows> {
    backend.rows().context("this engine cannot share a model among ranks; use --engine cpu")
}
