//! Chunkers with no model behind them.

use anyhow::{Context, Result, bail};
use titan_hooks::{Fault, Position, PositionView, Role, Signal, StageShape, check_decisions};
use titan_runtime::StageChunker;

use crate::chunks::{Chunks, Stage};
use crate::options::Options;
use crate::plugins::Compiled;
use crate::progress::Reporter;
use crate::stats::PluginStats;

const DEFAULT_CHUNKER: &str = "whitespace";

struct NoModel;

impl PositionView for NoModel {}

/// Cuts `text` with each of the plugins as a stage. There is no model's choice to fall back on, so
/// a fault is an error.
pub fn chunk_without_model(
    options: &Options,
    text: &[u8],
    progress: &mut Reporter,
) -> Result<(Chunks, Vec<PluginStats>)> {
    let mut options = options.clone();
    if options.plugins.is_empty() {
        options.plugins.push(DEFAULT_CHUNKER.to_owned());
    }
    let count = options.plugins.len();
    let plugins =
        Compiled::load(&options, options.memory)?.for_stages(count, &[Signal::NextByte])?;
    let chunkers = plugins.chunkers()?;
    if chunkers.len() < count {
        bail!("`none` leaves a stage to the model, and there is no --model");
    }

    let mut stages: Vec<Stage> = Vec::new();
    for (mut hook, chunker) in chunkers.into_iter().zip(plugins.chunker_labels(count)) {
        let shape = StageShape { stage: hook.stage as u32, stages: count as u32, hidden_size: 0 };
        hook.chunker.init(shape).with_context(|| format!("plugin `{}`", hook.chunker.name()))?;
        // Any position may start a chunk, and a list has up to twice the room that it uses.
        let positions = stages.last().map_or(text.len(), |below| below.starts.len());
        crate::system::memory::check_room((2 * size_of::<usize>() * positions) as u64)?;
        let batch = options.usual_chunk();
        let starts = match stages.last() {
            None => decide(&mut hook, text, 0..text.len(), batch, progress),
            Some(below) => decide(&mut hook, text, below.starts.iter().copied(), batch, progress),
        };
        let fault = |cause| Fault::new(Role::Chunker, hook.chunker.name(), &cause);
        stages.push(Stage { chunker, starts: starts.map_err(fault)? });
    }
    Ok((Chunks { bytes: text.len(), stages, used_lookahead: false }, plugins.stats()))
}

/// Those of `offsets` at which a chunk starts. One always does at 0.
fn decide(
    StageChunker { chunker, needs, .. }: &mut StageChunker,
    text: &[u8],
    offsets: impl Iterator<Item = usize>,
    batch: usize,
    progress: &mut Reporter,
) -> Result<Vec<usize>> {
    let position = |offset| Position { offset: offset as u64, probability: 0.0, proposed: false };
    let mut left = offsets.map(position);
    let (mut starts, mut sent) = (Vec::new(), 0);
    chunker.begin_sequence(0)?;
    loop {
        progress.check()?;
        let positions: Vec<_> = left.by_ref().take(batch).collect();
        let Some(last) = positions.last() else { return Ok(starts) };
        let visible = last.offset as usize + usize::from(needs.contains(&Signal::NextByte));
        let mut decisions = Vec::new();
        chunker.decide(0, &text[sent..visible], &positions, &NoModel, &mut decisions)?;
        check_decisions(&positions, &decisions)?;
        sent = visible;
        let answers = positions.iter().zip(decisions);
        let chosen = answers.filter(|(position, it)| it.starts_chunk || position.offset == 0);
        starts.extend(chosen.map(|(position, _)| position.offset as usize));
    }
}
