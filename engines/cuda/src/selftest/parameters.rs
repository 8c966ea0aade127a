//! A manifest of seeded weights, which belongs to no model.

use std::ops::Range;

use titan_checkpoint::{ByteRange, Encoding, Float, Matrix, RandomWeights, Source};
use titan_ops::{
    DenseMatrix, DenseVector, Manifest, MatrixId, Norm, StateId, StateKind, StateSpec, Usage,
    VectorId,
};

#[derive(Default)]
pub struct Parameters {
    pub manifest: Manifest,
}

impl Parameters {
    pub fn matrix(&mut self, shape: [usize; 2], float: Float, usage: Usage) -> MatrixId {
        let size = 2.0 / (shape[1] as f32).sqrt();
        let parts = vec![self.draw(shape, float, -size..size)];
        self.manifest.matrices.push(DenseMatrix { parts, usage, level: None });
        MatrixId(self.manifest.matrices.len() - 1)
    }

    pub fn vector(&mut self, len: usize, values: Range<f32>) -> VectorId {
        let parts = vec![(0, self.draw([1, len], Float::F32, values))];
        self.manifest.vectors.push(DenseVector { len, parts, transform: None, level: None });
        VectorId(self.manifest.vectors.len() - 1)
    }

    pub fn norm(&mut self, width: usize, has_bias: bool) -> Norm {
        let bias = has_bias.then(|| self.vector(width, -1.0..1.0));
        Norm { weight: self.vector(width, 0.5..1.5), bias, epsilon: 0.01 }
    }

    pub fn state(&mut self, kind: StateKind) -> StateId {
        self.manifest.states.push(StateSpec { kind, level: 0 });
        StateId(self.manifest.states.len() - 1)
    }

    fn draw(&mut self, [rows, cols]: [usize; 2], float: Float, values: Range<f32>) -> Matrix {
        let file = self.manifest.sources.len();
        let weights = RandomWeights { name: file.to_string(), values, float, rows, cols };
        self.manifest.sources.push(Source::Random(weights));
        let data = ByteRange { file, offset: 0, len: (rows * cols * float.bytes()) as u64 };
        Matrix::new(&[rows, cols], Encoding::Float(float), data)
    }
}
