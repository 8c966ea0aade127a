//! An engine as one rank of an MPI job. Rank 0 leads, and the others compute experts for it.

use anyhow::Result;
use titan_runtime::Link;

use crate::engine::Engine;
use crate::loader::Loader;
use crate::model::Membership;
use crate::options::Options;
use crate::progress::Progress;
use crate::system::{self, memory};

/// As [`Loader::open`], for the one model that this rank loads. `neighbours` is the number of ranks
/// on this machine, this one included.
pub fn open(
    model: &str,
    options: &Options,
    rank: Membership,
    neighbours: usize,
    progress: &mut dyn Progress,
) -> crate::Result<Loader> {
    Loader::open_as(Some(rank), model, &share_machine(options.clone(), neighbours), progress)
}

/// Carries out the orders of rank 0 until it stops. `after_order` runs on the engine's thread.
pub fn follow(engine: &Engine, mut link: Box<dyn Link>, after_order: fn()) -> Result<()> {
    engine.handle.worker.call(move |model| {
        while model.runtime.follow(&mut *link)? {
            model.refresh_plugins();
            after_order();
        }
        Ok(())
    })
}

/// Ranks on one machine must not each take all of its cores and memory.
fn share_machine(mut options: Options, neighbours: usize) -> Options {
    let allowed = system::default_threads();
    let share = (system::physical_cores().unwrap_or(allowed) / neighbours).max(1);
    if options.threads.is_none() && allowed < share {
        tracing::warn!(
            "this rank may use only {allowed} of {share} cores; try mpirun --bind-to none"
        );
    }
    options.threads.get_or_insert(share.min(allowed));
    if neighbours > 1 && options.memory.is_none() {
        options.memory = memory::available().map(|bytes| bytes / neighbours as u64);
    }
    options
}
