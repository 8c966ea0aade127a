//! A process as one rank of an MPI job. Rank 0 leads, and the others compute experts for it.

use std::sync::Arc;

use anyhow::{Context, Result};
use titan_ranks::World;

use crate::engine::Engine;
use crate::loader::Loader;
use crate::options::Options;
use crate::progress::Progress;
use crate::system::{self, memory};
use crate::worker::{Local, Worker};

/// This process's place in the job. MPI is started on the thread where the model will live, and
/// is called from no other.
pub struct MpiJob {
    worker: Arc<Worker>,
    /// The number of ranks on this machine, this one included.
    neighbours: usize,
    build: String,
}

impl MpiJob {
    /// Starts MPI. `build` names this program's build, which must be the same on every rank.
    pub fn join(build: String) -> Result<Self> {
        let worker = Arc::new(Worker::spawn()?);
        let neighbours =
            worker.call(|local| Ok(local.world.insert(World::join()?).neighbours()))?;
        Ok(Self { worker, neighbours, build })
    }

    /// As [`Loader::open`], for the one model that this rank loads.
    pub fn open(
        &self,
        model: &str,
        options: &Options,
        progress: &mut dyn Progress,
    ) -> crate::Result<Loader> {
        let rank = Some((self.worker.clone(), self.build.clone()));
        Loader::open_on(rank, model, &self.share_machine(options.clone()), progress)
    }

    /// Carries out the orders of rank 0 until it stops. `after_order` runs on the engine's thread.
    pub fn follow(&self, _engine: Engine, after_order: fn()) -> Result<()> {
        self.worker.call(move |local| {
            let mut link = world(local)?.link();
            let model = local.model()?;
            while model.runtime.follow(&mut *link)? {
                model.refresh_plugins();
                after_order();
            }
            Ok(())
        })
    }

    /// Waits for the other ranks to leave too. The engine must have been dropped.
    pub fn leave(&self) -> Result<()> {
        self.worker.call(|local| world(local)?.leave())
    }

    /// Ends every rank, and `mpirun` with this status.
    pub fn abort(&self, code: u8) {
        // It returns only if the thread has panicked, which has ended the job already.
        let _ = self.worker.call::<()>(move |local| world(local)?.abort(code));
    }

    /// Ranks on one machine must not each take all of its cores and memory.
    fn share_machine(&self, mut options: Options) -> Options {
        let allowed = system::default_threads();
        let share = (system::physical_cores().unwrap_or(allowed) / self.neighbours).max(1);
        if options.threads.is_none() && allowed < share {
            tracing::warn!(
                "this rank may use only {allowed} of {share} cores; try mpirun --bind-to none"
            );
        }
        options.threads.get_or_insert(share.min(allowed));
        if self.neighbours > 1 && options.memory.is_none() {
            options.memory = memory::available().map(|bytes| bytes / self.neighbours as u64);
        }
        options
    }
}

fn world(local: &mut Local) -> Result<&mut World> {
    local.world.as_mut().context("MPI has not been started")
}
