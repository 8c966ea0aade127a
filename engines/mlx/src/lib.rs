//! The back end on MLX: Metal on Apple silicon, and Apple's CPU build elsewhere.
//!
//! Without the feature `mlx`, this crate is empty.

#![cfg(feature = "mlx")]

mod attention;
mod backend;
mod dense;
mod experts;
mod footprint;
mod indexer;
mod kv_cache;
mod latent;
#[allow(unsafe_code)]
mod raw;
mod recurrent;
mod routing;
#[allow(unsafe_code)]
mod stream;
mod streams;
#[allow(unsafe_code)]
mod tables;
mod values;
mod weight;

pub use backend::MlxBackend;
pub use raw::device_name;
pub use tables::{Install, measure_install};
pub use weight::Precision;
