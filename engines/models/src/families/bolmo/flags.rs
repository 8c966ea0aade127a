//! Which ids can be decoded in a step, and the flag that each one gets.

use anyhow::Result;
use titan_ops::{PerToken, Plan, Tensor};

use crate::alphabet::{BOLMO_FIRST_BYTE, BOLMO_FLAG, BOLMO_START};
use crate::pass::Pass;
use crate::sequence::{Cut, Feed, Sequence};

const MAX_COSINE: f32 = 0.999;

/// Encoded ids whose flags are known.
pub struct Flagged {
    pub e: Tensor,
    pub plan: Plan,
    pub flags: PerToken<Cut>,
}

/// A step of generated ids alone, each of which brings its flag.
pub fn generated(pass: &Pass<'_>, plan: &Plan, e: Tensor) -> Flagged {
    let flags = plan.spans.iter().map(|span| generated_flag(&pass.sequences[span.sequence]));
    Flagged { e, plan: plan.clone(), flags: flags.collect() }
}

/// Generated ids, and those of prompts whose next id has come. The last id of each prompt is left
/// waiting in its sequence.
pub fn ready(
    pass: &mut Pass<'_>,
    plan: &Plan,
    mut e: Tensor,
    cosines: &[f32],
) -> Result<Option<Flagged>> {
    let (width, new_rows) = (e.width(), e.rows());
    let lasts: Vec<_> = plan.spans.iter().map(|span| span.rows().end as u32 - 1).collect();
    let lasts = pass.ops.gather(&e, &lasts, None)?;
    let lasts = pass.ops.read(&lasts)?.chunks(width);

    // The ids that were waiting go below the new ones, and `rows` picks from both.
    let (mut waited, mut rows) = (Vec::new(), Vec::new());
    let (mut ready, mut flags) = (Plan::default(), PerToken::new());
    for (span, last) in plan.spans.iter().zip(lasts) {
        let sequence = &mut pass.sequences[span.sequence];
        if sequence.feed == Feed::Decode {
            rows.push(span.start as u32);
            ready.push(span.sequence, span.position, 1);
            flags.push(generated_flag(sequence));
            continue;
        }
        let has_waited = !sequence.pending.is_empty();
        rows.extend(has_waited.then_some((new_rows + waited.len() / width) as u32));
        rows.extend(span.rows().take(span.len - 1).map(|row| row as u32));
        waited.append(&mut sequence.pending);
        sequence.pending.extend_from_slice(last);

        let (count, end) = (span.len - 1 + usize::from(has_waited), span.rows().end);
        let first = span.positions().end - 1 - count;
        ready.push(span.sequence, first, count);
        for (index, cosine) in (first..).zip(&cosines[end - count..end]) {
            let probability = (1.0 - cosine.clamp(-1.0, MAX_COSINE)) / 2.0;
            flags.push(flag(index, probability, probability > 0.5));
        }
    }
    if rows.is_empty() {
        return Ok(None);
    }
    if !waited.is_empty() {
        let waited = pass.ops.write(&waited, width)?;
        e = pass.ops.concat(&e, &waited)?;
    }
    Ok(Some(Flagged { e: pass.ops.gather(&e, &rows, None)?, plan: ready, flags }))
}

/// The last ids of the prompts and texts that end in this step, for which no next id is coming.
pub fn ended(pass: &mut Pass<'_>, plan: &Plan) -> Result<Option<Flagged>> {
    let (mut waited, mut lasts, mut flags) = (Vec::new(), Plan::default(), PerToken::new());
    for span in &plan.spans {
        let (sequence, index) = (&mut pass.sequences[span.sequence], span.positions().end - 1);
        flags.push(match sequence.feed {
            Feed::PromptEnd if index > 0 => {
                drawn_flag(sequence, |log_odds| pass.services.draw(span.sequence, log_odds))
            }
            Feed::PromptEnd | Feed::TextEnd => flag(index, 0.0, false),
            Feed::Prompt | Feed::Text | Feed::Decode => continue,
        });
        lasts.push(span.sequence, index, 1);
        waited.append(&mut sequence.pending);
        sequence.has_drawn_boundaries = true;
    }
    if flags.is_empty() {
        return Ok(None);
    }
    let e = pass.ops.write(&waited, waited.len() / flags.len())?;
    Ok(Some(Flagged { e, plan: lasts, flags }))
}

/// Leaves padding and placeholders no chance of being generated.
pub fn mask(sequence: &mut Sequence) {
    sequence.unmasked_logits.clone_from(&sequence.logits);
    let unused = (0..BOLMO_FIRST_BYTE).filter(|&id| id != BOLMO_START);
    for id in unused.flat_map(|id| [id, id + BOLMO_FLAG]) {
        sequence.logits[id as usize] = f32::NEG_INFINITY;
    }
}

/// The start id is always a patch.
fn flag(index: usize, probability: f32, boundary: bool) -> Cut {
    match index {
        0 => Cut { index, probability: 1.0, boundary: true },
        _ => Cut { index, probability, boundary },
    }
}

fn generated_flag(sequence: &Sequence) -> Cut {
    drawn_flag(sequence, |_| sequence.last_id >= BOLMO_FLAG)
}

/// The flag of a sequence's last id, between the two logits that the position before gave that id.
fn drawn_flag(sequence: &Sequence, draw: impl FnOnce(f32) -> bool) -> Cut {
    let (index, logits) = (sequence.tokens.len() - 1, &sequence.unmasked_logits);
    let id = sequence.tokens[index] as usize;
    let log_odds = logits[id + BOLMO_FLAG as usize] - logits[id];
    flag(index, 1.0 / (1.0 + (-log_odds).exp()), draw(log_odds))
}
