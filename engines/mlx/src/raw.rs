//! The calls that mlx-rs lacks, or offers for the affine encoding alone.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use anyhow::{Result, ensure};
use mlx_rs::{Array, Device, DeviceType, Dtype, Stream};
use mlx_sys as sys;

#[derive(Clone, Copy)]
pub struct Scheme {
    pub mode: &'static CStr,
    pub group: usize,
    pub bits: usize,
}

#[derive(Clone)]
pub struct Quantised {
    pub scheme: Scheme,
    pub data: Array,
    pub scales: Array,
    pub biases: Option<Array>,
}

impl Quantised {
    /// `x · weightᵀ`
    pub fn multiply(&self, x: &Array) -> Result<Array> {
        let ([data, scales, biases], group, bits, mode) = self.arguments();
        // SAFETY: every handle is live, or null where that is allowed.
        operation("quantized_matmul", |out, stream| unsafe {
            let x = x.as_ptr();
            sys::mlx_quantized_matmul(out, x, data, scales, biases, true, group, bits, mode, stream)
        })
    }

    /// `x[i] · weight[rows[i]]ᵀ`
    pub fn gather(&self, x: &Array, rows: &Array) -> Result<Array> {
        let ([data, scales, biases], group, bits, mode) = self.arguments();
        // Told that the rows are sorted, Metal may copy the whole table to make it contiguous.
        let sorted = false;
        let (x, each, rows) = (x.as_ptr(), handle(None), rows.as_ptr());
        // SAFETY: every handle is live, or null where that is allowed.
        operation("gather_qmm", |out, stream| unsafe {
            sys::mlx_gather_qmm(
                out, x, data, scales, biases, each, rows, true, group, bits, mode, sorted, stream,
            )
        })
    }

    pub fn dequantise(&self) -> Result<Array> {
        let ([data, scales, biases], group, bits, mode) = self.arguments();
        let dtype = sys::mlx_optional_dtype { value: Dtype::Float32.into(), has_value: true };
        let none = handle(None);
        // SAFETY: every handle is live, or null where that is allowed.
        operation("dequantize", |out, stream| unsafe {
            sys::mlx_dequantize(out, data, scales, biases, group, bits, mode, none, dtype, stream)
        })
    }

    fn arguments(
        &self,
    ) -> ([sys::mlx_array; 3], sys::mlx_optional_int, sys::mlx_optional_int, *const std::ffi::c_char)
    {
        let some = |value| sys::mlx_optional_int { value: value as c_int, has_value: true };
        let parts = [Some(&self.data), Some(&self.scales), self.biases.as_ref()].map(handle);
        (parts, some(self.scheme.group), some(self.scheme.bits), self.scheme.mode.as_ptr())
    }
}

/// Every `step`th index of a range of one axis. It shares the array's memory.
pub fn slice(array: &Array, axis: usize, range: Range<usize>, step: usize) -> Result<Array> {
    let ([start, stop, steps], n) = (bounds(array, axis, range, step), array.ndim());
    let (start, stop, steps) = (start.as_ptr(), stop.as_ptr(), steps.as_ptr());
    // SAFETY: the handle is live, and each list has `n` entries.
    operation("slice", |out, stream| unsafe {
        sys::mlx_slice(out, array.as_ptr(), start, n, stop, n, steps, n, stream)
    })
}

/// `array` with `part` written from `first` on. MLX does it in place if `array` is then dropped.
pub fn overwrite(array: &Array, axis: usize, first: usize, part: &Array) -> Result<Array> {
    let range = first..first + part.shape()[axis] as usize;
    let ([start, stop, steps], n) = (bounds(array, axis, range, 1), array.ndim());
    let (start, stop, steps) = (start.as_ptr(), stop.as_ptr(), steps.as_ptr());
    // SAFETY: the handles are live, and each list has `n` entries.
    operation("slice_update", |out, stream| unsafe {
        sys::mlx_slice_update(
            out,
            array.as_ptr(),
            part.as_ptr(),
            start,
            n,
            stop,
            n,
            steps,
            n,
            stream,
        )
    })
}

/// A copy of `bytes`. Unlike a view of an array of bytes, it may be 2 GiB or more.
pub fn from_bytes(bytes: &[u8], shape: &[usize], dtype: Dtype) -> Result<Array> {
    let size = shape.iter().product::<usize>() * item_bytes(dtype);
    ensure!(bytes.len() == size, "{} bytes are not an array of {shape:?}", bytes.len());
    let shape = shape.iter().map(|&len| i32::try_from(len)).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: there are as many bytes as the shape and the type call for, and MLX copies them.
    Ok(unsafe { Array::from_raw_data(bytes.as_ptr().cast(), &shape, dtype) })
}

pub fn item_bytes(dtype: Dtype) -> usize {
    // SAFETY: the call takes no handle, and every `Dtype` is one of MLX's.
    unsafe { sys::mlx_dtype_size(dtype.into()) }
}

/// Evaluates the array, and gives the address of its first element.
pub fn address(array: &Array) -> Result<*mut u8> {
    array.eval()?;
    // SAFETY: the handle is live and evaluated.
    Ok(unsafe { sys::mlx_array_data_uint8(array.as_ptr()) }.cast_mut())
}

/// Waits until MLX has let go of the inputs of all that was submitted.
pub fn synchronise() -> Result<()> {
    let stream = Stream::thread_local_or_default();
    // SAFETY: the stream is live.
    ensure!(unsafe { sys::mlx_synchronize(stream.as_ptr()) } == 0, "MLX failed to finish its work");
    Ok(())
}

pub fn is_gpu() -> bool {
    matches!(Device::try_default().and_then(|device| device.get_type()), Ok(DeviceType::Gpu))
}

/// `metal`, or `cpu` for Apple's CPU build of MLX.
pub fn device_name() -> &'static str {
    if is_gpu() { "metal" } else { "cpu" }
}

/// One of the sizes in Metal's `device_info`; none on the CPU.
pub fn gpu_limit(key: &CStr) -> Option<usize> {
    if !is_gpu() {
        return None;
    }
    let mut value = 0;
    // SAFETY: both handles are made, used and freed here, and the key ends in a nul.
    let found = unsafe {
        let device = sys::mlx_device_new_type(sys::mlx_device_type__MLX_GPU, 0);
        let mut info = sys::mlx_device_info_new();
        let found = sys::mlx_device_info_get(&mut info, device) == 0
            && sys::mlx_device_info_get_size(&mut value, info, key.as_ptr()) == 0;
        sys::mlx_device_info_free(info);
        sys::mlx_device_free(device);
        found
    };
    found.then_some(value)
}

fn operation(
    name: &str,
    call: impl FnOnce(*mut sys::mlx_array, sys::mlx_stream) -> c_int,
) -> Result<Array> {
    let (mut out, stream) = (handle(None), Stream::thread_local_or_default());
    ensure!(call(&mut out, stream.as_ptr()) == 0, "MLX refused the arguments of {name}");
    // SAFETY: the call made a new array, which nothing else owns.
    Ok(unsafe { Array::from_ptr(out) })
}

fn handle(array: Option<&Array>) -> sys::mlx_array {
    array.map_or(sys::mlx_array { ctx: std::ptr::null_mut() }, Array::as_ptr)
}

fn bounds(array: &Array, axis: usize, range: Range<usize>, step: usize) -> [Vec<c_int>; 3] {
    let axes = array.ndim();
    let (mut start, mut stop, mut steps) = (vec![0; axes], array.shape().to_vec(), vec![1; axes]);
    [start[axis], stop[axis], steps[axis]] = [range.start, range.end, step].map(|it| it as c_int);
    [start, stop, steps]
}
