//! What the operations need of a GPU, and the checks that come before a launch.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, WithDType};
use titan_ops::{Demand, OutOfMemory};

// As in `kernels/common.cuh`.
pub const WARP: usize = 32;
pub const THREADS: usize = 256;

/// CUDA's limit on a kernel's arguments.
const MAX_ARGUMENT_BYTES: usize = 4096;

/// One device with one stream: work runs in the order that it is given.
pub trait Driver: Send + Sync {
    fn device(&self) -> &Device;

    fn name(&self) -> String;

    fn free_memory(&self) -> Result<u64>;

    /// With any contents.
    fn empty(&self, shape: &[usize], dtype: DType) -> candle_core::Result<Tensor>;

    /// Of the tensor's first element.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    /// # Safety
    /// The arguments are the kernel's struct, and their addresses hold all that it touches.
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// # Safety
    /// The addresses hold matrices of the stated sizes and type.
    unsafe fn gemm(&self, gemm: &Gemm) -> Result<()>;
}

pub struct Launch {
    pub kernel: &'static str,
    pub grid: [u32; 3],
    pub threads: u32,
    pub arguments: *const c_void,
    pub argument_bytes: usize,
}

/// `C += Aᵀ · B` as BLAS has it: column-major, with A [k, m], B [k, n] and C [m, n].
/// C is f32 and dense.
pub struct Gemm {
    pub m: i32,
    pub n: i32,
    pub k: i32,
    pub a: u64,
    pub b: u64,
    pub c: u64,
    /// Of A and B, which are dense too.
    pub dtype: DType,
}

/// A driver that gives addresses only of tensors that have the shape a kernel will assume.
#[derive(Clone)]
pub struct Checked(pub Arc<dyn Driver>);

impl Checked {
    pub fn empty(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let bytes = shape.iter().product::<usize>() * dtype.size_in_bytes();
        self.allocated(self.0.empty(shape, dtype), bytes as u64)
    }

    pub fn zeros(&self, len: usize, dtype: DType) -> Result<Tensor> {
        let bytes = len * dtype.size_in_bytes();
        self.allocated(Tensor::zeros(len, dtype, self.0.device()), bytes as u64)
    }

    pub fn upload<T: WithDType>(&self, values: &[T], shape: &[usize]) -> Result<Tensor> {
        let tensor = Tensor::from_slice(values, shape, self.0.device());
        self.allocated(tensor, size_of_val(values) as u64)
    }

    /// The rows of each part in turn, in new memory. The parts differ only in their rows.
    pub fn concat(&self, parts: &[&Tensor]) -> Result<Tensor> {
        let mut shape = parts[0].dims().to_vec();
        shape[0] = parts.iter().map(|part| part.dims()[0]).sum();
        let (whole, mut row) = (self.empty(&shape, parts[0].dtype())?, 0);
        for part in parts {
            whole.slice_set(part, 0, row)?;
            row += part.dims()[0];
        }
        Ok(whole)
    }

    /// Tells a full device from other failures.
    fn allocated(&self, tensor: candle_core::Result<Tensor>, needed: u64) -> Result<Tensor> {
        tensor.map_err(|error| match error.to_string().contains("OUT_OF_MEMORY") {
            true => {
                let available = self.0.free_memory().unwrap_or(0);
                let what = Demand::Other("a tensor on the GPU".into());
                OutOfMemory { what, needed, available }.into()
            }
            false => error.into(),
        })
    }

    pub fn address(&self, tensor: &Tensor) -> Result<u64> {
        ensure!(tensor.is_contiguous(), "a kernel was given a strided tensor");
        self.0.address(tensor)
    }

    /// Of exactly `len` f32 values.
    pub fn floats(&self, tensor: &Tensor, len: usize) -> Result<u64> {
        ensure!(
            tensor.dtype() == DType::F32 && tensor.elem_count() == len,
            "a kernel needs {len} f32 values, and was given {:?} {:?}",
            tensor.dtype(),
            tensor.dims()
        );
        self.address(tensor)
    }

    /// Null for none.
    pub fn optional(&self, tensor: Option<&Tensor>, len: usize) -> Result<u64> {
        tensor.map_or(Ok(0), |tensor| self.floats(tensor, len))
    }

    /// `arguments` mirrors the kernel's struct, with addresses from the methods above.
    pub fn launch<A>(
        &self,
        kernel: &'static str,
        grid: [usize; 3],
        threads: usize,
        arguments: &A,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= MAX_ARGUMENT_BYTES) };
        if grid.contains(&0) {
            return Ok(());
        }
        let launch = Launch {
            kernel,
            grid: grid.map(|blocks| blocks as u32),
            threads: threads as u32,
            arguments: std::ptr::from_ref(arguments).cast(),
            argument_bytes: size_of::<A>(),
        };
        // SAFETY: each address was checked against the sizes beside it. A tensor that is dropped
        // later is freed in stream order, after the kernel.
        unsafe { self.0.launch(&launch) }.with_context(|| format!("cannot launch {kernel}"))
    }

    /// `out += x · weightᵀ`, all row-major, which BLAS sees as their transposes.
    pub fn add_product(&self, out: &Tensor, x: &Tensor, weight: &Tensor) -> Result<()> {
        let ((m, k), n) = (weight.dims2()?, x.dim(0)?);
        ensure!(x.dim(1)? == k && x.dtype() == weight.dtype(), "a product's operands differ");
        let (a, b, c) = (self.address(weight)?, self.address(x)?, self.floats(out, m * n)?);
        let gemm = Gemm { m: m as i32, n: n as i32, k: k as i32, a, b, c, dtype: x.dtype() };
        // SAFETY: the sizes and the type are the tensors' own.
        unsafe { self.0.gemm(&gemm) }.context("cannot multiply with cuBLAS")
    }
}

/// As the kernels number it.
pub fn type_code(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::BF16 => 2,
        _ => unreachable!("the kernels take floats of 16 and 32 bits"),
    }
}
