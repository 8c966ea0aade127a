use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapRaw, UncheckedAdvice};

use crate::SlotMemory;

/// Zeroed, page-aligned memory, which costs nothing until it is touched.
pub struct Pages(MmapMut);

impl Pages {
    pub fn new(len: usize) -> Result<Self> {
        let map = MmapMut::map_anon(len).with_context(|| format!("cannot reserve {len} bytes"))?;
        // Huge pages spare the TLB while streaming weights, and make a direct read one segment.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Equal slots that threads fill and read separately. The caller keeps them from colliding.
pub(crate) struct SlotTable {
    memory: Arc<MmapRaw>,
    slot_bytes: usize,
}

impl SlotTable {
    /// The table, and the memory of each slot.
    pub fn new(slots: usize, slot_bytes: usize) -> Result<(Self, Vec<SlotMemory>)> {
        let table = Self { memory: Arc::new(Pages::new(slots * slot_bytes)?.0.into()), slot_bytes };
        let memory_of = |slot| {
            let start = table.memory.as_mut_ptr().wrapping_add(table.range(slot).start);
            // SAFETY: the slot lies within a new mapping of zeros, and overlaps no other.
            unsafe { SlotMemory::new(start, slot_bytes, table.memory.clone()) }
        };
        let memories = (0..slots).map(memory_of).collect();
        Ok((table, memories))
    }

    /// Gives a slot's memory back to the system.
    ///
    /// # Safety
    /// Nothing may be using the slot.
    pub unsafe fn discard(&self, slot: usize) {
        let (start, len) = self.own_pages(slot);
        // Otherwise the kernel would fill the hole again to make a huge page.
        #[cfg(target_os = "linux")]
        let _ = self.memory.advise_range(memmap2::Advice::NoHugePage, start, len);
        // SAFETY: the pages lie within the slot, whose content the caller no longer needs.
        let _ = unsafe { self.memory.unchecked_advise_range(DISCARD, start, len) };
    }

    /// Undoes [`Self::discard`], but for the slot's content.
    pub fn reuse(&self, slot: usize) {
        let (start, len) = self.own_pages(slot);
        #[cfg(target_os = "linux")]
        let _ = self.memory.advise_range(memmap2::Advice::HugePage, start, len);
        #[cfg(target_os = "macos")]
        // SAFETY: this only has the pages counted as in use again.
        let _ =
            unsafe { self.memory.unchecked_advise_range(UncheckedAdvice::FreeReuse, start, len) };
    }

    /// The offset and length of the pages that a slot shares with no neighbour.
    fn own_pages(&self, slot: usize) -> (usize, usize) {
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let range = self.range(slot);
        let start = range.start.next_multiple_of(page);
        (start, (range.end / page * page).saturating_sub(start))
    }

    fn range(&self, slot: usize) -> Range<usize> {
        let range = slot * self.slot_bytes..(slot + 1) * self.slot_bytes;
        assert!(range.end <= self.memory.len());
        range
    }
}

/// Has the allocator hand what was freed back to the system, where it would keep it.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
    #[cfg(target_os = "macos")]
    {
        unsafe extern "C" {
            fn malloc_zone_pressure_relief(zone: *mut libc::c_void, goal: usize) -> usize;
        }
        // SAFETY: a null zone means all of them, and a goal of 0 as much as there is.
        unsafe { malloc_zone_pressure_relief(std::ptr::null_mut(), 0) };
    }
}

#[cfg(target_os = "macos")]
const DISCARD: UncheckedAdvice = UncheckedAdvice::FreeReusable;
#[cfg(not(target_os = "macos"))]
const DISCARD: UncheckedAdvice = UncheckedAdvice::DontNeed;
