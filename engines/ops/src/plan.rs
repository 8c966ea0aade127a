use std::ops::Range;

use smallvec::SmallVec;

/// A list with an item for each token or sequence of a step. It stays on the stack at the sizes of
/// decoding, so that a decode step allocates nothing.
pub type PerToken<T> = SmallVec<[T; 32]>;

/// Consecutive positions of one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub sequence: usize,
    /// Its first row in the step's tensors.
    pub start: usize,
    /// At least 1.
    pub len: usize,
    /// How many positions of this sequence the layer has had before.
    pub position: usize,
}

impl Span {
    pub fn rows(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.len
    }
}

/// Whose positions a step's tensors hold. A sequence has one span at most, in any order.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub spans: PerToken<Span>,
}

impl Plan {
    /// Adds `len` positions of a sequence, from `position` on. It adds no span for none.
    pub fn push(&mut self, sequence: usize, position: usize, len: usize) {
        if len > 0 {
            self.spans.push(Span { sequence, start: self.rows(), len, position });
        }
    }

    pub fn rows(&self) -> usize {
        self.spans.last().map_or(0, |span| span.start + span.len)
    }

    /// The length that the longest sequence reaches.
    pub fn longest(&self) -> usize {
        self.spans.iter().map(|span| span.positions().end).max().unwrap_or(0)
    }
}
