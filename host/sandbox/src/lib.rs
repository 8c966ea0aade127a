//! Loads WebAssembly plugins and contains them.
//!
//! A [`Sandbox`] turns a [`Spec`] into a compiled [`Plugin`]. Each [`Instance`] of it has its own
//! memory, and hands out its roles as the traits of `titan_hooks`. `wit/` is the contract, and
//! `docs/sandbox.md` lists the limits.

mod about;
mod binary;
#[allow(unsafe_code)]
mod bulk;
mod bundled;
mod cause;
#[allow(unsafe_code)]
mod compiled;
mod dataset;
mod exports;
mod fitted;
mod guest;
mod host;
mod imports;
mod instance;
mod interfaces;
mod limits;
mod loaded;
mod log;
mod manifest;
pub mod native;
mod parameters;
mod plugin;
mod roles;
mod running;
mod sandbox;
mod spec;
mod text;
mod trap_message;
mod usage;
#[allow(unsafe_code)]
mod views;
mod violation;
mod wasi;
mod wire;

pub use about::InPlugin;
pub use bundled::{Bundled, bundled};
pub use dataset::Dataset;
pub use interfaces::Interfaces;
pub use limits::Limits;
pub use manifest::{Manifest, Parameter};
pub use parameters::{Parameters, Value, reroutes_prompts};
pub use plugin::Plugin;
pub use running::{Instance, Running};
pub use sandbox::{Sandbox, check_sections};
pub use spec::Spec;
pub use titan_hooks::Signal;
pub use usage::Usage;
