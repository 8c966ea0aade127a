use crate::buffers::Buffers;
use crate::kernels::{Activations, Inputs};
use crate::threads::Threads;
use crate::weights::DenseWeights;

/// Enough tokens that even an inner stage, which gets a fraction of them, is bound by arithmetic.
/// A longer step goes through each matmul this many rows at a time, so that they stay in cache.
pub const BEST_STEP: usize = 256;

/// What every operation works with.
pub struct Context {
    pub threads: Threads,
    pub weights: DenseWeights,
    pub buffers: Buffers,
    pub inputs: MatmulInputs,
    /// Whether activations are quantised to 8 bits before a matmul with quantised weights.
    pub quantises_inputs: bool,
}

/// Rows of activations in the form that a matmul takes. Each use overwrites the last.
#[derive(Default)]
pub struct MatmulInputs {
    rows: Vec<Activations>,
    /// 0, 1, 2, ...
    indices: Vec<usize>,
}

impl MatmulInputs {
    /// Has `write` fill each of [rows, width], given its index.
    pub fn fill(
        &mut self,
        threads: &mut Threads,
        [rows, width]: [usize; 2],
        quantise: bool,
        write: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        self.indices.extend(self.indices.len()..rows);
        self.rows.resize_with(self.indices.len(), Activations::default);
        // Here and not on the workers, whose allocators would each keep memory of their own.
        self.rows[..rows].iter_mut().for_each(|row| row.reserve(width, quantise));
        let isa = threads.isa;
        threads.for_items(&mut self.rows[..rows], |index, row| {
            row.fill(isa, width, quantise, |out| write(index, out));
        });
    }

    pub fn range(&self, rows: std::ops::Range<usize>) -> Inputs<'_> {
        self.gather(&self.indices[rows])
    }

    pub fn gather<'a>(&'a self, rows: &'a [usize]) -> Inputs<'a> {
        Inputs { all: &self.rows, tokens: rows }
    }
}
