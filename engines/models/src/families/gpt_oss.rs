//! OpenAI's gpt-oss (arXiv 2508.10925): attention sinks, a window in every other layer, biases
//! throughout, and a clamped activation.

use anyhow::Result;
use titan_checkpoint::{Config, Rope, Yarn};
use titan_ops::{Activation, Input, Norm, Plan, Tensor};

use crate::blocks::{CausalLm, DecoderLayer, SelfAttention, SparseMoe, pre_norms};
use crate::config::{Biases, Defaults, GgufConfig, Hparams, sliding_windows};
use crate::family::{Family, FamilyConfig, Network, Shape};
use crate::loader::{ExpertNames, Loader, Name};
use crate::pass::Pass;

pub const FAMILY: Family =
    Family { gguf_name: Some("gpt-oss"), ..Family::new::<GptOss>("gpt_oss", "a gpt-oss") };

const DEFAULTS: Defaults = Defaults {
    experts: 128,
    top_k: 4,
    max_positions: 131_072,
    rope_theta: 150_000.0,
    norm_epsilon: 1e-5,
    rotary_share: None,
};
const ALPHA: f32 = 1.702;
const LIMIT: f32 = 7.0;

const EXPERTS: ExpertNames = ExpertNames { blocks: &[["mlp", "router"]], ..ExpertNames::USUAL };

#[derive(Debug)]
struct GptOss {
    hparams: Hparams,
    /// One for each layer.
    windows: Vec<Option<usize>>,
}

impl FamilyConfig for GptOss {
    fn from_json(json: &Config) -> Result<Self> {
        let mut hparams = Hparams::from_json(json, "intermediate_size", DEFAULTS)?;
        hparams.biases = Biases::read(json, true)?;
        (hparams.moe.bias, hparams.moe.interleaved) = (true, true);
        hparams.moe.activation = Activation::Clamped {
            alpha: json.positive_or("swiglu_alpha", ALPHA.into())? as f32,
            limit: json.positive_or("swiglu_limit", LIMIT.into())? as f32,
        };
        if json.get("rope_scaling").or(json.get("rope_parameters")).is_none() {
            let theta = json.positive_or("rope_theta", DEFAULTS.rope_theta)?;
            let yarn = Yarn { truncate: false, ..Yarn::new(32.0, 4096) };
            hparams.attention.rope = Rope::yarn(theta, hparams.attention.head_size, yarn);
        }
        let window = json.window_or(Some(128))?;
        Ok(Self { windows: sliding_windows(json, hparams.layers, window, slides)?, hparams })
    }

    fn from_gguf(gguf: &GgufConfig<'_>) -> Result<Self> {
        let mut hparams = Hparams::from_gguf(gguf, true)?;
        (hparams.attention.rope, _) = gguf.rope(hparams.attention.head_size, false)?;
        hparams.moe.activation = Activation::Clamped { alpha: ALPHA, limit: LIMIT };
        let window = gguf.size("attention.sliding_window")?;
        let windows = (0..hparams.layers).map(|layer| slides(layer).then_some(window)).collect();
        Ok(Self { hparams, windows })
    }

    fn shape(&self) -> Shape {
        Shape::of(&self.hparams)
    }

    fn load(&self, load: &mut Loader) -> Result<Box<dyn Network>> {
        load.exceeds_f16();
        let layer = |load: &mut _, index, name: &_| self.layer(load, index, name);
        Ok(Box::new(CausalLm::load(load, &self.hparams, layer)?))
    }
}

fn slides(layer: usize) -> bool {
    layer.is_multiple_of(2)
}

impl GptOss {
    fn layer(&self, load: &mut Loader, index: usize, layer: &Name) -> Result<Layer> {
        let Hparams { hidden_size, biases, moe, .. } = self.hparams;
        let [input_layernorm, moe_norm] =
            pre_norms(load, layer, &self.hparams, "post_attention_norm")?;
        let mut attention = self.hparams.attention.clone();
        let sinks = layer.at("self_attn.sinks", "attn_sinks.weight");
        attention.sinks = Some(load.vector(&sinks, attention.heads)?);
        attention.window = self.windows[index];
        Ok(Layer {
            input_layernorm,
            self_attn: SelfAttention::load(load, layer, hidden_size, attention, biases)?,
            mlp: SparseMoe::load(load, layer, EXPERTS, moe_norm, moe)?,
        })
    }
}

struct Layer {
    input_layernorm: Norm,
    self_attn: SelfAttention,
    mlp: SparseMoe,
}

impl DecoderLayer for Layer {
    fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        let input = Input::Normed(self.input_layernorm);
        let x = self.self_attn.forward(pass, plan, &x, input, Some(&x))?;
        self.mlp.forward(pass, x, 1.0)
    }
}
