//! Google's Gemma 4 26B-A4B. Every block has a norm before it and another after. Five layers in six
//! have a window, and the sixth has larger heads whose keys are also its values. Each layer runs a
//! dense MLP beside its experts.

mod config;

use anyhow::Result;
use titan_checkpoint::Config;
use titan_ops::{Attention, Input, Norm, Op, Plan, Scale, Tensor, Usage, VectorId};

use crate::blocks::{CausalLm, DecoderLayer, Mlp, SelfAttention, SparseMoe};
use crate::config::{GgufConfig, Hparams};
use crate::family::{Family, FamilyConfig, Network, Shape};
use crate::loader::{ExpertNames, Loader, Name};
use crate::pass::Pass;
use config::{Gemma4, LayerConfig};

pub const FAMILY: Family =
    Family { gguf_name: Some("gemma4"), ..Family::new::<Gemma4>("gemma4", "a Gemma 4") };

const EXPERTS: ExpertNames = ExpertNames { blocks: &[["", "router.proj"]], ..ExpertNames::USUAL };

struct Layer {
    input_layernorm: Norm,
    self_attn: SelfAttention,
    post_attention_layernorm: Norm,
    pre_feedforward_layernorm: Norm,
    mlp: Mlp,
    post_feedforward_layernorm_1: Norm,
    experts: SparseMoe,
    post_feedforward_layernorm_2: Norm,
    post_feedforward_layernorm: Norm,
    layer_scalar: VectorId,
}

impl DecoderLayer for Layer {
    fn forward(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        let h = self.attend(pass, plan, x)?;
        let y = self.feed_forward(pass, &h)?;
        let x = pass.ops.norm(&y, self.post_feedforward_layernorm, Some(&h))?;
        pass.ops.scale(x, Scale::Learned(self.layer_scalar))
    }
}

impl Layer {
    fn attend(&self, pass: &mut Pass<'_>, plan: &Plan, x: Tensor) -> Result<Tensor> {
        let y =
            self.self_attn.forward(pass, plan, &x, Input::Normed(self.input_layernorm), None)?;
        pass.ops.norm(&y, self.post_attention_layernorm, Some(&x))
    }

    /// The dense MLP runs while the experts are read.
    fn feed_forward(&self, pass: &mut Pass<'_>, h: &Tensor) -> Result<Tensor> {
        let input = self.experts.route(pass, h)?;
        let dense = self.dense(pass, h)?;
        pass.start(&dense)?;
        let sparse = self.experts.sum(pass, h, input)?;
        pass.ops.norm(&sparse, self.post_feedforward_layernorm_2, Some(&dense))
    }

    fn dense(&self, pass: &mut Pass<'_>, h: &Tensor) -> Result<Tensor> {
        let input = Input::Normed(self.pre_feedforward_layernorm);
        let up_gate = pass.ops.linear(h, input, self.mlp.up_gate_proj, None)?;
        let y = pass.ops.linear(&up_gate, Input::GeGlu, self.mlp.down_proj, None)?;
        pass.ops.norm(&y, self.post_feedforward_layernorm_1, None)
    }
}

impl FamilyConfig for Gemma4 {
    fn from_json(json: &Config) -> Result<Self> {
        config::from_json(json)
    }

    fn from_gguf(gguf: &GgufConfig<'_>) -> Result<Self> {
        config::from_gguf(gguf)
    }

    fn shape(&self) -> Shape {
        Shape::of(&self.hparams)
    }

    fn load(&self, load: &mut Loader) -> Result<Box<dyn Network>> {
        load.uses(Op::Scaling);
        load.uses(Op::GeGlu);
        load.exceeds_f16();
        load.discard(GgufConfig::ROPE_FREQS);
        let layer = |load: &mut _, index, name: &_| self.layer(load, index, name);
        let mut model = CausalLm::load(load, &self.hparams, layer)?;
        model.embedding_scale = Some(Scale::Multiply((self.hparams.hidden_size as f32).sqrt()));
        model.head.scale = self.final_logit_softcapping.map(Scale::SoftCap);
        Ok(Box::new(model))
    }
}

impl Gemma4 {
    fn layer(&self, load: &mut Loader, index: usize, layer: &Name) -> Result<Layer> {
        let hidden = self.hparams.hidden_size;
        let norm = |load: &mut Loader, native, gguf| {
            load.rms_norm(&layer.at(native, gguf), hidden, self.hparams.norm_epsilon)
        };
        let experts_norm = norm(load, "pre_feedforward_layernorm_2", "pre_ffw_norm_2")?;
        Ok(Layer {
            input_layernorm: norm(load, "input_layernorm", "attn_norm")?,
            self_attn: self.attention(load, layer, &self.layers[index])?,
            post_attention_layernorm: norm(
                load,
                "post_attention_layernorm",
                "post_attention_norm",
            )?,
            pre_feedforward_layernorm: norm(load, "pre_feedforward_layernorm", "ffn_norm")?,
            mlp: Mlp::load(load, Mlp::names(layer, "mlp", ""), hidden, self.mlp_width)?,
            post_feedforward_layernorm_1: norm(
                load,
                "post_feedforward_layernorm_1",
                "post_ffw_norm_1",
            )?,
            experts: self.experts(load, layer, experts_norm)?,
            post_feedforward_layernorm_2: norm(
                load,
                "post_feedforward_layernorm_2",
                "post_ffw_norm_2",
            )?,
            post_feedforward_layernorm: norm(load, "post_feedforward_layernorm", "post_ffw_norm")?,
            layer_scalar: load.vector(&layer.at("layer_scalar", "layer_output_scale.weight"), 1)?,
        })
    }

    fn attention(
        &self,
        load: &mut Loader,
        layer: &Name,
        config: &LayerConfig,
    ) -> Result<SelfAttention> {
        let Hparams { hidden_size: hidden, norm_epsilon, biases, .. } = self.hparams;
        let name = |native: &str, gguf| layer.at(&format!("self_attn.{native}"), gguf);
        let size = config.attention.head_size;
        let attention = Attention {
            qk_norm: Some([
                load.rms_norm(&name("q_norm", "attn_q_norm"), size, norm_epsilon)?,
                load.rms_norm(&name("k_norm", "attn_k_norm"), size, norm_epsilon)?,
            ]),
            value_norm: Some(load.weightless_norm(size, norm_epsilon)),
            ..config.attention.clone()
        };
        if !config.keys_are_values {
            return SelfAttention::load(load, layer, hidden, attention, biases);
        }
        // Keys and values part ways after their projection, which is so narrow that it runs twice.
        let (queries, keys) = (attention.q_width(), attention.kv_width());
        let q_proj = load.projection(&name("q_proj", "attn_q"), [queries, hidden], biases.qkv)?;
        let k_proj = load.projection(&name("k_proj", "attn_k"), [keys, hidden], biases.qkv)?;
        Ok(SelfAttention {
            qkv_proj: load.stack(&[q_proj, k_proj, k_proj], Usage::Linear),
            kv_cache: load.kv_cache(attention),
            o_proj: load.linear(
                &name("o_proj", "attn_output"),
                [hidden, queries],
                biases.output,
            )?,
        })
    }

    /// The router has a norm of its own, whose weight is `router.scale / √hidden`.
    fn experts(&self, load: &mut Loader, layer: &Name, norm: Norm) -> Result<SparseMoe> {
        let Hparams { hidden_size: hidden, mut moe, .. } = self.hparams;
        let factor = (hidden as f32).sqrt().recip();
        let shrink = move |scale: &[f32]| scale.iter().map(|it| it * factor).collect();
        let weight =
            load.transformed(&layer.at("router.scale", "ffn_gate_inp.scale"), &[hidden], shrink)?;
        moe.router_norm = Some(Norm { weight, ..norm });
        let scales = layer.at("router.per_expert_scale", "ffn_down_exps.scale");
        moe.rule.expert_scales = Some(load.vector(&scales, moe.experts)?);
        SparseMoe::load(load, layer, EXPERTS, norm, moe)
    }
}
