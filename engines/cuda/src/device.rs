//! The real GPU, through the driver API and cuBLAS.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use candle_core::cuda::cudarc::cublas::{self, CudaBlas};
use candle_core::cuda::cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool};
use candle_core::cuda::cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaStream, DevicePtr, result,
};
use candle_core::{DType, Device, Storage, Tensor};
use half::{bf16, f16};

use crate::driver::{Driver, Gemm, Launch};

/// From `build.rs`. The driver compiles it for whichever GPU there is, and caches that.
const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
/// For bf16 tensor cores.
const MIN_CAPABILITY: (i32, i32) = (8, 0);
const NO_GPU: &str = "no usable NVIDIA GPU was found; check `nvidia-smi`, or use --engine cpu";

struct Gpu {
    device: Device,
    name: String,
    stream: Arc<CudaStream>,
    blas: Arc<CudaBlas>,
    module: Arc<CudaModule>,
    kernels: Mutex<HashMap<&'static str, CudaFunction>>,
}

/// Whether there is a GPU. Unlike [`open`], it takes none of the GPU's memory.
pub fn check_present() -> Result<()> {
    ensure!(CudaContext::device_count().context(NO_GPU)? > 0, NO_GPU);
    Ok(())
}

/// The first GPU that `CUDA_VISIBLE_DEVICES` allows.
pub fn open() -> Result<Box<dyn Driver>> {
    let context = CudaContext::new(0).context(NO_GPU)?;
    let (name, capability) = (context.name()?, context.compute_capability()?);
    ensure!(
        capability >= MIN_CAPABILITY,
        "{name} has compute capability {}.{}, and the CUDA engine needs 8.0",
        capability.0,
        capability.1
    );
    // candle's default stream belongs to a thread, and a model may move between threads.
    let device = Device::new_cuda_with_stream(0).context(NO_GPU)?;
    let cuda = device.as_cuda_device()?;
    // SAFETY: everything on this device goes to the one stream, so no events need to order it.
    unsafe { cuda.disable_event_tracking() };

    let (stream, blas) = (cuda.cuda_stream(), cuda.cublas_handle());
    let module = (stream.context().load_module(PTX.into()))
        .context("cannot load the kernels; the NVIDIA driver may be older than the toolkit")?;
    let gpu = Gpu { device, name, stream, blas, module, kernels: Mutex::default() };
    gpu.keep_freed_memory()?;
    Ok(Box::new(gpu))
}

impl Gpu {
    /// Where tensors come from, if the device has pools.
    fn pool(&self) -> Result<Option<CUmemoryPool>> {
        let context = self.stream.context();
        context.bind_to_thread()?;
        // SAFETY: the device is the context's own.
        let pool = || unsafe { result::device::get_default_mem_pool(context.cu_device()) };
        Ok(context.has_async_alloc().then(pool).transpose()?)
    }

    /// By default the pool hands its spare memory back at each wait, which would be at each byte.
    fn keep_freed_memory(&self) -> Result<()> {
        let Some(pool) = self.pool()? else { return Ok(()) };
        let (attribute, mut bytes) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: this attribute is a u64.
        Ok(unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut bytes).cast()) }?)
    }

    fn spare_in_pool(&self) -> Result<u64> {
        let Some(pool) = self.pool()? else { return Ok(0) };
        let get = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: both attributes below are u64.
            unsafe { result::mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }
                .map(|()| bytes)
        };
        let reserved = get(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        Ok(reserved.saturating_sub(get(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?))
    }
}

impl Driver for Gpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.spare_in_pool()? + self.stream.context().mem_get_info()?.0 as u64)
    }

    fn empty(&self, shape: &[usize], dtype: DType) -> candle_core::Result<Tensor> {
        // SAFETY: any bits are a valid number, and a kernel writes each one before it is read.
        unsafe { Tensor::empty(shape, dtype, &self.device) }
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("a tensor is not on the GPU") };
        let base = match tensor.dtype() {
            DType::F32 => storage.as_cuda_slice::<f32>()?.device_ptr(&self.stream).0,
            DType::F16 => storage.as_cuda_slice::<f16>()?.device_ptr(&self.stream).0,
            DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(&self.stream).0,
            _ => storage.as_cuda_slice::<u32>()?.device_ptr(&self.stream).0,
        };
        Ok(base + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let kernel = match kernels.entry(launch.kernel) {
            Entry::Occupied(entry) => entry.get().cu_function(),
            Entry::Vacant(entry) => {
                entry.insert(self.module.load_function(launch.kernel)?).cu_function()
            }
        };
        let (grid, block) = (launch.grid.into(), (launch.threads, 1, 1));
        let (stream, mut parameters) = (self.stream.cu_stream(), [launch.arguments.cast_mut()]);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        Ok(unsafe { result::launch_kernel(kernel, grid, block, 0, stream, &mut parameters) }?)
    }

    unsafe fn gemm(&self, &Gemm { m, n, k, a, b, c, dtype }: &Gemm) -> Result<()> {
        use cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
        use cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        use cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cublas::sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};

        self.stream.context().bind_to_thread()?;
        let kind = match dtype {
            DType::F16 => CUDA_R_16F,
            DType::BF16 => CUDA_R_16BF,
            _ => CUDA_R_32F,
        };
        let one = ptr::from_ref(&1f32).cast();
        #[rustfmt::skip]
        // SAFETY: the caller vouches for the matrices. The handle is on our stream.
        let status = unsafe {
            cublas::result::gemm_ex(
                *self.blas.handle(), CUBLAS_OP_T, CUBLAS_OP_N, m, n, k,
                one, a as _, kind, k, b as _, kind, k,
                one, c as _, CUDA_R_32F, m,
                CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DFALT,
            )
        };
        Ok(status?)
    }
}
