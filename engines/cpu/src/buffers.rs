//! The memory of tensors, which is used again so that a decode step allocates nothing.

use std::sync::{Arc, Mutex, Weak};

use titan_ops::{Storage, Tensor};

use crate::grid::Grid;
use crate::threads::lock;

// Boxed, since a tensor takes the box itself.
#[allow(clippy::vec_box)]
type FreeList = Mutex<Vec<Box<Buffer>>>;

struct Buffer {
    /// A buffer serves tensors of one width, so that a narrow one never ties up a wide one's.
    width: usize,
    values: Vec<f32>,
    home: Weak<FreeList>,
}

impl Storage for Buffer {
    fn recycle(self: Box<Self>) {
        if let Some(home) = self.home.upgrade() {
            lock(&home).push(self);
        }
    }
}

#[derive(Default)]
pub struct Buffers(Arc<FreeList>);

impl Buffers {
    /// A tensor with any contents.
    pub fn tensor(&self, rows: usize, width: usize) -> Tensor {
        let mut free = lock(&self.0);
        let mut buffer = match free.iter().rposition(|buffer| buffer.width == width) {
            Some(index) => free.remove(index),
            None => Box::new(Buffer { width, values: Vec::new(), home: Arc::downgrade(&self.0) }),
        };
        if buffer.values.len() < rows * width {
            buffer.values = vec![0.0; rows * width];
        }
        Tensor::new(rows, width, buffer)
    }
}

/// A CPU tensor's values.
pub trait Values {
    fn values(&self) -> &[f32];
    fn values_mut(&mut self) -> &mut [f32];
    fn row(&self, row: usize) -> &[f32];
    fn grid(&mut self) -> Grid<'_>;
}

impl Values for Tensor {
    fn values(&self) -> &[f32] {
        &self.storage::<Buffer>().values[..self.rows() * self.width()]
    }

    fn values_mut(&mut self) -> &mut [f32] {
        let len = self.rows() * self.width();
        &mut self.storage_mut::<Buffer>().values[..len]
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width()..][..self.width()]
    }

    fn grid(&mut self) -> Grid<'_> {
        let (rows, width) = (self.rows(), self.width());
        Grid::new(self.values_mut(), rows, width)
    }
}
