//! Threads that read experts straight into their slots.
//!
//! A slot's bytes are lent out only while no read into it is pending, and starting a read takes
//! `&mut ExpertReader`, so the borrow checker keeps a slot from being refilled while it is in use. A device
//! goes on using a slot after that loan, so reads into its slots wait from `hold` to `release`.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use titan_cache::{Lease, Loader, Read, ReadQueue, Slot};
use titan_checkpoint::{Expert, WeightReader, Weights};

use crate::pages::SlotTable;
use crate::placement::Placement;
use crate::quota::Quota;
use crate::{SlotLayout, SlotMemory, slot_bytes};

#[derive(Clone, Copy, Debug)]
pub struct ReaderOptions {
    pub threads: usize,
    /// Read every guess at once, rather than likely ones when the disk is idle.
    pub eager_guesses: bool,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self { threads: 4, eager_guesses: false }
    }
}

/// Finished reads of experts, guesses included.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reads {
    pub count: u64,
    pub bytes: u64,
    /// Summed over the reader threads.
    pub time: Duration,
}

impl Reads {
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            count: self.count - earlier.count,
            bytes: self.bytes - earlier.bytes,
            time: self.time - earlier.time,
        }
    }
}

struct State {
    queue: ReadQueue,
    reads: Reads,
    /// None if every guess is to be read regardless.
    quota: Option<Quota>,
    closing: bool,
}

impl State {
    fn note_waiting(&mut self, since: Option<Instant>) {
        self.quota.iter_mut().for_each(|quota| quota.waiting_since = since);
    }
}

struct Shared {
    files: WeightReader,
    placements: Vec<Placement>,
    /// Whether the placements are not whole blocks.
    exact: bool,
    /// None if a device owns the slots.
    table: Option<SlotTable>,
    /// None while a device has given the slot up, or is moving it.
    memories: Vec<Mutex<Option<SlotMemory>>>,
    slot_bytes: usize,
    /// For each slot, the reads into it that have not succeeded.
    pending: Vec<AtomicU32>,
    failure: OnceLock<String>,
    state: Mutex<State>,
    queued: Condvar,
    finished: Condvar,
}

pub struct ExpertReader {
    shared: Arc<Shared>,
    /// By key, like the placements.
    experts: Vec<Expert>,
    experts_per_layer: usize,
    /// The key last loaded into each slot.
    keys: Vec<Option<usize>>,
    /// The slots that a device may still be reading, and the reads that wait for it.
    held: Vec<Slot>,
    deferred: Vec<Read>,
    threads: Vec<JoinHandle<()>>,
}

impl ExpertReader {
    /// `experts` holds a list for each layer. With a `layout`, a device owns the slots, and each
    /// must be given its memory by [`Self::attach`] before it is read into.
    pub fn new(
        experts: &[Vec<Expert>],
        files: WeightReader,
        slots: usize,
        layout: Option<&SlotLayout>,
        options: ReaderOptions,
    ) -> Result<Self> {
        let place = |it| layout.map_or_else(|| Placement::of_expert(it), |layout| layout.place(it));
        let slot_bytes = layout.map_or_else(|| slot_bytes(experts), |layout| layout.slot_bytes);
        let own = layout.is_none().then(|| SlotTable::new(slots, slot_bytes)).transpose()?;
        let (table, memories) = own.unzip();
        let mut memories = memories.into_iter().flatten();
        let shared = Arc::new(Shared {
            files,
            placements: experts.iter().flatten().map(place).collect(),
            exact: layout.is_some_and(|layout| layout.exact),
            memories: (0..slots).map(|_| Mutex::new(memories.next())).collect(),
            table,
            slot_bytes,
            pending: (0..slots).map(|_| AtomicU32::new(0)).collect(),
            failure: OnceLock::new(),
            state: Mutex::new(State {
                queue: ReadQueue::new(slots, options.eager_guesses),
                reads: Reads::default(),
                quota: (!options.eager_guesses).then(Quota::default),
                closing: false,
            }),
            queued: Condvar::new(),
            finished: Condvar::new(),
        });
        let mut reader = Self {
            shared,
            experts: experts.concat(),
            experts_per_layer: experts[0].len(),
            keys: vec![None; slots],
            held: Vec::new(),
            deferred: Vec::new(),
            threads: Vec::new(),
        };
        for _ in 0..options.threads.max(1) {
            let shared = Arc::clone(&reader.shared);
            let thread = thread::Builder::new().name("reader".into()).spawn(move || shared.serve());
            reader.threads.push(thread.context("cannot start a reader thread")?);
        }
        Ok(reader)
    }

    /// The expert in a slot; none until its read has succeeded.
    pub fn expert(&self, slot: Slot) -> Option<Expert<Weights<'_>>> {
        self.keys[slot].filter(|_| self.shared.is_ready(slot)).map(|key| {
            // SAFETY: no read into the slot is pending. While `self` is borrowed none can start, and
            // the slot keeps its memory.
            let memory = unsafe { &*self.shared.memory(slot) };
            let placement = &self.shared.placements[key];
            self.experts[key].map(&mut |matrix| placement.weights(matrix, memory))
        })
    }

    /// The slot of each expert, if every one has been read.
    pub fn slots_of_all(&self) -> Option<Vec<Slot>> {
        if self.keys.len() < self.experts.len() {
            return None;
        }
        let mut slots = vec![None; self.experts.len()];
        for (slot, key) in self.keys.iter().enumerate() {
            slots[key.filter(|_| self.shared.is_ready(slot))?] = Some(slot);
        }
        slots.into_iter().collect()
    }

    /// Starts no read into this slot until [`Self::release`].
    pub fn hold(&mut self, slot: Slot) {
        self.held.push(slot);
    }

    pub fn release(&mut self) {
        self.held.clear();
        self.deferred.drain(..).for_each(|read| self.shared.push(read));
    }

    /// Whether a read that is needed, and not merely guessed, waits for [`Self::release`].
    pub fn is_held_up(&self) -> bool {
        self.deferred.iter().any(|read| !read.guess)
    }

    /// Lets go of the memory of a device's slots, so that it can free or move them. None may be
    /// held.
    pub fn detach(&mut self, slots: &[Slot]) -> Result<()> {
        self.wait_until_idle()?;
        slots.iter().for_each(|&slot| *lock(&self.shared.memories[slot]) = None);
        Ok(())
    }

    /// Gives memory to slots that have none, and reads again what they held.
    pub fn attach(&mut self, memories: Vec<(Slot, SlotMemory)>) -> Result<()> {
        for (slot, memory) in memories {
            ensure!(memory.bytes().len() >= self.shared.slot_bytes, "slot {slot} is too small");
            let mut place = lock(&self.shared.memories[slot]);
            ensure!(place.is_none(), "slot {slot} already has memory");
            *place = Some(memory);
            drop(place);
            if let Some(key) = self.keys[slot] {
                self.load(slot, key / self.experts_per_layer, key % self.experts_per_layer, false);
            }
        }
        Ok(())
    }

    /// Whether one of these slots has been read.
    pub fn has_any(&self, leases: &[Lease]) -> bool {
        leases.iter().any(|lease| self.shared.is_ready(lease.slot))
    }

    pub fn wait_for_any(&self, leases: &[Lease]) -> Result<()> {
        self.wait_until(|| self.has_any(leases))
    }

    pub fn wait_until_idle(&self) -> Result<()> {
        self.wait_until(|| (0..self.keys.len()).all(|slot| self.shared.is_ready(slot)))
    }

    /// Empties a slot. Unless a device owns it, its memory goes back to the system until
    /// [`Self::reinstate`].
    pub fn retire(&mut self, slot: Slot) -> Result<()> {
        self.wait_until(|| self.shared.is_ready(slot))?;
        self.keys[slot] = None;
        if let Some(table) = &self.shared.table {
            // SAFETY: no read into the slot is pending, and with `&mut self` it is not lent out.
            unsafe { table.discard(slot) };
        }
        Ok(())
    }

    pub fn reinstate(&self, slot: Slot) {
        self.shared.table.iter().for_each(|table| table.reuse(slot));
    }

    pub fn reads(&self) -> Reads {
        self.shared.lock().reads
    }

    pub fn is_direct(&self) -> bool {
        self.shared.files.is_direct() && !self.shared.exact
    }

    fn wait_until(&self, ready: impl Fn() -> bool) -> Result<()> {
        let blocked = || !ready() && self.shared.failure.get().is_none();
        if blocked() {
            let mut state = self.shared.lock();
            state.note_waiting(Some(Instant::now()));
            let woken = self.shared.finished.wait_while(state, |_| blocked());
            woken.unwrap_or_else(PoisonError::into_inner).note_waiting(None);
        }
        match self.shared.failure.get() {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }
}

impl Loader for ExpertReader {
    fn load(&mut self, slot: Slot, layer: usize, expert: usize, guess: bool) {
        let key = layer * self.experts_per_layer + expert;
        self.keys[slot] = Some(key);
        self.shared.pending[slot].fetch_add(1, Ordering::Relaxed);
        let read = Read { slot, key, guess };
        if self.held.contains(&slot) { self.deferred.push(read) } else { self.shared.push(read) }
    }

    fn promote(&mut self, slot: Slot) -> bool {
        let late = !self.shared.is_ready(slot);
        if late {
            let mut state = self.shared.lock();
            state.queue.promote(slot);
            self.shared.offer(state);
        }
        late
    }

    fn cancel(&mut self, slot: Slot) -> bool {
        let deferred = self.deferred.iter().rposition(|read| read.slot == slot);
        let cancelled = deferred.map(|index| self.deferred.remove(index)).is_some()
            || self.shared.lock().queue.cancel(slot);
        if cancelled {
            self.keys[slot] = None;
            self.shared.pending[slot].fetch_sub(1, Ordering::Relaxed);
        }
        cancelled
    }

    fn guesses_wanted(&mut self) -> usize {
        let state = self.shared.lock();
        if state.quota.as_ref().is_some_and(|quota| quota.binds(Instant::now())) {
            return 0;
        }
        state.queue.guesses_wanted().saturating_sub(self.deferred.len())
    }
}

impl Drop for ExpertReader {
    fn drop(&mut self) {
        self.shared.lock().closing = true;
        self.shared.queued.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn memory(&self, slot: Slot) -> *mut [u8] {
        lock(&self.memories[slot]).as_ref().expect("the slot has memory").bytes()
    }

    fn push(&self, read: Read) {
        let mut state = self.lock();
        state.queue.push(read);
        self.offer(state);
    }

    /// Wakes a reader only if it will find work, since it takes a core from the kernels.
    fn offer(&self, state: MutexGuard<'_, State>) {
        let has_work = state.queue.can_start();
        drop(state);
        if has_work {
            self.queued.notify_one();
        }
    }

    fn is_ready(&self, slot: Slot) -> bool {
        self.pending[slot].load(Ordering::Acquire) == 0
    }

    fn serve(&self) {
        let mut state = self.lock();
        while !state.closing {
            let Some(job) = state.queue.start_next() else {
                state = self.queued.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            self.offer(state);

            let (placement, started) = (&self.placements[job.key], Instant::now());
            // SAFETY: the queue runs one job per slot. While this read is pending the slot is not
            // lent out, and keeps its memory.
            let memory = unsafe { &mut *self.memory(job.slot) };
            let perform = if self.exact { WeightReader::read } else { WeightReader::read_blocks };
            let outcome = placement.reads.iter().try_for_each(|read| {
                perform(&self.files, read.range(), &mut memory[read.at..][..read.len])
            });
            state = self.lock();
            state.queue.finish(job.slot);
            match outcome {
                Ok(()) => {
                    let (bytes, now) = (placement.bytes() as u64, Instant::now());
                    state.reads.count += 1;
                    state.reads.bytes += bytes;
                    state.reads.time += now - started;
                    if let Some(quota) = &mut state.quota {
                        quota.note_read(bytes, now - started, now);
                    }
                    self.pending[job.slot].fetch_sub(1, Ordering::Release);
                }
                // The slot stays pending, so what is in it is never computed on.
                Err(error) => drop(self.failure.set(format!("{error:#}"))),
            }
            self.finished.notify_one();
        }
    }
}

/// Nothing here panics half way through a change, so poisoning has nothing to add.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
