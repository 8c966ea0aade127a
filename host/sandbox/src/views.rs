//! Lends the engine's borrowed state to the imports for the length of one call.
//!
//! A store's data must be `'static`, so it cannot hold these references. Imports run on the
//! calling thread, so a thread-local pointer can.

use std::cell::Cell;
use std::ptr::NonNull;

use titan_hooks::{CacheView, NoRouting, PositionView, Residency, Routing};

use crate::Dataset;

#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub routing: &'a dyn Routing,
    pub residency: Option<&'a dyn Residency>,
    pub cache: Option<&'a dyn CacheView>,
    pub positions: Option<&'a dyn PositionView>,
    pub dataset: Option<&'a dyn Dataset>,
}

impl Views<'_> {
    pub const NONE: Self =
        Self { routing: &NoRouting, residency: None, cache: None, positions: None, dataset: None };
}

type Erased = Option<NonNull<Views<'static>>>;

thread_local! {
    static LENT: Cell<Erased> = const { Cell::new(None) };
}

/// Makes `views` what [`with`] sees on this thread until `call` returns or unwinds.
pub fn lend<R>(views: &Views<'_>, call: impl FnOnce() -> R) -> R {
    struct Restore(Erased);

    impl Drop for Restore {
        fn drop(&mut self) {
            LENT.set(self.0);
        }
    }

    let _restore = Restore(LENT.replace(Some(NonNull::from(views).cast())));
    call()
}

pub fn with<R>(read: impl FnOnce(&Views<'_>) -> R) -> R {
    match LENT.get() {
        // SAFETY: the pointer is set only while `lend` is further up this thread's stack and
        // borrows its target. `read` accepts any lifetime, so no reference can outlive it.
        Some(views) => read(unsafe { views.as_ref() }),
        None => read(&Views::NONE),
    }
}

/// What `view` appends; empty outside the calls that have that view.
pub fn filled<V, T>(view: Option<V>, fill: impl FnOnce(V, &mut Vec<T>)) -> Vec<T> {
    let mut items = Vec::new();
    if let Some(view) = view {
        fill(view, &mut items);
    }
    items
}
