//! The local layers, which see bytes, and the global ones, which see patches.

use anyhow::Result;
use titan_ops::{Attention, Input, Linear, Mlstm, Norm, Op, Plan, StateId, Tensor, Usage};

use super::config::BolmoConfig;
use crate::blocks::{Mlp, SelfAttention};
use crate::config::Biases;
use crate::loader::{Loader, Name};
use crate::pass::Pass;

pub struct LocalLayer {
    pre_xlstm_layernorm: Norm,
    in_proj: Linear,
    cell: Mlstm,
    state: StateId,
    out_proj: Linear,
    pre_feedforward_layernorm: Norm,
    mlp: Mlp,
}

impl LocalLayer {
    pub fn load(load: &mut Loader, config: &BolmoConfig, layer: &Name) -> Result<Self> {
        load.uses(Op::Mlstm);
        let &BolmoConfig { width, epsilon, local_heads: heads, .. } = config;
        let xlstm = layer.join("xlstm");
        let projections = [
            ("q", width / 2),
            ("k", width / 2),
            ("v", width),
            ("ogate_preact", width),
            ("igate_preact", heads),
            ("fgate_preact", heads),
        ];
        let projections = projections.map(|(module, outputs)| (xlstm.join(module), outputs));
        let cell = Mlstm {
            heads,
            key_size: width / heads / 2,
            value_size: width / heads,
            input_bias: load.vector(&xlstm.join("igate_preact.bias"), heads)?,
            forget_bias: load.vector(&xlstm.join("fgate_preact.bias"), heads)?,
            norm_weight: load.vector(&xlstm.join("multihead_norm.weight"), width)?,
        };
        let mut norm = |module| load.rms_norm(&layer.join(module), width, epsilon);
        Ok(Self {
            pre_xlstm_layernorm: norm("pre_xlstm_layernorm")?,
            pre_feedforward_layernorm: norm("pre_feedforward_layernorm")?,
            in_proj: load.fused(&projections, width, false, Usage::Linear)?,
            state: load.recurrent(cell.state_len()),
            cell,
            out_proj: load.linear(&xlstm.join("out_proj"), [width; 2], false)?,
            mlp: mlp(load, layer, width, config.local_mlp_width)?,
        })
    }

    pub fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: &Tensor) -> Result<Tensor> {
        let input = Input::Normed(self.pre_xlstm_layernorm);
        let projected = pass.ops.linear(x, input, self.in_proj, None)?;
        let h = pass.with_states(self.state, plan, move |ops, states| {
            ops.mlstm(&projected, &self.cell, states, plan)
        })?;
        let x = pass.ops.linear(&h, Input::Plain, self.out_proj, Some(x))?;
        self.mlp.forward(pass, &x, Input::Normed(self.pre_feedforward_layernorm), Some(&x))
    }
}

/// OLMo's block, with a norm after each half and none before.
pub struct GlobalLayer {
    self_attn: SelfAttention,
    post_attention_layernorm: Norm,
    mlp: Mlp,
    post_feedforward_layernorm: Norm,
}

impl GlobalLayer {
    pub fn load(load: &mut Loader, config: &BolmoConfig, index: usize) -> Result<Self> {
        let &BolmoConfig { width, heads, epsilon, .. } = config;
        let (layer, window) = (Name::layer(index), config.windows[index]);
        let mut norm = |module| load.rms_norm(&layer.join(module), width, epsilon);
        let rope = if window.is_some() { &config.sliding_rope } else { &config.full_rope };
        let qk_norm = Some([norm("self_attn.q_norm")?, norm("self_attn.k_norm")?]);
        let attention =
            Attention { window, qk_norm, ..Attention::new(heads, width / heads, rope.clone()) };
        Ok(Self {
            post_attention_layernorm: norm("post_attention_layernorm")?,
            post_feedforward_layernorm: norm("post_feedforward_layernorm")?,
            self_attn: SelfAttention::load(load, &layer, width, attention, Biases::default())?,
            mlp: mlp(load, &layer, width, config.mlp_width)?,
        })
    }

    pub fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: &Tensor) -> Result<Tensor> {
        let attended = self.self_attn.forward(pass, plan, x, Input::Plain, None)?;
        let x = pass.ops.norm(&attended, self.post_attention_layernorm, Some(x))?;
        let fed = self.mlp.forward(pass, &x, Input::Plain, None)?;
        pass.ops.norm(&fed, self.post_feedforward_layernorm, Some(&x))
    }
}

fn mlp(load: &mut Loader, layer: &Name, hidden: usize, width: usize) -> Result<Mlp> {
    let modules = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(|it| layer.join(it));
    Mlp::load(load, modules, hidden, width)
}
