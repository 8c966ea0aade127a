//! A driver that runs the kernels' source on the host, with tensors in the host's memory.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStringExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Result, bail, ensure};
use candle_core::{CpuStorage, DType, Device, Storage, Tensor};
use titan_cuda::{Driver, Gemm, Launch};

use crate::counting;

/// As in `emulator/emulator.h`.
struct Library {
    argument_bytes: unsafe extern "C" fn(*const c_char) -> usize,
    launch:
        unsafe extern "C" fn(*const c_char, *const u32, u32, *const c_void, bool) -> *const c_char,
    gemm: unsafe extern "C" fn(i32, i32, i32, i32, u64, i32, u64, i32, u64, i32),
}

static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = dir.path().join("emulator.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O2", "-fno-strict-aliasing", "-fsanitize=alignment,bounds"]);
    cc.args(["-fsanitize-undefined-trap-on-error", "tests/emulator/emulator.c", "-lm", "-o"]);
    assert!(cc.arg(&path).current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());

    let path = CString::new(path.into_os_string().into_vec()).unwrap();
    // SAFETY: the library was just built from the header that `Library` mirrors, and stays loaded.
    #[allow(clippy::missing_transmute_annotations)]
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
        Mutex::new(Library {
            argument_bytes: std::mem::transmute(find(c"emulated_argument_bytes")),
            launch: std::mem::transmute(find(c"emulate_launch")),
            gemm: std::mem::transmute(find(c"emulate_gemm")),
        })
    }
});

#[derive(Clone, Default)]
pub struct Emulator {
    /// The order of blocks and threads.
    pub backwards: bool,
    /// A kernel whose launches do nothing.
    pub broken: Option<&'static str>,
    /// The most elements that one allocation may have.
    pub largest: Option<usize>,
    pub launches: Arc<AtomicUsize>,
}

impl Driver for Emulator {
    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn name(&self) -> String {
        "emulated".into()
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(1 << 30)
    }

    fn empty(&self, shape: &[usize], dtype: DType) -> candle_core::Result<Tensor> {
        let len = shape.iter().product();
        if self.largest.is_some_and(|largest| len > largest) {
            candle_core::bail!("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")");
        }
        Tensor::from_vec(vec![f32::NAN; len], shape, &Device::Cpu)?.to_dtype(dtype)
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let base = match &*storage {
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::F16(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as usize,
            _ => bail!("no kernel takes {:?}", tensor.dtype()),
        };
        Ok((base + layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        self.launches.fetch_add(1, Ordering::Relaxed);
        counting::note_peak();
        if self.broken == Some(launch.kernel) {
            return Ok(());
        }
        let (library, name) = (LIBRARY.lock().unwrap(), CString::new(launch.kernel)?);
        let Launch { grid, threads, arguments, argument_bytes, .. } = *launch;
        // SAFETY: the lock is held, the caller vouches for the arguments, and an error is static.
        unsafe {
            let expected = (library.argument_bytes)(name.as_ptr());
            ensure!(argument_bytes == expected, "it takes {expected} bytes, not {argument_bytes}");
            let error =
                (library.launch)(name.as_ptr(), grid.as_ptr(), threads, arguments, self.backwards);
            ensure!(error.is_null(), "{:?}", CStr::from_ptr(error));
        }
        Ok(())
    }

    unsafe fn gemm(&self, &Gemm { m, n, k, a, b, c, dtype }: &Gemm) -> Result<()> {
        self.launches.fetch_add(1, Ordering::Relaxed);
        counting::note_peak();
        let kind = [DType::F32, DType::F16, DType::BF16].iter().position(|&kind| kind == dtype);
        // SAFETY: the caller vouches for the matrices.
        unsafe { (LIBRARY.lock().unwrap().gemm)(m, n, k, kind.unwrap() as i32, a, k, b, k, c, m) };
        Ok(())
    }
}
