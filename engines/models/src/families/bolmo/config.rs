//! Bolmo's config.

use anyhow::{Context, Result, bail, ensure};
use titan_checkpoint::{Config, Rope};

use crate::alphabet::{BOLMO_FLAG, BOLMO_START};
use crate::config::{head_size, layer_count};

/// Every input id, without and with its flag.
pub const VOCABULARY: usize = 2 * BOLMO_FLAG as usize;

/// That of every published Bolmo.
const USUAL_TOKENIZER: &str = "allenai/dolma2-tokenizer";

#[derive(Clone, Debug)]
pub struct BolmoConfig {
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    /// For each global layer, how many patches it sees if not all.
    pub windows: Vec<Option<usize>>,
    pub full_rope: Rope,
    pub sliding_rope: Rope,
    pub epsilon: f32,
    pub local_mlp_width: usize,
    pub local_heads: usize,
    pub encoder_layers: usize,
    pub decoder_layers: usize,
    /// Of the two norms between the local and the global layers, and of no others.
    pub local_epsilon: f32,
    pub subwords: usize,
    /// The folder or the hub id of the subword tokenizer.
    pub tokenizer: String,
}

impl BolmoConfig {
    pub fn read(config: &Config) -> Result<Self> {
        ensure!(
            config.get("text_config").is_none(),
            "it has a `text_config`, and only the flat config of allenai's exporter is supported"
        );
        let (width, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
        let (size, local_heads) = (head_size(width, heads)?, config.size("num_local_heads")?);
        head_size(width, local_heads)?;
        config.require("vocab_size", VOCABULARY)?;
        config.require("num_key_value_heads", heads)?;
        config.require("head_dim", size)?;
        config.require("add_expanded_embeddings", true)?;
        config.require("boundary_predictor_lookahead", 1)?;
        config.require("boundary_threshold", "sample:0")?;
        config.require("hidden_act", "silu")?;
        config.require("attention_bias", false)?;
        config.require("tie_word_embeddings", false)?;
        config.require("block_type", "reordered_norm")?;
        config.require("use_qk_norm", true)?;
        config.require("use_head_qk_norm", false)?;
        config.require("tokenizer_config.special_tokens_first", true)?;
        config.require("tokenizer_config.bos_token_id", BOLMO_START)?;

        let theta = config.positive_or("rope_theta", 10_000.0)?;
        let theta = config.positive_or("rope_parameters.rope_theta", theta)?;
        let max_positions = config.positions_or("max_position_embeddings", 2048)?;
        let (full_rope, _) = Rope::read(config, theta, size, max_positions)?;
        let tokenizer = config.get("tokenizer_config.original_identifier");
        Ok(Self {
            width,
            mlp_width: config.size("intermediate_size")?,
            heads,
            windows: windows(config)?,
            full_rope,
            sliding_rope: Rope::plain(theta, size),
            epsilon: config.positive("rms_norm_eps")?.context("`rms_norm_eps` is missing")? as f32,
            local_mlp_width: config.size("local_intermediate_size")?,
            local_heads,
            encoder_layers: layer_count(config, "num_local_encoder_layers")?,
            decoder_layers: layer_count(config, "num_local_decoder_layers")?,
            local_epsilon: config.positive_or("local_rms_norm_eps", 1e-5)? as f32,
            subwords: config.size("subword_vocab_size")?,
            tokenizer: tokenizer.and_then(|name| name.as_str()).unwrap_or(USUAL_TOKENIZER).into(),
        })
    }
}

fn windows(config: &Config) -> Result<Vec<Option<usize>>> {
    let layers = layer_count(config, "num_hidden_layers")?;
    let window = config.window_or(Some(4096))?;
    let Some(types) = config.get("layer_types") else {
        return Ok((1..=layers).map(|number| window.filter(|_| number % 4 != 0)).collect());
    };
    let types = types.as_array().map_or(&[][..], Vec::as_slice);
    ensure!(types.len() == layers, "`layer_types` is not a list of {layers}, one for each layer");
    let of_type = |kind: &serde_json::Value| match kind.as_str() {
        Some("full_attention") => Ok(None),
        Some("sliding_attention") if window.is_some() => Ok(window),
        Some("sliding_attention") => {
            bail!("`layer_types` has {kind}, and `sliding_window` is null")
        }
        _ => bail!("`layer_types` has {kind}, not \"full_attention\" or \"sliding_attention\""),
    };
    types.iter().map(of_type).collect()
}
