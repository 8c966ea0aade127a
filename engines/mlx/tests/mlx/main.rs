//! The runtime on the MLX back end, with native hooks in place of plugins.

#![cfg(feature = "mlx")]

mod hooks;
mod memory;
mod parity;
mod prefix_cache;
mod routing;
mod sequences;
mod support;
mod synchronisation;
mod threads;
