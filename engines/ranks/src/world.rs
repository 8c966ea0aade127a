//! The MPI job, in a build that has it. Any thread may use it, but only one at a time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mpi::Threading;
use mpi::environment::Universe;
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Source};
use titan_cache::ExpertShard;
use titan_runtime::Link;

/// How long a wait keeps its core. Most waits within a token are shorter.
const SPIN: Duration = Duration::from_millis(2);
/// A longer wait naps for this part of its length so far, and so overruns by no more.
const NAP_DIVISOR: u32 = 32;
/// For a message that may be hours away.
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// A large message moves only while both of its ends are awake.
const LONGEST_NAP_IN_FLIGHT: Duration = Duration::from_micros(50);
/// Followers that have been told to stop only have to free their memory.
const PARTING: Duration = Duration::from_secs(20);

/// Dropping it without [`World::leave`], as in a panic, ends the whole job.
pub struct World {
    universe: Option<Universe>,
    neighbours: usize,
}

impl World {
    pub fn join() -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .context("MPI was started already")?;
        ensure!(threading >= Threading::Serialized, "this MPI was built without threads");
        let (world, launched) = (universe.world(), crate::launched().ranks);
        ensure!(
            world.size() as usize == launched,
            "mpirun started {launched} ranks, and MPI sees {}; \
             use the mpirun of the MPI that this was built with",
            world.size()
        );
        let neighbours = world.split_shared(0).size() as usize;
        Ok(Self { universe: Some(universe), neighbours })
    }

    pub fn link(&self) -> Box<dyn Link> {
        Box::new(MpiLink)
    }

    /// The ranks on this machine, this one included.
    pub fn neighbours(&self) -> usize {
        self.neighbours
    }

    /// Waits for the other ranks to leave too. No link may be used afterwards.
    pub fn leave(&mut self) -> Result<()> {
        let (world, started) = (SimpleCommunicator::world(), Instant::now());
        let mut barrier = world.immediate_barrier();
        while let Err(pending) = barrier.test() {
            if world.rank() == 0 && started.elapsed() > PARTING {
                // The job is about to be aborted, and a pending request cannot be dropped.
                std::mem::forget(pending);
                bail!("the other ranks did not stop");
            }
            barrier = pending;
            pause(started, LONGEST_NAP);
        }
        self.universe = None;
        Ok(())
    }

    /// Ends every rank, and `mpirun` with this status.
    pub fn abort(&self, code: u8) -> ! {
        SimpleCommunicator::world().abort(code.into())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.universe.is_some() {
            self.abort(1);
        }
    }
}

/// MPI's own waits spin for as long as they last, so these poll. A failed call aborts the job.
struct MpiLink;

impl Link for MpiLink {
    fn shard(&self) -> ExpertShard {
        let world = SimpleCommunicator::world();
        ExpertShard { rank: world.rank() as usize, ranks: world.size() as usize }
    }

    fn send(&mut self, to: usize, message: &[u8]) -> Result<()> {
        ensure!(
            i32::try_from(message.len()).is_ok(),
            "a message is over MPI's limit of 2 GiB; lower --prefill-chunk"
        );
        let world = SimpleCommunicator::world();
        let rank = world.process_at_rank(to as i32);
        request::scope(|scope| complete(rank.immediate_send(scope, message)));
        Ok(())
    }

    fn receive(&mut self, from: usize, message: &mut Vec<u8>) -> Result<()> {
        let world = SimpleCommunicator::world();
        let (rank, started) = (world.process_at_rank(from as i32), Instant::now());
        let (matched, status) = loop {
            match rank.immediate_matched_probe() {
                Some(found) => break found,
                None => pause(started, LONGEST_NAP),
            }
        };
        let bytes = status.count(u8::equivalent_datatype());
        message.resize(bytes as usize, 0);
        request::scope(|scope| {
            complete(matched.immediate_matched_receive_into(scope, &mut message[..]));
        });
        Ok(())
    }
}

fn complete<'a>(mut request: Request<'a, [u8], impl Scope<'a>>) {
    let started = Instant::now();
    while let Err(pending) = request.test() {
        request = pending;
        pause(started, LONGEST_NAP_IN_FLIGHT);
    }
}

fn pause(started: Instant, longest: Duration) {
    match started.elapsed() {
        // The disk's readers may want the core.
        waited if waited < SPIN => thread::yield_now(),
        waited => thread::sleep((waited / NAP_DIVISOR).min(longest)),
    }
}
