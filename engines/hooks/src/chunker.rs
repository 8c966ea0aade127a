use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageShape {
    pub stage: u32,
    pub stages: u32,
    pub hidden_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub offset: u64,
    pub probability: f32,
    pub proposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub starts_chunk: bool,
    pub weight: f32,
}

/// What a chunker may ask about the positions that it is deciding.
pub trait PositionView {
    /// Appends the hidden state of `positions[index]`, if there is one.
    fn hidden(&self, _index: u32, _out: &mut Vec<f32>) {}
}

/// Decides where chunks start. An error is a fault, and the caller names the plugin.
pub trait Chunker: Send {
    fn name(&self) -> &str;

    fn init(&mut self, shape: StageShape) -> Result<()>;

    fn begin_sequence(&mut self, sequence: u32) -> Result<()>;

    /// Appends one decision for each position. The caller checks them with [`check_decisions`].
    fn decide(
        &mut self,
        sequence: u32,
        bytes: &[u8],
        positions: &[Position],
        view: &dyn PositionView,
        decisions: &mut Vec<Decision>,
    ) -> Result<()>;
}

/// Holds the answer of [`Chunker::decide`] to the rules of `wit/chunker.wit`.
pub fn check_decisions(positions: &[Position], decisions: &[Decision]) -> Result<()> {
    ensure!(
        decisions.len() == positions.len(),
        "gave {} decisions for {} positions",
        decisions.len(),
        positions.len()
    );
    for (Position { offset, .. }, Decision { weight, .. }) in positions.iter().zip(decisions) {
        ensure!(
            (0.0..=1.0).contains(weight),
            "gave a weight of {weight} at offset {offset}, outside 0 to 1"
        );
    }
    Ok(())
}
