//! Spreads kernels over the threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use titan_checkpoint::Encoding;
use titan_ops::PerToken;

use crate::aligned::Aligned;
use crate::grid::Grid;
use crate::kernels::{self, Layout, Matmul};
use crate::pool::Pool;
use crate::simd::{Isa, MAX_LANES};

/// The weights in one task. Each task starts a new stream from memory, which is slow to get going,
/// so tasks start long and shorten towards the end of a job for the threads to finish together.
const LEAST_TASK_BYTES: usize = 128 << 10;
/// A small job still makes this many tasks for each thread.
const TASKS_PER_THREAD: usize = 2;
const MOST_TASK_BYTES: usize = 2 << 20;
/// The rows in one task of light work, below which sharing costs more than it saves.
const TASK_ROWS: usize = 16;

pub struct Threads {
    pub isa: Isa,
    pool: Pool,
    scratch: Vec<Mutex<Aligned>>,
    scratch_floats: usize,
}

impl Threads {
    pub fn new(isa: Isa, count: usize) -> Result<Self> {
        let scratch = (0..count).map(|_| Mutex::default()).collect();
        Ok(Self { isa, pool: Pool::new(count)?, scratch, scratch_floats: 0 })
    }

    pub fn count(&self) -> usize {
        self.scratch.len()
    }

    pub fn rest(&self) {
        self.pool.rest();
    }

    /// Gives each thread at least this many floats of scratch.
    pub fn reserve_scratch(&mut self, floats: usize) {
        if floats > self.scratch_floats {
            self.scratch.iter().for_each(|scratch| lock(scratch).grow::<f32>(floats));
            self.scratch_floats = floats;
        }
    }

    pub fn free_scratch(&mut self) {
        self.scratch.fill_with(Mutex::default);
        self.scratch_floats = 0;
    }

    /// Runs `work` on every task, with the scratch of whichever thread takes it.
    pub fn for_each<T: Send>(
        &mut self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T, &mut [f32]) + Sync,
    ) {
        let mut tasks = tasks.fuse();
        let (first, second) = (tasks.next(), tasks.next());
        if second.is_none() {
            return first.into_iter().for_each(|task| work(task, lock(&self.scratch[0]).get_mut()));
        }
        let tasks = Mutex::new(first.into_iter().chain(second).chain(tasks));
        let next = || lock(&tasks).next();
        self.pool.share(&|thread| {
            let mut scratch = lock(&self.scratch[thread]);
            while let Some(task) = next() {
                work(task, scratch.get_mut());
            }
        });
    }

    /// Runs light `work` on each item, with its index.
    pub fn for_items<T: Send>(&mut self, items: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
        self.for_each(items.chunks_mut(TASK_ROWS).enumerate(), |(task, items), _| {
            (task * TASK_ROWS..).zip(items).for_each(|(index, item)| work(index, item));
        });
    }

    /// Runs light `work` on each row, with its index and a thread's scratch.
    pub fn for_rows(
        &mut self,
        grid: Grid<'_>,
        work: impl Fn(usize, &mut [f32], &mut [f32]) + Sync,
    ) {
        self.for_each(grid.row_bands(TASK_ROWS), |(first, mut band), scratch| {
            (0..band.rows()).for_each(|row| work(first + row, band.row(row), scratch));
        });
    }

    /// Computes each matmul, with no barrier between them.
    pub fn matmul<'a>(&mut self, matmuls: impl Iterator<Item = Matmul<'a>>) {
        let (isa, threads) = (self.isa, self.count());
        // `collect` would move the whole array, empty places too, and that slows decoding.
        let mut all = PerToken::new();
        let (mut scratch, mut bytes_left) = (0, 0);
        for matmul in matmuls {
            let Matmul { weights, out, .. } = &matmul;
            let transposed = matches!(weights.encoding, Encoding::Transposed(_));
            scratch = kernels::matmul_scratch(weights.cols, out.rows(), transposed).max(scratch);
            bytes_left += out.cols() * row_bytes(&matmul);
            all.push(matmul);
        }
        self.reserve_scratch(scratch);

        let least = LEAST_TASK_BYTES.min(bytes_left / (TASKS_PER_THREAD * threads));
        let mut matmuls = all.iter_mut().peekable();
        let tasks = std::iter::from_fn(|| {
            let whole = matmuls.peek_mut()?;
            let task = whole.take_outputs(task_rows(isa, whole, bytes_left / threads, least));
            bytes_left -= task.out.cols() * row_bytes(&task);
            matmuls.next_if(|it| it.out.cols() == 0);
            Some(task)
        });
        self.for_each(tasks, |task, scratch| kernels::matmul(isa, task, scratch));
    }
}

fn row_bytes(matmul: &Matmul<'_>) -> usize {
    matmul.weights.encoding.row_bytes(matmul.weights.cols)[0]
}

/// `share` is a thread's part of the bytes that are left.
fn task_rows(isa: Isa, matmul: &Matmul<'_>, share: usize, least: usize) -> usize {
    let (tokens, height) = (matmul.out.rows().max(1), kernels::panel_height(isa));
    // With several tokens the arithmetic outweighs the start of a stream.
    let usual = (share / 2).clamp(least / tokens, MOST_TASK_BYTES);
    let (bytes, step) = match (matmul.layout, matmul.weights.encoding) {
        (Layout::Panels, _) => ((share / 2).min(MOST_TASK_BYTES), height),
        // A band of transposed weights is many short runs, which must not be too short.
        (_, Encoding::Transposed(_)) => (usual, kernels::TRANSPOSED_PANELS * height),
        _ if tokens > 1 => (usual, kernels::TILE_PANELS * MAX_LANES),
        _ => (usual, MAX_LANES),
    };
    (bytes / row_bytes(matmul)).max(1).next_multiple_of(step)
}

/// A panic on any thread ends the job, so poisoning has nothing to add.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
