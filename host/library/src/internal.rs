//! What this project's own commands need beyond the library's interface.
//!
//! Nothing here is stable. It changes in any release, and shows the types of internal crates.

use std::sync::Arc;

use titan_runtime::Observer;

pub use titan_checkpoint::model_files;

pub use crate::chat_history::ChatHistory;
pub use crate::codec::{Codec, utf8};
pub use crate::conversation::Conversation;
pub use crate::model::{Fit, Inspection, Model, Source, Speed, inspect, pack};
pub use crate::options::{Compiler, InternalOptions, MAX_COUNT, MAX_THREADS};
pub use crate::progress::{NOTICE, Reporter};
pub use crate::standalone_chunkers::chunk_without_model;
pub use crate::stats::{Counters, PluginIdentity};
pub use crate::status::{DenseDetails, Details, ExpertDetails, RankDetails, Status};
pub use crate::store::{Store, StoredModel};
pub use crate::watch::Watcher;
use crate::{
    Engine, ErrorKind, Generation, Options, Passage, PluginStats, Progress, Result, Score,
    ScoreOptions, Session, Stats, Tokenizer, scorer,
};

/// Many answers at once.
pub mod batch {
    pub use titan_runtime::serving::{Counts, RequestId, Reuse, Sizes};

    pub use crate::batch::{Batch, BatchOptions, BatchSetup, Ended, Event, Step};
}

/// An engine as one rank of an MPI job, which the caller has joined.
pub mod mpi {
    pub use crate::model::Membership;
    pub use crate::mpi::{follow, open};
}

/// Plugins by their specs, for commands that run them without a model.
pub mod plugins {
    pub use crate::plugins::{
        DEFAULT_POLICY, DEFAULT_REROUTER, NO_PREDICTOR, PLAIN_POLICY, file_of, limits,
        load_bundled, sandbox, warn_of_changed_pool,
    };
}

/// What the machine offers, and what this process uses of it.
pub mod system {
    pub use crate::system::{Cache, chip, default_threads, host_name, memory, os_version, process};
}

pub trait OptionsExt {
    fn internal(&mut self) -> &mut InternalOptions;
}

impl OptionsExt for Options {
    fn internal(&mut self) -> &mut InternalOptions {
        &mut self.internal
    }
}

pub trait TokenizerExt {
    fn codec(&self) -> &Codec;
}

impl TokenizerExt for Tokenizer {
    fn codec(&self) -> &Codec {
        &self.codec
    }
}

pub trait EngineExt {
    fn status(&self) -> Result<Status>;

    /// Shows `observer` the routing of every token from now on, on the engine's thread.
    fn observe(&self, observer: Observer) -> Result<()>;
}

impl EngineExt for Engine {
    fn status(&self) -> Result<Status> {
        self.handle.call(|model| Ok(model.status()))
    }

    fn observe(&self, observer: Observer) -> Result<()> {
        self.handle.call(|model| model.runtime.observe(observer))
    }
}

pub trait SessionExt {
    /// As [`Session::score`] for one or more of the first passages. Short ones share a step, and
    /// each then has the cost of all.
    fn score_some<'a>(
        &mut self,
        passages: impl Iterator<Item = &'a Passage>,
        options: &ScoreOptions,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Score>>;
}

impl SessionExt for Session {
    fn score_some<'a>(
        &mut self,
        passages: impl Iterator<Item = &'a Passage>,
        options: &ScoreOptions,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Score>> {
        let (mut passages, sequence, asked) = (passages.peekable(), self.sequence, options.clone());
        let Some(&first) = passages.peek() else { return Ok(Vec::new()) };
        let mut room = self.handle.call(move |model| Ok(scorer::shared_tokens(model, &asked)))?;
        let fits =
            |it: &&Passage| room.checked_sub(it.tokens.len()).map(|left| room = left).is_some();
        let (short, top): (Vec<_>, _) =
            (passages.take_while(fits).cloned().collect(), options.logprobs);
        if short.len() > 1 {
            short.iter().try_for_each(|passage| self.handle.check_ids(&passage.tokens))?;
            match self
                .handle
                .call(move |model| scorer::score_together(model, sequence, &short, top))
            {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                scores => return scores,
            }
        }
        Ok(vec![self.score(first.clone(), options, progress)?])
    }
}

/// A result that remembers how the model was set up when it ended.
pub trait HasStatus {
    fn status(&self) -> &Arc<Status>;
}

impl HasStatus for Generation {
    fn status(&self) -> &Arc<Status> {
        &self.status
    }
}

impl HasStatus for Score {
    fn status(&self) -> &Arc<Status> {
        &self.status
    }
}

pub trait ScoreExt {
    /// The scored tokens of each window, and their negative log-likelihood.
    fn windows(&self) -> &[(usize, f64)];
}

impl ScoreExt for Score {
    fn windows(&self) -> &[(usize, f64)] {
        &self.windows
    }
}

/// The library's own error for any other, with the kind of its cause.
pub fn classify(error: &anyhow::Error) -> crate::Error {
    crate::Error::classify(error, ErrorKind::Other)
}

pub trait StatsExt {
    /// The totals of all MPI ranks.
    fn counters(&self) -> &Counters;

    /// The totals of each rank alone.
    fn ranks(&self) -> &[Counters];

    /// What was added after `earlier`, which the same engine must have given before.
    fn after(&self, earlier: &Self) -> Self;
}

impl StatsExt for Stats {
    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn ranks(&self) -> &[Counters] {
        &self.ranks
    }

    fn after(&self, earlier: &Self) -> Self {
        self.since(earlier)
    }
}

pub trait PluginStatsExt {
    fn identity(&self) -> &PluginIdentity;
}

impl PluginStatsExt for PluginStats {
    fn identity(&self) -> &PluginIdentity {
        &self.identity
    }
}
