//! A step's spans as the kernels take them, each with the address of its sequence's state.

use anyhow::{Result, ensure};
use titan_ops::{PerToken, Plan, Span, State};

use crate::driver::Checked;
use crate::recurrent_state::RecurrentState;

/// As in `kernels/common.cuh`. A step with more takes more launches.
pub const MAX_SPANS: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SpanArguments {
    pub state: u64,
    start: i32,
    len: i32,
    position: i32,
    capacity: i32,
}

/// Those of one launch.
pub type Spans = [SpanArguments; MAX_SPANS];

impl SpanArguments {
    /// `capacity` is that of a KV cache, in positions.
    pub fn new(span: &Span, state: u64, capacity: usize) -> Self {
        let [start, len, position, capacity] =
            [span.start, span.len, span.position, capacity].map(|size| size as i32);
        Self { state, start, len, position, capacity }
    }
}

/// The plan's spans, whose states must each hold `len` floats.
pub fn recurrent(
    gpu: &Checked,
    states: &[State],
    len: usize,
    plan: &Plan,
) -> Result<PerToken<SpanArguments>> {
    ensure!(states.len() == plan.spans.len(), "a span has no state");
    let arguments = |(span, state): (&Span, &State)| {
        Ok(SpanArguments::new(span, gpu.floats(state.get::<RecurrentState>().floats(), len)?, 0))
    };
    plan.spans.iter().zip(states).map(arguments).collect()
}

pub fn pack(spans: &[SpanArguments]) -> Spans {
    let mut packed = Spans::default();
    packed[..spans.len()].copy_from_slice(spans);
    packed
}

pub fn longest(spans: &[SpanArguments]) -> usize {
    spans.iter().map(|span| span.len as usize).max().unwrap_or(0)
}
