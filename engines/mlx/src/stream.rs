//! The one stream that all work goes to, whichever thread asks for it.
//!
//! MLX gives each thread a stream that no other may use, and orders work only within a stream. A
//! back end that moved could then neither finish its graphs nor tell when a slot is no longer read.
//! MLX also offers streams for any thread, which it neither locks nor frees. So the process has one
//! of those, behind a lock.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use mlx_rs::{Device, Stream, with_stream};
use mlx_sys as sys;

struct SharedStream(Stream);

// SAFETY: any thread may use this kind of stream, and the lock lets one do so at a time.
unsafe impl Send for SharedStream {}

static STREAM: Mutex<Option<SharedStream>> = Mutex::new(None);

/// Whatever builds or evaluates a graph runs inside this. Calls must not nest.
pub fn on_stream<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut shared = STREAM.lock().unwrap_or_else(PoisonError::into_inner);
    let SharedStream(stream) = match &mut *shared {
        Some(stream) => stream,
        none => none.insert(SharedStream::new()?),
    };
    with_stream(stream, work)
}

impl SharedStream {
    fn new() -> Result<Self> {
        // mlx-rs cannot wrap a handle, so one of its own is pointed at the new stream.
        let stream = Stream::try_default_on_device(&Device::try_default()?)?;
        // SAFETY: `device` and `made` are made, used and freed here. Setting a handle that is not
        // null assigns to what it points at, so `stream` goes on owning that.
        let is_set = unsafe {
            let mut device = sys::mlx_device_new();
            sys::mlx_get_default_device(&mut device);
            let made = sys::mlx_stream_new_thread_unsafe(device);
            let status = sys::mlx_stream_set(&mut stream.as_ptr(), made);
            sys::mlx_stream_free(made);
            sys::mlx_device_free(device);
            status == 0
        };
        ensure!(is_set, "MLX cannot make a stream");
        Ok(Self(stream))
    }
}
