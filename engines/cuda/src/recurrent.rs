//! Launches `kernels/mamba.cuh` and `kernels/mlstm.cuh`.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

use super::driver::{Checked, MAX_SPANS, Spans, THREADS, WARP, pack};
use crate::ops::{Mamba, Mlstm, Plan};

const MAX_STATE: usize = 256;
const MLSTM_THREADS: usize = 512;
const MAX_KEY: usize = 256;
const THREAD_KEYS: usize = 64;

#[repr(C)]
struct MambaArguments {
    projected: u64,
    conv_weight: u64,
    conv_bias: u64,
    dt_bias: u64,
    decay: u64,
    skip: u64,
    window: u64,
    state: u64,
    out: u64,
    finished: u64,
    heads: i32,
    state_size: i32,
    taps: i32,
    spans: Spans,
}

pub fn mamba(
    gpu: &Checked,
    projected: &Tensor,
    layer: &Mamba,
    [window, state, finished]: [&Tensor; 3],
    plan: &Plan,
) -> Result<Tensor> {
    let &Mamba { heads, state_size, taps, .. } = layer;
    ensure!(
        state_size <= MAX_STATE,
        "the CUDA engine takes a d_state of up to {MAX_STATE}, not {state_size}"
    );
    let (positions, channels) = (plan.positions(), layer.channels());
    let out = gpu.empty(&[positions, layer.inner()], DType::F32)?;
    let mut arguments = MambaArguments {
        projected: gpu.floats(projected, positions * (layer.inner() + channels + heads))?,
        conv_weight: gpu.floats(&layer.conv_weight, taps * channels)?,
        conv_bias: gpu.floats(&layer.conv_bias, channels)?,
        dt_bias: gpu.floats(&layer.dt_bias, heads)?,
        decay: gpu.floats(&layer.a, heads)?,
        skip: gpu.floats(&layer.d, heads)?,
        window: gpu.state(window, layer.window_len(), plan)?,
        state: gpu.state(state, layer.state_len(), plan)?,
        out: gpu.address(&out)?,
        finished: gpu.address(finished)?,
        heads: heads as i32,
        state_size: state_size as i32,
        taps: taps as i32,
        spans: pack(&[]),
    };
    for spans in plan.spans.chunks(MAX_SPANS) {
        arguments.spans = pack(spans);
        gpu.launch("mamba", [heads, spans.len(), 1], THREADS, &arguments)?;
    }
    Ok(out)
}

#[repr(C)]
struct MlstmArguments {
    projected: u64,
    input_bias: u64,
    forget_bias: u64,
    norm_weight: u64,
    state: u64,
    out: u64,
    heads: i32,
    key_size: i32,
    value_size: i32,
    groups: i32,
    gate_cap: f32,
    epsilon: f32,
    spans: Spans,
}

pub fn mlstm(
    gpu: &Checked,
    projected: &Tensor,
    layer: &Mlstm,
    state: &Tensor,
    plan: &Plan,
) -> Result<Tensor> {
    let &Mlstm { heads, key_size, value_size, .. } = layer;
    let groups = (MLSTM_THREADS / value_size).min(key_size);
    ensure!(
        key_size <= MAX_KEY.min(groups * THREAD_KEYS),
        "the CUDA engine takes mLSTM heads of up to 128 by 256, not {key_size} by {value_size}"
    );
    let positions = plan.positions();
    let out = gpu.empty(&[positions, heads * value_size], DType::F32)?;
    let mut arguments = MlstmArguments {
        projected: gpu.floats(projected, positions * 2 * heads * (key_size + value_size + 1))?,
        input_bias: gpu.floats(&layer.input_bias, heads)?,
        forget_bias: gpu.floats(&layer.forget_bias, heads)?,
        norm_weight: gpu.floats(&layer.norm_weight, heads * value_size)?,
        state: gpu.state(state, layer.state_len(), plan)?,
        out: gpu.address(&out)?,
        heads: heads as i32,
        key_size: key_size as i32,
        value_size: value_size as i32,
        groups: groups as i32,
        gate_cap: Mlstm::GATE_CAP,
        epsilon: Mlstm::EPSILON,
        spans: pack(&[]),
    };
    let threads = (groups * value_size).next_multiple_of(WARP);
    for spans in plan.spans.chunks(MAX_SPANS) {
        arguments.spans = pack(spans);
        gpu.launch("mlstm", [heads, spans.len(), 1], threads, &arguments)?;
    }
    Ok(out)
}
