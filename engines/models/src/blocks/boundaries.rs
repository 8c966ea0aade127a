use anyhow::Result;
use titan_ops::{Input, Linear, PerToken, Plan, StateId, Tensor};

use crate::pass::Pass;

/// How alike each position is to the one before it, by which byte models choose boundaries: the
/// cosine of its k with the previous q.
pub fn boundary_cosines(
    pass: &mut Pass<'_>,
    plan: &Plan,
    x: &Tensor,
    qk_proj: Linear,
    previous_q: StateId,
) -> Result<PerToken<f32>> {
    let qk = pass.ops.linear(x, Input::Plain, qk_proj, None)?;
    let cosines =
        pass.with_states(previous_q, plan, |ops, states| ops.cosines(&qk, states, plan))?;
    Ok(pass.ops.read(&cosines)?.into())
}
