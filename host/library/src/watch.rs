//! `--watch`: notices new builds of plugin files, and loads them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::plugins::{self, Compiled, Plugins};
use crate::progress::NOTICE;
use crate::system::process;

/// A file counts as written once it has stayed the same for this long.
const POLL: Duration = Duration::from_millis(100);

/// The inode, the size, and the time of the last change, which a copy cannot preserve.
type Stamp = (u64, u64, i64, i64);

/// Waits for plugin files to change.
pub struct Watcher {
    files: Vec<PathBuf>,
    /// The files as they were last reported; none where one was missing.
    reported: Option<Vec<Stamp>>,
}

impl Watcher {
    /// Watches those of `specs` that are files. Make it before loading them, to miss no change.
    pub fn new(specs: &[String]) -> Result<Self> {
        let files = specs.iter().filter_map(|spec| plugins::file_of(spec));
        let files: Vec<_> = files.unique().map(Path::to_owned).collect();
        ensure!(!files.is_empty(), "--watch needs a --plugin that is a file, and that exists");
        Ok(Self { reported: stamps(&files), files })
    }

    /// The files, for messages.
    pub fn names(&self) -> String {
        self.files.iter().map(|file| file.display()).join(", ")
    }

    /// Returns when a file has changed and all are there, or with the error of `go_on`.
    pub fn wait(&mut self, go_on: impl Fn() -> Result<()>) -> Result<()> {
        let mut before = None;
        loop {
            go_on()?;
            let now = stamps(&self.files);
            if now.is_some() && now == before && now != self.reported {
                self.reported = now;
                return Ok(());
            }
            before = now;
            thread::sleep(POLL);
        }
    }
}

fn stamps(files: &[PathBuf]) -> Option<Vec<Stamp>> {
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    files.iter().map(|file| fs::metadata(file).ok().map(stamp)).collect()
}

/// Loads a run's plugins again after each change, on a thread, so that compiling holds up no token.
pub struct Reloader {
    loaded: Receiver<Result<Plugins>>,
    /// The thread ends once this is dropped.
    _alive: Arc<()>,
}

impl Reloader {
    pub fn start(
        mut watcher: Watcher,
        compile: impl Fn() -> Result<Compiled> + Send + 'static,
        start: impl Fn(Compiled) -> Result<Plugins> + Send + 'static,
    ) -> Result<Self> {
        // With no queue, at most one spare set of plugins is in memory.
        let (sender, loaded) = mpsc::sync_channel(0);
        let alive = Arc::new(());
        let owner: Weak<()> = Arc::downgrade(&alive);
        let go_on = move || {
            ensure!(owner.strong_count() > 0, "the run is over");
            Ok(())
        };
        thread::Builder::new().spawn(move || {
            while watcher.wait(&go_on).is_ok() && sender.send(compile().and_then(&start)).is_ok() {}
        })?;
        Ok(Self { loaded, _alive: alive })
    }

    /// The outcome of a load that has finished since the last call.
    pub fn poll(&self) -> Option<Result<Plugins>> {
        self.loaded.try_recv().ok()
    }
}

/// Logs how a swap went. `plugins` are those that run now.
pub fn announce(outcome: Result<()>, plugins: &Plugins) {
    // Whichever set was dropped, the next build needs its memory.
    process::settled_memory();
    match outcome {
        Ok(()) => {
            let mut labels = plugins.iter().map(|running| running.plugin.full_label()).unique();
            tracing::info!(target: NOTICE, "reloaded {}", labels.join(" and "));
        }
        Err(error) => tracing::warn!("{error:#}; keeping the old build"),
    }
}
