//! The memory of one slot, whoever allocated it.

use std::any::Any;
use std::sync::Arc;

/// Where reads into a slot land. It keeps that memory alive.
pub struct SlotMemory {
    bytes: *mut [u8],
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the bytes belong to no thread, and the reader alone decides who may touch them.
unsafe impl Send for SlotMemory {}
// SAFETY: as above; a shared reference gives only the address.
unsafe impl Sync for SlotMemory {}

impl SlotMemory {
    /// # Safety
    /// The `len` bytes from `start` must be initialised, and valid for reads and writes for as long
    /// as `owner` lives. While this value exists, nothing else may write them or hold a Rust
    /// reference to them. A device may read them.
    pub unsafe fn new(start: *mut u8, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { bytes: std::ptr::slice_from_raw_parts_mut(start, len), _owner: owner }
    }

    pub(crate) fn bytes(&self) -> *mut [u8] {
        self.bytes
    }
}
