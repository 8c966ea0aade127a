//! A layer's experts, on the rows that picked them.

use arrayvec::ArrayVec;
use titan_checkpoint::{Expert, Projection, Weights};
use titan_ops::{Activation, ExpertJob, MAX_JOBS, Routed, Tensor};

use super::context::{BEST_STEP, Context, MatmulInputs};
use crate::buffers::Values;
use crate::grid::Grid;
use crate::kernels::{self, Inputs, Layout, Matmul};

/// What lasts from the start of a layer's experts until they are combined.
pub struct Experts {
    /// See [`CpuSettings::fused_projections`](crate::CpuSettings).
    fused: bool,
    activation: Activation,
    quantise: bool,
    hidden: usize,
    inputs: MatmulInputs,
    /// For the jobs of one band, [rows, width] of gates and the same of ups, or [rows, 2 * width]
    /// of both.
    projected: Vec<f32>,
    outputs: Vec<f32>, // [rows * top-k, hidden]
    /// How many rows of `outputs` have been written.
    computed: usize,
}

impl Experts {
    pub fn new(fused: bool) -> Self {
        Self {
            fused,
            activation: Activation::SwiGlu,
            quantise: false,
            hidden: 0,
            inputs: MatmulInputs::default(),
            projected: Vec::new(),
            outputs: Vec::new(),
            computed: 0,
        }
    }

    pub fn free_buffers(&mut self) {
        *self = Self::new(self.fused);
    }

    pub fn begin(&mut self, cpu: &mut Context, activation: Activation, top_k: usize, x: &Tensor) {
        let (hidden, values) = (x.width(), x.values());
        (self.activation, self.quantise) = (activation, cpu.quantises_inputs);
        (self.hidden, self.computed) = (hidden, 0);
        reserve(&mut self.outputs, x.rows() * top_k * hidden);
        self.inputs.fill(&mut cpu.threads, [x.rows(), hidden], self.quantise, |row, out| {
            out.copy_from_slice(&values[row * hidden..][..hidden]);
        });
    }

    /// Takes the jobs' rows in order, in bands of up to [`BEST_STEP`].
    pub fn run(&mut self, cpu: &mut Context, jobs: &[ExpertJob<'_>]) {
        let (mut band, mut room) = (ArrayVec::<_, MAX_JOBS>::new(), BEST_STEP);
        for job in jobs {
            let pieces = job.rows.len().div_ceil(BEST_STEP).max(1);
            for rows in job.rows.chunks(job.rows.len().div_ceil(pieces).max(1)) {
                if rows.len() > room || band.is_full() {
                    self.run_band(cpu, &band);
                    band.clear();
                    room = BEST_STEP;
                }
                band.push(ExpertJob { rows, ..*job });
                room -= rows.len();
            }
        }
        if !band.is_empty() {
            self.run_band(cpu, &band);
        }
    }

    fn run_band(&mut self, cpu: &mut Context, jobs: &[ExpertJob<'_>]) {
        let Context { threads, inputs: activated, .. } = cpu;
        let rows: usize = jobs.iter().map(|job| job.rows.len()).sum();
        let width = jobs[0].expert.down.weight.cols;
        let apart = jobs[0].expert.up.is_some();
        let gate_width = if apart { width } else { 2 * width };
        // Enough for any call of a decode step, however its experts arrive.
        let picks = self.outputs.len() / self.hidden;
        reserve(&mut self.projected, rows.max(picks.min(MAX_JOBS)) * 2 * width);
        let (gates, ups) = self.projected.split_at_mut(rows * gate_width);

        let picked = |rows| self.inputs.gather(rows);
        let gate = matmuls(jobs, |it| Some(it.gate), picked, Grid::new(gates, rows, gate_width));
        let up = matmuls(jobs, |it| it.up, picked, Grid::new(ups, rows, 2 * width - gate_width));
        if self.fused {
            threads.matmul(gate.chain(up));
        } else {
            threads.matmul(gate);
            threads.matmul(up);
        }

        let (isa, activation) = (threads.isa, self.activation);
        activated.fill(threads, [rows, width], self.quantise, |row, out| {
            let gate = &gates[row * gate_width..][..gate_width];
            kernels::activate(
                isa,
                activation,
                gate,
                apart.then(|| &ups[row * width..][..width]),
                out,
            );
        });
        let mut first = 0;
        let in_turn = |rows: &[usize]| {
            first += rows.len();
            activated.range(first - rows.len()..first)
        };
        let out = Grid::new(&mut self.outputs[self.computed * self.hidden..], rows, self.hidden);
        threads.matmul(matmuls(jobs, |it| Some(it.down), in_turn, out));
        self.computed += rows;
    }

    /// Adds each row's picks in the order given, so that the order of arrival changes nothing.
    pub fn combine(
        &self,
        cpu: &mut Context,
        mut x: Tensor,
        routed: Routed<'_>,
        scale: f32,
    ) -> Tensor {
        let (isa, top_k) = (cpu.threads.isa, routed.weights.len() / x.rows());
        let Routed { weights, outputs, .. } = routed;
        cpu.threads.for_rows(x.grid(), |row, sum, _| {
            for pick in row * top_k..(row + 1) * top_k {
                kernels::add_scaled(isa, sum, scale * weights[pick], self.output(outputs[pick]));
            }
        });
        x
    }

    pub fn output(&self, index: usize) -> &[f32] {
        &self.outputs[index * self.hidden..][..self.hidden]
    }

    pub fn append_outputs(&mut self, bytes: &[u8]) {
        let floats = bytes.len() / size_of::<f32>();
        let free = &mut self.outputs[self.computed * self.hidden..];
        bytemuck::cast_slice_mut(&mut free[..floats]).copy_from_slice(bytes);
        self.computed += floats / self.hidden;
    }
}

fn reserve(buffer: &mut Vec<f32>, len: usize) {
    if buffer.len() < len {
        *buffer = vec![0.0; len];
    }
}

/// One matmul of each job that has it, into the job's rows of `out`.
fn matmuls<'a>(
    jobs: &'a [ExpertJob<'a>],
    projection: impl Fn(&Expert<Weights<'a>>) -> Option<Projection<Weights<'a>>>,
    mut inputs: impl FnMut(&'a [usize]) -> Inputs<'a>,
    mut out: Grid<'a>,
) -> impl Iterator<Item = Matmul<'a>> {
    jobs.iter().filter_map(move |job| {
        let Projection { weight: weights, bias } = projection(&job.expert)?;
        let (inputs, out) = (inputs(job.rows), out.take_rows(job.rows.len()));
        Some(Matmul { weights, layout: Layout::Stored, bias, first_row: 0, inputs, out })
    })
}
