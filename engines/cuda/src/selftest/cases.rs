//! Each case has the head sizes of the published models, and awkward ones that divide nothing.

use anyhow::Result;
use rand::Rng;
use titan_checkpoint::{Float, Rope};
use titan_ops::{Attention, Input, Linear, Mamba, Mlstm, Precision, StateKind, Usage};

use super::inputs::Bench;
use super::parameters::Parameters;

/// Calls to a back end that has loaded the case's parameters.
pub type Part = Box<dyn Fn(&mut Bench<'_>) -> Result<()>>;

/// More sequences than one launch takes.
const MANY: usize = 34;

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

    /// Declares the case's weights and states, and gives the calls that use them.
    pub fn script(self, parameters: &mut Parameters) -> Vec<Part> {
        match self {
            Self::Product(float, _) => [(32, 2048, Usage::Linear), (19, 1030, Usage::Boundaries)]
                .map(|shape| products(parameters, float, shape))
                .into(),
            Self::Norm => [(1536, false), (70, true)].map(|shape| norms(parameters, shape)).into(),
            Self::Mamba => [[32, 128, 4, 3], [3, 6, 5, MANY], [1, 256, 2, 3]]
                .map(|shape| mamba(parameters, shape))
                .into(),
            Self::Mlstm => [[4, 64, 128, 3], [2, 128, 256, 3], [3, 25, 50, MANY]]
                .map(|shape| mlstm(parameters, shape))
                .into(),
            // The first outgrows its cache, and then has more keys than a block has threads. The
            // last moves to a smaller ring, and then passes the ring's end.
            Self::Attention(_) => [
                ([1, 96, 24], None, false, [3, 254]),
                ([2, 128, 64], Some(7), true, [3, 19]),
                ([2, 256, 0], None, false, [3, 5]),
                ([3, 6, 1], Some(3), true, [MANY, 5]),
                ([1, 8, 2], Some(20), false, [3, 122]),
            ]
            .map(|(shape, window, has_norms, batch)| {
                attention(parameters, shape, window, has_norms, batch)
            })
            .into(),
            Self::Lookups => vec![lookups(parameters)],
            Self::Cosines => [[1024, 3], [45, MANY]].map(|shape| cosines(parameters, shape)).into(),
            Self::Spread => vec![spread(parameters)],
        }
    }
}

fn products(
    parameters: &mut Parameters,
    float: Float,
    (rows, cols, usage): (usize, usize, Usage),
) -> Part {
    let bias = (rows == 19).then(|| parameters.vector(rows, -1.0..1.0));
    let linear = Linear { weight: parameters.matrix([rows, cols], float, usage), bias };
    let [rms, layer] = [false, true].map(|has_bias| Input::Normed(parameters.norm(cols, has_bias)));
    let inputs = [Input::Plain, rms, layer, Input::SwiGlu, Input::Gelu];
    Box::new(move |bench| {
        // The last goes to cuBLAS.
        for positions in [1, 7, 33] {
            for (index, input) in inputs.into_iter().enumerate() {
                let width = if matches!(input, Input::SwiGlu) { 2 * cols } else { cols };
                let x = bench.random([positions, width], -1.5..2.0)?;
                let residual = bench.random([positions, rows], -1.0..1.0)?;
                let residual = index.is_multiple_of(2).then_some(&residual);
                let out = bench.ops.linear(&x, input, linear, residual)?;
                bench.keep(&out)?;
            }
        }
        Ok(())
    })
}

fn norms(parameters: &mut Parameters, (width, is_layer_norm): (usize, bool)) -> Part {
    let norm = parameters.norm(width, is_layer_norm);
    Box::new(move |bench| {
        let x = bench.random([5, width], -1.0..3.0)?;
        for residual in [None, Some(&bench.random([5, width], -1.0..1.0)?)] {
            let out = bench.ops.norm(&x, norm, residual)?;
            bench.keep(&out)?;
        }
        Ok(())
    })
}

fn mamba(parameters: &mut Parameters, [heads, state_size, taps, sequences]: [usize; 4]) -> Part {
    let channels = heads * Mamba::HEAD_SIZE + 2 * state_size;
    let layer = Mamba {
        heads,
        state_size,
        taps,
        conv_weight: parameters.vector(taps * channels, -0.7..0.7),
        conv_bias: parameters.vector(channels, -0.5..0.5),
        dt_bias: parameters.vector(heads, -3.0..0.0),
        a: parameters.vector(heads, -2.0..-0.1),
        d: parameters.vector(heads, -1.0..1.0),
    };
    let state = parameters.state(StateKind::Recurrent(layer.state_len()));
    Box::new(move |bench| {
        let left = bench.steps(state, [sequences, 19], |bench, states, plan| {
            let x = bench.random([plan.rows(), layer.inner() + channels + heads], -2.0..2.0)?;
            bench.ops.mamba(&x, &layer, states, plan)
        })?;
        bench.keep_recurrent(&left)
    })
}

fn mlstm(
    parameters: &mut Parameters,
    [heads, key_size, value_size, sequences]: [usize; 4],
) -> Part {
    let layer = Mlstm {
        heads,
        key_size,
        value_size,
        input_bias: parameters.vector(heads, -10.0..1.0),
        forget_bias: parameters.vector(heads, 0.0..6.0),
        norm_weight: parameters.vector(heads * value_size, -1.0..1.0),
    };
    let state = parameters.state(StateKind::Recurrent(layer.state_len()));
    let width = 2 * heads * (key_size + value_size + 1);
    Box::new(move |bench| {
        let left = bench.steps(state, [sequences, 19], |bench, states, plan| {
            let x = bench.random([plan.rows(), width], -2.0..2.0)?;
            bench.ops.mlstm(&x, &layer, states, plan)
        })?;
        bench.keep_recurrent(&left)
    })
}

fn attention(
    parameters: &mut Parameters,
    [heads, head_size, pairs]: [usize; 3],
    window: Option<usize>,
    has_norms: bool,
    batch: [usize; 2],
) -> Part {
    let width = heads * head_size;
    let frequencies = (0..pairs).map(|i| 1e4f32.powf(-(i as f32) / pairs as f32)).collect();
    let rope = Rope { frequencies, scale: if has_norms { 1.2 } else { 1.0 }, neighbours: false };
    let qk_norm = has_norms.then(|| [(); 2].map(|()| parameters.norm(width, false)));
    let mut layer = Attention { window, qk_norm, ..Attention::new(heads, head_size, rope) };
    if has_norms {
        layer.scale *= 0.7;
    }
    let state = parameters.state(StateKind::Kv(layer));
    Box::new(move |bench| {
        let left = bench.steps(state, batch, |bench, states, plan| {
            let x = bench.random([plan.rows(), 3 * width], -2.0..2.0)?;
            bench.ops.attention(x, state, states, plan)
        });
        left.map(drop)
    })
}

fn lookups(parameters: &mut Parameters) -> Part {
    let bytes = parameters.matrix([20, 260], Float::F32, Usage::Table);
    let subwords = parameters.matrix([50, 260], Float::Bf16, Usage::Table);
    let padding = parameters.vector(11, -1.0..1.0);
    Box::new(move |bench| {
        let (ids, subword_ids) = (bench.picks(300, 20), bench.picks(300, 50));
        let lookups = [(bytes, &ids[..]), (subwords, &subword_ids[..])];
        for tables in [1, 2] {
            let out = bench.ops.embed(&lookups[..tables])?;
            bench.keep(&out)?;
        }
        for (width, padding) in [(300, None), (70, None), (300, Some(padding))] {
            let x = bench.random([20, width], -1.0..1.0)?;
            let out = bench.ops.gather(&x, &ids[..9], padding)?;
            bench.keep(&out)?;
        }
        let (above, below) = (bench.random([3, 70], -1.0..1.0)?, bench.random([2, 70], -1.0..1.0)?);
        let out = bench.ops.concat(&above, &below)?;
        bench.keep(&out)
    })
}

fn cosines(parameters: &mut Parameters, [width, sequences]: [usize; 2]) -> Part {
    let state = parameters.state(StateKind::Recurrent(width));
    Box::new(move |bench| {
        let left = bench.steps(state, [sequences, 19], |bench, states, plan| {
            let x = bench.random([plan.rows(), 2 * width], -1.0..2.0)?;
            bench.ops.cosines(&x, states, plan)
        })?;
        bench.keep_recurrent(&left)
    })
}

fn spread(parameters: &mut Parameters) -> Part {
    let state = parameters.state(StateKind::Recurrent(300));
    Box::new(move |bench| {
        let mut rates = [0.3, 0.0, 0.5].into_iter();
        let left = bench.steps(state, [4, 140], |bench, states, plan| {
            let rate = rates.next().expect("each step has a rate");
            let weight = |_| bench.rng.random_bool(rate).then(|| bench.rng.random());
            let weights: Vec<_> = (0..plan.rows()).map(weight).collect();
            let boundaries = weights.iter().flatten().count();
            let chunks = (boundaries > 0).then(|| bench.random([boundaries, 310], -1.0..1.0));
            bench.ops.spread(chunks.transpose()?.as_ref(), &weights, 300, states, plan)
        })?;
        bench.keep_recurrent(&left)
    })
}
