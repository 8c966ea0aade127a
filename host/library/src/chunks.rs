//! Where a byte model cut a text.

/// Where a byte model cut a text into chunks, at each of its stages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunks {
    /// The length of the text in bytes.
    pub bytes: usize,
    /// The outermost stage comes first. Each later one joins chunks of the one before it.
    pub stages: Vec<Stage>,
    /// Whether a cut could depend on a byte that the model had yet to predict, which flatters a score.
    pub used_lookahead: bool,
}

/// The chunks of one stage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// The plugin that chose them, with its parameters, or `own` for the model's own choice.
    pub chunker: String,
    /// The offsets in the text at which chunks start, ascending from 0.
    pub starts: Vec<usize>,
}

impl Chunks {
    /// Adds the chunks of the text that follows.
    pub(crate) fn append(&mut self, next: Self) {
        for (stage, next) in self.stages.iter_mut().zip(next.stages) {
            stage.starts.extend(next.starts.iter().map(|start| self.bytes + start));
        }
        self.bytes += next.bytes;
        self.used_lookahead |= next.used_lookahead;
    }
}
