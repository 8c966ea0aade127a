//! Launches `kernels/mamba.cuh` and `kernels/mlstm.cuh`.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use titan_ops::{Mamba, Mlstm, Plan, State};

use crate::driver::{Checked, THREADS, WARP};
use crate::spans::{self, MAX_SPANS, Spans};
use crate::weights::Weights;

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
    out: u64,
    finished: u64,
    heads: i32,
    state_size: i32,
    taps: i32,
    spans: Spans,
}

pub fn mamba(
    gpu: &Checked,
    weights: &Weights,
    projected: &Tensor,
    layer: &Mamba,
    finished: &Tensor,
    states: &[State],
    plan: &Plan,
) -> Result<Tensor> {
    let &Mamba { heads, state_size, taps, .. } = layer;
    ensure!(
        state_size <= MAX_STATE,
        "the CUDA engine takes a d_state of up to {MAX_STATE}, not {state_size}"
    );
    let (positions, channels) = (plan.rows(), layer.channels());
    let out = gpu.empty(&[positions, layer.inner()], DType::F32)?;
    let mut arguments = MambaArguments {
        projected: gpu.floats(projected, positions * (layer.inner() + channels + heads))?,
        conv_weight: gpu.floats(weights.vector(layer.conv_weight), taps * channels)?,
        conv_bias: gpu.floats(weights.vector(layer.conv_bias), channels)?,
        dt_bias: gpu.floats(weights.vector(layer.dt_bias), heads)?,
        decay: gpu.floats(weights.vector(layer.a), heads)?,
        skip: gpu.floats(weights.vector(layer.d), heads)?,
        out: gpu.address(&out)?,
        finished: gpu.address(finished)?,
        heads: heads as i32,
        state_size: state_size as i32,
        taps: taps as i32,
        spans: Spans::default(),
    };
    for spans in spans::recurrent(gpu, states, layer.state_len(), plan)?.chunks(MAX_SPANS) {
        arguments.spans = spans::pack(spans);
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
    weights: &Weights,
    projected: &Tensor,
    layer: &Mlstm,
    states: &[State],
    plan: &Plan,
) -> Result<Tensor> {
    let &Mlstm { heads, key_size, value_size, .. } = layer;
    let groups = (MLSTM_THREADS / value_size).min(key_size);
    ensure!(
        key_size <= MAX_KEY.min(groups * THREAD_KEYS),
        "the CUDA engine takes mLSTM heads of up to 128 by 256, not {key_size} by {value_size}"
    );
    let positions = plan.rows();
    let out = gpu.empty(&[positions, heads * value_size], DType::F32)?;
    let mut arguments = MlstmArguments {
        projected: gpu.floats(projected, positions * 2 * heads * (key_size + value_size + 1))?,
        input_bias: gpu.floats(weights.vector(layer.input_bias), heads)?,
        forget_bias: gpu.floats(weights.vector(layer.forget_bias), heads)?,
        norm_weight: gpu.floats(weights.vector(layer.norm_weight), heads * value_size)?,
        out: gpu.address(&out)?,
        heads: heads as i32,
        key_size: key_size as i32,
        value_size: value_size as i32,
        groups: groups as i32,
        gate_cap: Mlstm::GATE_CAP,
        epsilon: Mlstm::EPSILON,
        spans: Spans::default(),
    };
    let threads = (groups * value_size).next_multiple_of(WARP);
    for spans in spans::recurrent(gpu, states, layer.state_len(), plan)?.chunks(MAX_SPANS) {
        arguments.spans = spans::pack(spans);
        gpu.launch("mlstm", [heads, spans.len(), 1], threads, &arguments)?;
    }
    Ok(out)
}
