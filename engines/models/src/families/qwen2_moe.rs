//! Alibaba's Qwen2-MoE (arXiv 2407.10671), in which every token also takes a shared expert.

use anyhow::Result;
use serde_json::json;
use titan_checkpoint::Config;
use titan_ops::{Attention, Input, Linear, Norm, Op, Plan, Tensor};

use crate::blocks::{CausalLm, DecoderLayer, Mlp, SelfAttention, SparseMoe, pre_norms};
use crate::config::{Defaults, GgufConfig, Hparams, sliding_windows};
use crate::family::{Family, FamilyConfig, Network, Shape};
use crate::loader::{ExpertNames, Loader, Name};
use crate::pass::Pass;

pub const FAMILY: Family =
    Family { gguf_name: Some("qwen2moe"), ..Family::new::<Qwen2Moe>("qwen2_moe", "a Qwen2-MoE") };

const DEFAULTS: Defaults =
    Defaults { experts: 60, top_k: 4, max_positions: 32_768, rope_theta: 1e4, norm_epsilon: 1e-6 };

#[derive(Debug)]
struct Qwen2Moe {
    hparams: Hparams,
    shared_width: usize,
    /// One for each layer.
    windows: Vec<Option<usize>>,
}

impl FamilyConfig for Qwen2Moe {
    fn from_json(json: &Config) -> Result<Self> {
        let (mut hparams, window) = (hparams(json, DEFAULTS)?, window(json)?);
        hparams.biases.qkv = json.flag_or("qkv_bias", true)?;
        let sliding_layers = json.get("max_window_layers").and_then(|it| it.as_u64()).unwrap_or(28);
        let slides = |layer: usize| {
            window.is_some() && layer.is_multiple_of(2) && (layer as u64) < sliding_layers
        };
        Ok(Self {
            shared_width: json.size("shared_expert_intermediate_size")?,
            windows: sliding_windows(json, hparams.layers, window, slides)?,
            hparams,
        })
    }

    fn from_gguf(gguf: &GgufConfig<'_>) -> Result<Self> {
        let hparams = gguf_hparams(gguf, false)?;
        let shared_width = gguf.tensors.rows("blk.0.ffn_gate_shexp.weight")?;
        Ok(Self { shared_width, windows: vec![None; hparams.layers], hparams })
    }

    fn shape(&self) -> Shape {
        Shape::of(&self.hparams)
    }

    fn load(&self, load: &mut Loader) -> Result<Box<dyn Network>> {
        load.uses(Op::Scaling);
        let layer = |load: &mut _, index, name: &_| self.layer(load, index, name);
        Ok(Box::new(CausalLm::load(load, &self.hparams, layer)?))
    }
}

/// The keys that Qwen3-MoE shares.
pub(super) fn hparams(json: &Config, defaults: Defaults) -> Result<Hparams> {
    // Each of these would make some layers dense.
    json.require("decoder_sparse_step", 1)?;
    json.require("mlp_only_layers", json!([]))?;
    let mut hparams = Hparams::from_json(json, "moe_intermediate_size", defaults)?;
    hparams.moe.rule.normalise = json.flag_or("norm_topk_prob", false)?;
    Ok(hparams)
}

/// The same from a GGUF. An early one gives only the width of all of a token's experts together.
pub(super) fn gguf_hparams(gguf: &GgufConfig<'_>, normalise: bool) -> Result<Hparams> {
    let mut hparams = Hparams::from_gguf(gguf, normalise)?;
    let share = hparams.moe.width.div_ceil(hparams.moe.rule.top_k);
    hparams.moe.width = gguf.size_or("expert_feed_forward_length", || Ok(share))?;
    Ok(hparams)
}

pub(super) fn window(json: &Config) -> Result<Option<usize>> {
    let is_used = json.flag_or("use_sliding_window", false)?;
    if is_used { json.window_or(Some(4096)) } else { Ok(None) }
}

impl Qwen2Moe {
    fn layer(&self, load: &mut Loader, index: usize, layer: &Name) -> Result<Layer> {
        let Hparams { hidden_size, biases, moe, .. } = self.hparams;
        let [input_layernorm, moe_norm] = pre_norms(load, layer, &self.hparams, "ffn_norm")?;
        let attention = Attention { window: self.windows[index], ..self.hparams.attention.clone() };
        let shared = ["gate", "up", "down"].map(|part| {
            layer.at(&format!("mlp.shared_expert.{part}_proj"), &format!("ffn_{part}_shexp"))
        });
        let shared_gate = layer.at("mlp.shared_expert_gate", "ffn_gate_inp_shexp");
        Ok(Layer {
            input_layernorm,
            self_attn: SelfAttention::load(load, layer, hidden_size, attention, biases)?,
            shared_expert: Mlp::load(load, shared, hidden_size, self.shared_width)?,
            shared_expert_gate: load.gate(&shared_gate, [1, hidden_size], false)?,
            mlp: SparseMoe::load(load, layer, ExpertNames::USUAL, moe_norm, moe)?,
        })
    }
}

struct Layer {
    input_layernorm: Norm,
    self_attn: SelfAttention,
    mlp: SparseMoe,
    shared_expert: Mlp,
    shared_expert_gate: Linear,
}

impl DecoderLayer for Layer {
    fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        let input = Input::Normed(self.input_layernorm);
        let x = self.self_attn.forward(pass, plan, &x, input, Some(&x))?;
        let h = self.mlp.route(pass, &x)?;
        let shared = self.shared_expert.forward(pass, &h, Input::Plain, None)?;
        let gate = pass.ops.linear(&h, Input::Plain, self.shared_expert_gate, None)?;
        pass.start(&shared)?;
        let x = self.mlp.finish(pass, x, &h, 1.0)?;
        pass.ops.add_gated(x, gate, shared)
    }
}
