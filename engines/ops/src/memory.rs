use std::fmt;

/// Something was refused before it was allocated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    pub what: Demand,
    /// The budget that would have been enough, in bytes.
    pub needed: u64,
    pub available: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Demand {
    /// A model with experts, its fewest slots, and one sequence of this many tokens.
    Model { tokens: usize },
    /// The slots that the user asked for.
    Capacity,
    /// Sequences of this many tokens in all. They are unchanged, and can be cut back.
    Tokens(usize),
    /// Anything else, in words.
    Other(String),
}

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = self.needed.div_ceil(MIB);
        // Rounded down, in the largest unit that leaves something.
        let budget = match self.available {
            bytes @ ..KIB => format!("{bytes} B"),
            bytes @ KIB..MIB => format!("{} KiB", bytes / KIB),
            bytes @ MIB.. => format!("{} MiB", bytes / MIB),
        };
        let too_small = format!("a memory budget of {budget} is too small: the minimum for this");
        match &self.what {
            Demand::Model { tokens: ..=1 } => write!(f, "{too_small} model is {needed} MiB"),
            Demand::Model { tokens } => {
                write!(f, "{too_small} model and {tokens} tokens is {needed} MiB")
            }
            Demand::Capacity => write!(f, "{too_small} capacity is {needed} MiB"),
            Demand::Tokens(tokens) => write!(
                f,
                "{tokens} tokens need at least {needed} MiB of memory, and the budget is {budget}"
            ),
            Demand::Other(what) => {
                let has = self.available / MIB;
                write!(f, "out of memory: {what} needs {needed} MiB, and {has} MiB is available")
            }
        }
    }
}

impl std::error::Error for OutOfMemory {}
