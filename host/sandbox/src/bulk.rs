//! Copies a list of records into a guest in one pass.
//!
//! wasmtime's derived code looks up the guest's memory again for every field, which is much of
//! the time of a policy's step. Its public interface has no way to copy records in bulk, so this
//! uses `__internal` items, which are outside its promise of compatibility.
//!
//! `Cargo.toml` therefore pins wasmtime exactly; a lock file would not bind a crate that depends on
//! ours. When moving the pin, check the `SAFETY` comments here against wasmtime's `Lower` for lists.

use std::mem::MaybeUninit;

use wasmtime::Result;
use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext,
};
use wasmtime::component::{ComponentType, Lower};

/// A record each of whose scalars the canonical ABI puts at the start of its own 8 bytes.
pub trait AsWords: Lower {
    type Array: AsRef<[u64]>;

    fn words(&self) -> Self::Array;
}

/// The same component type as `T`.
pub struct Bulk<T>(pub T);

// SAFETY: the layout and the type check are `T`'s own.
unsafe impl<T: AsWords> ComponentType for Bulk<T> {
    type Lower = T::Lower;

    const ABI: CanonicalAbiInfo = T::ABI;
    const MAY_REQUIRE_REALLOC: bool = T::MAY_REQUIRE_REALLOC;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        T::typecheck(ty, types)
    }
}

// SAFETY: `T` initialises `flat`, and the guest's memory is written through a checked slice.
unsafe impl<T: AsWords> Lower for Bulk<T> {
    fn linear_lower_to_flat<S>(
        &self,
        cx: &mut LowerContext<'_, S>,
        ty: InterfaceType,
        flat: &mut MaybeUninit<T::Lower>,
    ) -> Result<()> {
        self.0.linear_lower_to_flat(cx, ty, flat)
    }

    fn linear_lower_to_memory<S>(
        &self,
        cx: &mut LowerContext<'_, S>,
        ty: InterfaceType,
        offset: usize,
    ) -> Result<()> {
        self.0.linear_lower_to_memory(cx, ty, offset)
    }

    /// wasmtime has checked that the list's place is inside the guest's memory.
    fn linear_store_list_to_memory<S>(
        cx: &mut LowerContext<'_, S>,
        _: InterfaceType,
        offset: usize,
        items: &[Self],
    ) -> Result<()> {
        const { assert!(size_of::<T::Array>() == T::SIZE32) };
        let places = cx.as_slice_mut()[offset..].chunks_exact_mut(T::SIZE32);
        for (item, place) in items.iter().zip(places) {
            for (word, bytes) in item.0.words().as_ref().iter().zip(place.as_chunks_mut().0) {
                *bytes = word.to_le_bytes();
            }
        }
        Ok(())
    }
}
