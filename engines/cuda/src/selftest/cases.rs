//! Each case has the head sizes of the published models, and awkward ones that divide nothing.

use anyhow::Result;
use rand::Rng;
use titan_checkpoint::{Float, Rope};

use super::inputs::{Bench, passes};
use crate::Precision;
use crate::ops::{Attention, Input, Linear, Mamba, Mlstm, Ops, Usage};

/// More than one launch takes.
const MANY_ROWS: usize = 34;

#[derive(Clone, Copy)]
pub enum Case {
    Product(Float, Precision),
    Norm,
    Mamba,
    Mlstm,
    Attention(Precision),
    Lookups,
    Cosines,
    Spread,
}

pub const CASES: [Case; 12] = [
    Case::Product(Float::F32, Precision::Full),
    Case::Product(Float::F16, Precision::Full),
    Case::Product(Float::Bf16, Precision::Full),
    Case::Product(Float::F32, Precision::Half),
    Case::Norm,
    Case::Mamba,
    Case::Mlstm,
    Case::Attention(Precision::Full),
    Case::Attention(Precision::Half),
    Case::Lookups,
    Case::Cosines,
    Case::Spread,
];

impl Case {
    pub fn name(self) -> String {
        match self {
            Self::Product(_, Precision::Half) => "products, f32 weights as bf16".into(),
            Self::Product(float, _) => format!("products, {float:?} weights").to_lowercase(),
            Self::Norm => "norms".into(),
            Self::Mamba => "Mamba2".into(),
            Self::Mlstm => "mLSTM".into(),
            Self::Attention(Precision::Full) => "attention, f32 cache".into(),
            Self::Attention(_) => "attention, f16 cache".into(),
            Self::Lookups => "lookups".into(),
            Self::Cosines => "routing".into(),
            Self::Spread => "spreading".into(),
        }
    }

    pub fn precision(self) -> Precision {
        match self {
            Self::Product(_, precision) | Self::Attention(precision) => precision,
            _ => Precision::Full,
        }
    }

    /// Every output, and the state that is left.
    pub fn run(self, ops: &mut impl Ops) -> Result<Vec<f32>> {
        let mut bench = Bench::new(ops);
        match self {
            Self::Product(float, _) => bench.products(float),
            Self::Norm => bench.norms(),
            Self::Mamba => bench.mamba(),
            Self::Mlstm => bench.mlstm(),
            Self::Attention(_) => bench.attention(),
            Self::Lookups => bench.lookups(),
            Self::Cosines => bench.cosines(),
            Self::Spread => bench.spread(),
        }?;
        Ok(bench.outputs)
    }
}

/// State starts as noise, which a row's first position must ignore.
impl<O: Ops> Bench<'_, O> {
    fn products(&mut self, float: Float) -> Result<()> {
        for (rows, cols, usage) in [(32, 2048, Usage::Product), (19, 1030, Usage::Routing)] {
            let bias = (rows == 19).then(|| self.random(rows, 1.0)).transpose()?;
            let linear = Linear { weight: self.matrix([rows, cols], float, usage)?, bias };
            let [rms, layer] = [self.norm(cols, false)?, self.norm(cols, true)?];
            let inputs = [
                Input::Plain,
                Input::Normed(&rms),
                Input::Normed(&layer),
                Input::Gated,
                Input::Gelu,
            ];
            // The last goes to cuBLAS.
            for positions in [1, 7, 33] {
                for (index, input) in inputs.into_iter().enumerate() {
                    let width = if matches!(input, Input::Gated) { 2 * cols } else { cols };
                    let x = self.between((positions, width), -1.5, 2.0)?;
                    let residual = self.random((positions, rows), 1.0)?;
                    let residual = index.is_multiple_of(2).then_some(&residual);
                    let out = self.ops.linear(&x, input, &linear, residual)?;
                    self.keep(&out)?;
                }
            }
        }
        Ok(())
    }

    fn norms(&mut self) -> Result<()> {
        for (width, is_layer_norm) in [(1536, false), (70, true)] {
            let (norm, x) =
                (self.norm(width, is_layer_norm)?, self.between((5, width), -1.0, 3.0)?);
            for residual in [None, Some(&self.random((5, width), 1.0)?)] {
                let out = self.ops.norm(&x, &norm, residual)?;
                self.keep(&out)?;
            }
        }
        Ok(())
    }

    fn mamba(&mut self) -> Result<()> {
        for (heads, state_size, taps, rows) in
            [(32, 128, 4, 3), (3, 6, 5, MANY_ROWS), (1, 256, 2, 3)]
        {
            let channels = heads * Mamba::HEAD_SIZE + 2 * state_size;
            let layer = Mamba {
                heads,
                state_size,
                taps,
                conv_weight: self.random((taps, channels), 0.7)?,
                conv_bias: self.random(channels, 0.5)?,
                dt_bias: self.between(heads, -3.0, 0.0)?,
                a: self.between(heads, -2.0, -0.1)?,
                d: self.random(heads, 1.0)?,
            };
            let window = self.random((rows, layer.window_len()), 1.0)?;
            let state = self.random((rows, layer.state_len()), 1.0)?;
            for plan in passes(rows, 19) {
                let x = self.random((plan.positions(), layer.inner() + channels + heads), 2.0)?;
                let out = self.ops.mamba(&x, &layer, &window, &state, &plan)?;
                self.keep(&out)?;
            }
            self.keep(&window)?;
            self.keep(&state)?;
        }
        Ok(())
    }

    fn mlstm(&mut self) -> Result<()> {
        for (heads, key_size, value_size, rows) in
            [(4, 64, 128, 3), (2, 128, 256, 3), (3, 25, 50, MANY_ROWS)]
        {
            let layer = Mlstm {
                heads,
                key_size,
                value_size,
                input_bias: self.between(heads, -10.0, 1.0)?,
                forget_bias: self.between(heads, 0.0, 6.0)?,
                norm_weight: self.random(heads * value_size, 1.0)?,
            };
            let state = self.random((rows, layer.state_len()), 1.0)?;
            for plan in passes(rows, 19) {
                let width = 2 * heads * (key_size + value_size + 1);
                let x = self.random((plan.positions(), width), 2.0)?;
                let out = self.ops.mlstm(&x, &layer, &state, &plan)?;
                self.keep(&out)?;
            }
            self.keep(&state)?;
        }
        Ok(())
    }

    fn attention(&mut self) -> Result<()> {
        // The first outgrows its cache, and then has more keys than a block has threads.
        for (heads, head_size, pairs, window, has_norms, rows, long) in [
            (1, 96, 24, None, false, 3, 254),
            (2, 128, 64, Some(7), true, 3, 19),
            (2, 256, 0, None, false, 3, 5),
            (3, 6, 1, Some(3), true, MANY_ROWS, 5),
        ] {
            let width = heads * head_size;
            let frequencies = (0..pairs).map(|i| 1e4f32.powf(-(i as f32) / pairs as f32)).collect();
            let norms = [self.norm(width, false)?, self.norm(width, false)?];
            let layer = Attention {
                heads,
                head_size,
                rope: Rope {
                    frequencies,
                    scale: if has_norms { 1.2 } else { 1.0 },
                    neighbours: false,
                },
                window,
                qk_norms: has_norms.then_some(norms),
            };
            let mut cache = self.ops.cache(&layer, rows)?;
            for plan in passes(rows, long) {
                let x = self.random((plan.positions(), 3 * width), 2.0)?;
                let out = self.ops.attention(&x, &layer, &mut cache, &plan)?;
                self.keep(&out)?;
            }
        }
        Ok(())
    }

    fn lookups(&mut self) -> Result<()> {
        let bytes = self.matrix([20, 260], Float::F32, Usage::Table)?;
        let subwords = self.matrix([50, 260], Float::Bf16, Usage::Table)?;
        let (ids, subword_ids) = (self.picks(300, 20), self.picks(300, 50));
        let lookups = [(&bytes, &ids[..]), (&subwords, &subword_ids[..])];
        for tables in [1, 2] {
            let out = self.ops.embed(&lookups[..tables])?;
            self.keep(&out)?;
        }
        let (x, padding) = (self.random((20, 300), 1.0)?, self.random(11, 1.0)?);
        for (width, padding) in [(300, None), (70, None), (300, Some(&padding))] {
            let out = self.ops.gather(&x, &ids[..9], width, padding)?;
            self.keep(&out)?;
        }
        Ok(())
    }

    fn cosines(&mut self) -> Result<()> {
        for (width, rows) in [(1024, 3), (45, MANY_ROWS)] {
            let previous = self.random((rows, width), 1.0)?;
            for plan in passes(rows, 19) {
                let x = self.between((plan.positions(), 2 * width), -1.0, 2.0)?;
                let cosines = self.ops.cosines(&x, &previous, &plan)?;
                self.outputs.extend(cosines);
            }
            self.keep(&previous)?;
        }
        Ok(())
    }

    fn spread(&mut self) -> Result<()> {
        let held = self.random((4, 300), 1.0)?;
        for (plan, rate) in passes(4, 140).into_iter().zip([0.3, 0.0, 0.5]) {
            let mut weight = |_| self.rng.random_bool(rate).then(|| self.rng.random());
            let weights: Vec<_> = (0..plan.positions()).map(&mut weight).collect();
            let boundaries = weights.iter().flatten().count();
            let chunks =
                (boundaries > 0).then(|| self.random((boundaries, 310), 1.0)).transpose()?;
            let out = self.ops.spread(chunks.as_ref(), &weights, &held, &plan)?;
            self.keep(&out)?;
        }
        self.keep(&held)
    }
}
