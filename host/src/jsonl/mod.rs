//! The records that `--json` prints. Users' scripts read these names: add freely, rename none.

mod common;
mod generation;
mod model;
mod ranks;
mod score;

pub use common::{
    Record, VERSION, as_typed, digest, environment, header, merge, plugin, prefetch,
    set_command_line,
};
pub use generation::generation;
pub use model::{build, chunks, plugins, setup, stage};
pub use score::score;
