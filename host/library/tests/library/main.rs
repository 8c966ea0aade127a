//! The crate `titan` as a program that embeds it sees it.

mod cancellation;
mod dependencies;
mod errors;
mod generation;
mod sessions;
mod support;
