//! An expert's matrices. The types are generic, so that a back end can `map` them from where they
//! lie on disk to whatever it computes on.

use crate::Matrix;

/// `weight · x + bias`
#[derive(Clone, Copy, Debug)]
pub struct Projection<M = Matrix> {
    pub weight: M,
    /// One row of floats.
    pub bias: Option<M>,
}

/// `down(activation(gate x, up x))`
#[derive(Clone, Copy, Debug)]
pub struct Expert<M = Matrix> {
    /// [width, hidden]. Without `up` it is [2 * width, hidden], and its odd rows are up's.
    pub gate: Projection<M>,
    pub up: Option<Projection<M>>, // [width, hidden]
    pub down: Projection<M>,       // [hidden, width]
}

impl<M> From<M> for Projection<M> {
    fn from(weight: M) -> Self {
        Self { weight, bias: None }
    }
}

impl<M> Projection<M> {
    pub fn map<'a, T>(&'a self, f: &mut impl FnMut(&'a M) -> T) -> Projection<T> {
        Projection { weight: f(&self.weight), bias: self.bias.as_ref().map(f) }
    }
}

impl Projection {
    /// The `rows` outputs from `first` on.
    pub fn slice_rows(&self, first: usize, rows: usize) -> Self {
        // Each output has one value of the bias, whichever shape that is stored in.
        let slice_bias = |bias: Matrix| {
            let column = Matrix { rows: self.weight.rows, cols: 1, ..bias };
            Matrix { rows: 1, cols: rows, ..column.slice_rows(first, rows) }
        };
        Self { weight: self.weight.slice_rows(first, rows), bias: self.bias.map(slice_bias) }
    }
}

impl<M> Expert<M> {
    pub fn map<'a, T>(&'a self, f: &mut impl FnMut(&'a M) -> T) -> Expert<T> {
        Expert {
            gate: self.gate.map(f),
            up: self.up.as_ref().map(|up| up.map(f)),
            down: self.down.map(f),
        }
    }

    pub fn matrices(&self) -> impl Iterator<Item = &M> {
        let projections = [Some(&self.gate), self.up.as_ref(), Some(&self.down)];
        let projections = projections.into_iter().flatten();
        projections.flat_map(|it| [Some(&it.weight), it.bias.as_ref()]).flatten()
    }
}

impl Expert {
    /// Cuts matrices that hold `count` experts, one above another, into those experts.
    pub fn unstack(&self, count: usize) -> Vec<Self> {
        let expert = |index| {
            let part = |stack: Projection| {
                let rows = stack.weight.rows / count;
                stack.slice_rows(index * rows, rows)
            };
            Self { gate: part(self.gate), up: self.up.map(part), down: part(self.down) }
        };
        (0..count).map(expert).collect()
    }
}
