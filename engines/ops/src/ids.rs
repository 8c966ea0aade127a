//! How a model names its weights. A back end holds the weights themselves.

/// An index into [`Manifest::matrices`](crate::Manifest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixId(pub usize);

/// An index into [`Manifest::vectors`](crate::Manifest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorId(pub usize);
