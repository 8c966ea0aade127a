//! Experts on their way from byte ranges in files to slots in memory, with no copy between.

mod layout;
#[allow(unsafe_code)]
mod pages;
mod placement;
mod quota;
#[allow(unsafe_code)]
mod reader;
#[allow(unsafe_code)]
mod slots;
mod speed;

pub use layout::SlotLayout;
pub use pages::{Pages, release_freed_memory};
pub use placement::slot_bytes;
pub use reader::{ExpertReader, ReaderOptions, Reads};
pub use slots::SlotMemory;
pub use speed::{DiskProbe, DiskSpeed};
