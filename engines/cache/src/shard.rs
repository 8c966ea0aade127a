/// The experts that one rank owns, in every layer. They are dealt out in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertShard {
    pub rank: usize,
    pub ranks: usize,
}

impl ExpertShard {
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    pub fn owns(self, expert: usize) -> bool {
        expert % self.ranks == self.rank
    }

    /// How many of a layer's `experts` it has.
    pub fn count(self, experts: usize) -> usize {
        experts.saturating_sub(self.rank).div_ceil(self.ranks)
    }

    /// The shards of the ranks after the first.
    pub fn followers(self) -> impl Iterator<Item = Self> {
        (1..self.ranks).map(move |rank| Self { rank, ..self })
    }
}
