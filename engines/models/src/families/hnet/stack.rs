//! A run of Mamba2 and attention layers at one width.

use anyhow::Result;
use titan_checkpoint::Rope;
use titan_ops::{Attention, Input, Linear, Mamba, Norm, Op, Plan, StateId, Tensor};

use super::config::{HNetConfig, LayerKind, StageConfig};
use crate::blocks::{Mlp, SelfAttention};
use crate::loader::{Loader, Name};
use crate::pass::Pass;

const EPSILON: f32 = 1e-5;
const ROTARY_BASE: f64 = 10_000.0;

pub struct Stack {
    layers: Vec<Layer>,
    pub rmsnorm: Norm,
}

struct Layer {
    norm1: Norm,
    mixer: Mixer,
    /// With `norm2` before it.
    mlp: Option<(Norm, Mlp)>,
}

enum Mixer {
    Mamba(Mamba2),
    Attention(SelfAttention),
}

struct Mamba2 {
    in_proj: Linear,
    scan: Mamba,
    state: StateId,
    norm: Norm,
    out_proj: Linear,
}

impl Stack {
    pub fn load(
        load: &mut Loader,
        config: &HNetConfig,
        stage: &StageConfig,
        kinds: &[LayerKind],
        name: &Name,
    ) -> Result<Self> {
        let layer = |(index, &kind)| {
            Layer::load(load, config, stage, kind, &name.join("layers").join(index))
        };
        Ok(Self {
            layers: kinds.iter().enumerate().map(layer).collect::<Result<_>>()?,
            rmsnorm: load.rms_norm(&name.join("rmsnorm"), stage.width, EPSILON)?,
        })
    }

    pub fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        let x = self.layers(pass, plan, x)?;
        pass.ops.norm(&x, self.rmsnorm, None)
    }

    /// All but the final norm, which the caller may fuse with what follows.
    pub fn layers(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        self.layers.iter().try_fold(x, |x, layer| layer.forward(pass, plan, &x))
    }
}

impl Layer {
    fn load(
        load: &mut Loader,
        config: &HNetConfig,
        stage: &StageConfig,
        kind: LayerKind,
        layer: &Name,
    ) -> Result<Self> {
        let &StageConfig { width, mlp_width, heads, window, .. } = stage;
        let norm1 = load.rms_norm(&layer.join("norm1"), width, EPSILON)?;
        let mixer = layer.join("mixer");
        let mixer = if kind.attends {
            let rope = Rope::plain(ROTARY_BASE, stage.rotated);
            let attention = Attention { window, ..Attention::new(heads, width / heads, rope) };
            Mixer::Attention(SelfAttention {
                qkv_proj: load.linear(&mixer.join("Wqkv"), [3 * width, width], false)?,
                kv_cache: load.kv_cache(attention),
                o_proj: load.linear(&mixer.join("out_proj"), [width; 2], false)?,
            })
        } else {
            Mixer::Mamba(Mamba2::load(load, config, width, &mixer)?)
        };
        if !kind.has_mlp {
            return Ok(Self { norm1, mixer, mlp: None });
        }
        let norm2 = load.rms_norm(&layer.join("norm2"), width, EPSILON)?;
        let mlp = Mlp {
            up_gate_proj: load.linear(&layer.join("mlp.fc1"), [2 * mlp_width, width], false)?,
            down_proj: load.linear(&layer.join("mlp.fc2"), [width, mlp_width], false)?,
        };
        Ok(Self { norm1, mixer, mlp: Some((norm2, mlp)) })
    }

    fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: &Tensor) -> Result<Tensor> {
        let input = Input::Normed(self.norm1);
        let x = match &self.mixer {
            Mixer::Mamba(mamba) => mamba.forward(pass, plan, x, input)?,
            Mixer::Attention(attention) => attention.forward(pass, plan, x, input, Some(x))?,
        };
        match &self.mlp {
            Some((norm2, mlp)) => mlp.forward(pass, &x, Input::Normed(*norm2), Some(&x)),
            None => Ok(x),
        }
    }
}

impl Mamba2 {
    fn load(load: &mut Loader, config: &HNetConfig, width: usize, mixer: &Name) -> Result<Self> {
        load.uses(Op::Mamba);
        let (&HNetConfig { state_size, taps, .. }, inner) = (config, config.expand * width);
        let (heads, channels) = (inner / Mamba::HEAD_SIZE, inner + 2 * state_size);
        let by_tap = move |by_channel: &[f32]| {
            (0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps)).copied().collect()
        };
        let decays = |logs: &[f32]| logs.iter().map(|log| -log.exp()).collect();
        let conv = mixer.join("conv1d");
        let scan = Mamba {
            heads,
            state_size,
            taps,
            conv_weight: load.transformed(&conv.join("weight"), &[channels, 1, taps], by_tap)?,
            a: load.transformed(&mixer.join("A_log"), &[heads], decays)?,
            conv_bias: load.vector(&conv.join("bias"), channels)?,
            dt_bias: load.vector(&mixer.join("dt_bias"), heads)?,
            d: load.vector(&mixer.join("D"), heads)?,
        };
        Ok(Self {
            state: load.recurrent(scan.state_len()),
            norm: load.rms_norm(&mixer.join("norm"), inner, EPSILON)?,
            in_proj: load.linear(
                &mixer.join("in_proj"),
                [inner + channels + heads, width],
                false,
            )?,
            out_proj: load.linear(&mixer.join("out_proj"), [width, inner], false)?,
            scan,
        })
    }

    /// `mamba(input(x)) + x`
    fn forward(
        &self,
        pass: &mut Pass<'_>,
        plan: &Plan,
        x: &Tensor,
        input: Input,
    ) -> Result<Tensor> {
        let projected = pass.ops.linear(x, input, self.in_proj, None)?;
        let y = pass.with_states(self.state, plan, |ops, states| {
            ops.mamba(&projected, &self.scan, states, plan)
        })?;
        pass.ops.linear(&y, Input::Normed(self.norm), self.out_proj, Some(x))
    }
}
