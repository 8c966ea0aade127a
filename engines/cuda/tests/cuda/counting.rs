//! Counts each thread's heap, which is where the emulator's tensors are.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LIVE: Cell<i64> = const { Cell::new(0) };
    static PEAK: Cell<i64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get() + layout.size() as i64);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as i64);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that this thread has allocated and not freed.
pub fn live() -> i64 {
    LIVE.get()
}

/// The emulator calls this at each launch.
pub fn note_peak() {
    PEAK.set(PEAK.get().max(live()));
}

/// The most bytes that `work` had added at any of its launches.
pub fn peak_of(work: impl FnOnce()) -> u64 {
    let before = live();
    PEAK.set(before);
    work();
    (PEAK.get() - before) as u64
}
