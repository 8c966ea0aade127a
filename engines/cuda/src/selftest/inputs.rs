//! Seeded inputs on either back end, and the outputs collected from it.

use std::mem;
use std::ops::Range;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use titan_ops::{Backend, Plan, State, StateId, Tensor};

pub struct Bench<'a> {
    pub ops: &'a mut dyn Backend,
    pub rng: ChaCha8Rng,
    pub outputs: Vec<f32>,
}

/// A sequence's state, and how many positions it has taken in.
#[derive(Default)]
pub struct Sequence {
    state: State,
    len: usize,
}

impl<'a> Bench<'a> {
    pub fn new(ops: &'a mut dyn Backend) -> Self {
        Self { ops, rng: ChaCha8Rng::seed_from_u64(0), outputs: Vec::new() }
    }

    pub fn random(&mut self, [rows, width]: [usize; 2], range: Range<f32>) -> Result<Tensor> {
        let values: Vec<_> =
            (0..rows * width).map(|_| self.rng.random_range(range.clone())).collect();
        self.ops.write(&values, width)
    }

    pub fn picks(&mut self, count: usize, rows: u32) -> Vec<u32> {
        (0..count).map(|_| self.rng.random_range(0..rows)).collect()
    }

    /// Takes `count` sequences through [`plans`], and keeps the output of each step.
    pub fn steps(
        &mut self,
        layer: StateId,
        [count, long]: [usize; 2],
        mut step: impl FnMut(&mut Self, &mut [State], &Plan) -> Result<Tensor>,
    ) -> Result<Vec<Sequence>> {
        let mut sequences: Vec<_> = (0..count).map(|_| Sequence::default()).collect();
        for plan in plans(count, long) {
            let mut states = Vec::new();
            for span in &plan.spans {
                states.push(match span.position {
                    0 => self.ops.new_state(layer)?,
                    _ => mem::take(&mut sequences[span.sequence].state),
                });
            }
            let out = step(self, &mut states, &plan)?;
            self.keep(&out)?;
            for (span, state) in plan.spans.iter().zip(states) {
                sequences[span.sequence] = Sequence { state, len: span.positions().end };
            }
        }
        Ok(sequences)
    }

    pub fn keep(&mut self, tensor: &Tensor) -> Result<()> {
        self.outputs.extend(self.ops.read(tensor)?);
        Ok(())
    }

    /// Both back ends save a recurrent state as its floats, in order.
    pub fn keep_recurrent(&mut self, sequences: &[Sequence]) -> Result<()> {
        for Sequence { state, len } in sequences {
            self.outputs.extend(bytemuck::pod_collect_to_vec::<u8, f32>(&state.save(*len)?));
        }
        Ok(())
    }
}

/// A ragged prefill out of order, one step of all sequences, and then a step that starts one afresh
/// beside one that goes on. `long` is the longest prompt, and `count` is at least 3.
fn plans(count: usize, long: usize) -> [Plan; 3] {
    let prompt = |sequence| if sequence == 0 { long } else { 1 + sequence % 2 };
    let mut plans = [(); 3].map(|()| Plan::default());
    for sequence in 0..count {
        plans[0].push(count - 1 - sequence, 0, prompt(count - 1 - sequence));
        plans[1].push(sequence, prompt(sequence), 1);
    }
    plans[2].push(2, 0, 2);
    plans[2].push(0, long + 1, 9);
    plans
}
