//! How much memory the process may use, and how much of that it needs besides the model.

use titan_runtime::{Demand, Memory, OutOfMemory};

use crate::error::Error;
use crate::options::Options;
use crate::plugins::Plugins;
use crate::system::{memory, process};

const MIB: u64 = 1 << 20;
/// Resident memory is rounded up to this, so that two like runs differ by at most one such step.
const STEP: u64 = 2 * MIB;

/// A budget also pays for the program's code, which the system does not count as taken.
const SLACK: u64 = 16 * MIB;

/// The process as it was measured just before the weights were read.
#[derive(Clone, Copy)]
pub struct ProcessMemory {
    pub memory: Memory,
}

impl ProcessMemory {
    /// None if no budget is given and the system does not tell what is available.
    pub fn measure(options: &Options, plugins: &Plugins) -> Option<Self> {
        let this = Self::quietly(options, plugins)?;
        let Memory { budget, overhead } = this.memory;
        if options.memory.is_some_and(|asked| asked > budget) {
            tracing::warn!(
                "--memory is lowered to the {} MiB that the cgroup allows",
                budget / MIB
            );
        }
        if let Some(available) =
            memory::available().filter(|it| budget > it + SLACK && options.memory.is_some())
        {
            tracing::warn!("--memory is more than the {} MiB that are available", available / MIB);
        }
        let (budget_mib, overhead_mib) = (budget / MIB, overhead / MIB);
        tracing::info!(budget_mib, overhead_mib, "measured the memory");
        Some(this)
    }

    /// As [`Self::measure`], without its warnings.
    pub fn quietly(options: &Options, plugins: &Plugins) -> Option<Self> {
        let resident = process::settled_memory().next_multiple_of(STEP) + options.reserved_memory;
        let budget = within(options.memory.or_else(memory::available)?, memory::hard_limit());
        let overhead = resident + margin(budget) + plugins.reserved_memory();
        Some(Self { memory: Memory { budget, overhead } })
    }

    /// The `--memory` with which another run can do what takes `needed` bytes in this one. That is
    /// more than `needed`, since the margin and the plugins' share grow with the budget.
    pub fn sufficient(&self, needed: u64, plugins: &Plugins) -> u64 {
        // Plugins that were set aside for and then dropped still count, as they will in that run.
        let fixed = needed + STEP - margin(self.memory.budget) - plugins.reserved_memory();
        let cost = |budget| fixed + margin(budget) + plugins.reserved_memory_under(Some(budget));
        let mut budget = 0;
        while budget < cost(budget) {
            budget = cost(budget).next_multiple_of(MIB);
        }
        budget
    }
}

/// Has a lack of memory name the `--memory` that would have been enough. Any other error is
/// returned as it is.
pub fn explain(
    mut error: anyhow::Error,
    process: Option<ProcessMemory>,
    plugins: &Plugins,
) -> anyhow::Error {
    let Some(shortage) = error.downcast_mut::<OutOfMemory>() else { return error };
    let (minimum, overhead) = match process {
        Some(process) => (process.sufficient(shortage.needed, plugins), process.memory.overhead),
        None => (shortage.needed.next_multiple_of(MIB), 0),
    };
    if !matches!(shortage.what, Demand::Other(_)) {
        shortage.needed = minimum;
        return error;
    }
    // This kind of message speaks of the model's own share, and not of the whole budget.
    shortage.needed -= overhead;
    shortage.available = shortage.available.saturating_sub(overhead);
    error.context(Error::needs_memory(minimum))
}

/// The bytes to leave free for code that is not yet paged in, stacks, tokenizing later turns, and
/// the kernel's page tables.
fn margin(budget: u64) -> u64 {
    (8 + budget / (512 * MIB)) * MIB
}

/// A budget that the cgroup would not allow becomes what it does allow.
fn within(budget: u64, hard_limit: Option<u64>) -> u64 {
    hard_limit.filter(|limit| budget > limit + SLACK).unwrap_or(budget)
}

#[test]
fn a_budget_above_the_cgroups_limit_is_lowered_to_it() {
    let limited = |mib| within(mib * MIB, Some(300 * MIB)) / MIB;
    assert_eq!([200, 310, 317, 4000].map(limited), [200, 310, 300, 300]);
    assert_eq!(within(4000 * MIB, None), 4000 * MIB);
}
