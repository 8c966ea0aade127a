//! H-Net's config.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use titan_checkpoint::Config;
use titan_ops::Mamba;

use crate::config::{MAX_STACK_LAYERS as MAX_LAYERS, head_size};

pub const VOCABULARY: usize = 256;
/// Published models have three at most.
const MAX_STAGES: usize = 8;
const MAX_SIZE: i64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct HNetConfig {
    /// From the bytes inwards.
    pub stages: Vec<StageConfig>,
    pub state_size: usize,
    pub taps: usize,
    pub expand: usize,
    pub tied: bool,
}

#[derive(Clone, Debug)]
pub struct StageConfig {
    pub width: usize,
    pub mlp_width: usize,
    /// An encoder and a decoder, or in the innermost stage one stack.
    pub stacks: Vec<Vec<LayerKind>>,
    pub heads: usize,
    pub rotated: usize,
    /// How many positions a query sees, itself included.
    pub window: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct LayerKind {
    pub attends: bool,
    pub has_mlp: bool,
}

impl HNetConfig {
    pub fn read(config: &Config) -> Result<Self> {
        config.require("vocab_size", VOCABULARY)?;
        let expand = config.size_or("ssm_cfg.expand", 2)?;
        let mut stages: Vec<StageConfig> = Vec::new();
        let mut layout = config.get("arch_layout");
        while let Some(stage) = layout {
            ensure!(stages.len() < MAX_STAGES, "`arch_layout` has more than {MAX_STAGES} stages");
            let stacks;
            (stacks, layout) = match stage.as_array().map(Vec::as_slice) {
                Some([only]) => (vec![stack(only)?], None),
                Some([encoder, inner, decoder]) => {
                    (vec![stack(encoder)?, stack(decoder)?], Some(inner))
                }
                _ => bail!("`arch_layout` has {stage}, not [encoder, stage, decoder] or [stack]"),
            };
            let stage = StageConfig::read(config, stages.len(), stacks, expand)?;
            let narrows = stages.last().is_some_and(|outer| outer.width > stage.width);
            ensure!(!narrows, "`d_model` makes a stage narrower than the one around it");
            stages.push(stage);
        }
        let taps = config.size_or("ssm_cfg.d_conv", 4)?;
        ensure!(taps > 1, "`ssm_cfg.d_conv` is {taps}, and a convolution needs two taps");
        Ok(Self {
            stages,
            state_size: config.size_or("ssm_cfg.d_state", 128)?,
            taps,
            expand,
            tied: config.flag_or("tie_embeddings", false)?,
        })
    }
}

impl StageConfig {
    fn read(
        config: &Config,
        stage: usize,
        stacks: Vec<Vec<LayerKind>>,
        expand: usize,
    ) -> Result<Self> {
        let entry = |key: &str, least: i64| {
            let value = config.get(key).and_then(|list| list.get(stage));
            let value = value.with_context(|| format!("`{key}` has no entry for stage {stage}"))?;
            value.as_i64().filter(|size| (least..=MAX_SIZE).contains(size)).with_context(|| {
                format!("`{key}` has {value}, not a whole number from {least} to {MAX_SIZE}")
            })
        };
        let has = |test: fn(&LayerKind) -> bool| stacks.iter().flatten().any(test);

        let width = entry("d_model", 1)? as usize;
        ensure!(
            !has(|kind| !kind.attends) || (expand * width).is_multiple_of(Mamba::HEAD_SIZE),
            "`d_model` has {width}, which is not whole Mamba2 heads of {} when expanded",
            Mamba::HEAD_SIZE
        );
        let mlp_width = if has(|kind| kind.has_mlp) { entry("d_intermediate", 1)? } else { 0 };
        let (mut heads, mut rotated, mut window) = (1, 0, None);
        if has(|kind| kind.attends) {
            heads = entry("attn_cfg.num_heads", 1)? as usize;
            rotated = entry("attn_cfg.rotary_emb_dim", 0)? as usize;
            ensure!(
                rotated <= head_size(width, heads)? && rotated.is_multiple_of(2),
                "`attn_cfg.rotary_emb_dim` has {rotated}, which is not whole pairs of a head"
            );
            window = usize::try_from(entry("attn_cfg.window_size", -1)?).ok().map(|past| past + 1);
        }
        let mlp_width = (mlp_width as usize).next_multiple_of(128);
        Ok(Self { width, mlp_width, stacks, heads, rotated, window })
    }
}

/// Reads runs such as `T1m4`.
fn stack(spec: &Value) -> Result<Vec<LayerKind>> {
    let parse = || {
        let (mut rest, mut layers) = (spec.as_str()?, Vec::new());
        while let Some(counted) = rest.strip_prefix(['m', 'M', 't', 'T']) {
            let kind = LayerKind {
                attends: rest.starts_with(['t', 'T']),
                has_mlp: rest.starts_with(['M', 'T']),
            };
            rest = counted.trim_start_matches(|c: char| c.is_ascii_digit());
            let count = counted[..counted.len() - rest.len()].parse().ok();
            layers.extend(vec![kind; count.filter(|&count| count <= MAX_LAYERS - layers.len())?]);
        }
        rest.is_empty().then_some(layers)
    };
    parse().with_context(|| {
        format!("`arch_layout` has {spec}, not runs such as \"T1m4\" of up to {MAX_LAYERS} layers")
    })
}
