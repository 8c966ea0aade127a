//! From a router's logits to picks and weights, and from the experts' outputs to their sum.

use anyhow::Result;
use mlx_rs::{Array, Dtype, ops};
use titan_ops::RoutingRule;

use crate::raw::slice;
use crate::values::scale;

/// [rows, top-k]. The sort is stable, so the picks are in the host's order.
pub fn top_k(rule: RoutingRule, logits: &Array) -> Result<Array> {
    let order = ops::argsort_axis(logits.as_dtype(Dtype::Float32)?.negative()?, 1)?;
    slice(&order, 1, 0..rule.top_k, 1)
}

/// The weight that a rule gives each pick, in f32.
pub fn weigh(rule: RoutingRule, logits: &Array, picks: &Array) -> Result<Array> {
    let logits = logits.as_dtype(Dtype::Float32)?;
    Ok(match rule.normalise {
        true => ops::softmax_axis(logits.take_along_axis(picks, 1)?, 1, true)?,
        false => ops::softmax_axis(&logits, 1, true)?.take_along_axis(picks, 1)?,
    })
}

/// `x + factor * Σ weight * output`, where `outputs` is in the order of the picks.
pub fn combine(x: &Array, outputs: &Array, weights: &Array, factor: f32) -> Result<Array> {
    let outputs = outputs.reshape(&[weights.dim(0), weights.dim(1), -1])?;
    let sum = outputs.multiply(weights.expand_dims(2)?)?.sum_axis(1, false)?;
    Ok(x.add(scale(&sum, factor)?)?)
}
