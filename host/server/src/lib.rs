//! OpenAI's HTTP interface in front of one model. `docs/serve.md` describes what clients see.
//!
//! Three threads share the work. One speaks HTTP, one parses and tokenizes, and the caller's runs
//! the [`Executor`]. They meet in a bounded queue, and the engine never waits for a client.

mod access;
mod config;
mod connections;
mod delivery;
mod error;
mod metrics;
mod model;
mod queue;
mod request;
mod routes;
mod shapes;
mod state;
mod stop;
mod upload;
mod worker;
mod write_timeout;

use std::net::TcpListener;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};

pub use config::{Access, Card, Config, Limits};
pub use model::{
    Answer, Encoder, Executor, Faults, PluginWork, Prompt, Request, Settings, TooLong, Work,
};

use metrics::Metrics;
use queue::Queue;
use state::Server;
use upload::Room;

/// Answers clients until `should_stop`, which is polled, or until the engine cannot go on.
pub fn serve(
    listener: TcpListener,
    config: Config,
    encoder: Box<dyn Encoder>,
    engine: &mut dyn Executor,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> Result<()> {
    ensure!(!config.card.names.is_empty(), "the model has no name");
    let metrics = Arc::new(Metrics::new());
    let server = &Arc::new(Server {
        queue: Arc::new(Queue::new(config.limits.queue, metrics.clone())),
        room: Room::new(config.limits.room()),
        started: shapes::unix_time().as_secs(),
        config,
        encoder,
        metrics,
    });
    let speak = move || {
        let _closing = Closing(&server.queue);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(1).build()?;
        runtime.block_on(connections::run(listener, server, should_stop))
    };
    thread::scope(|scope| {
        let http = thread::Builder::new().name("http".into()).spawn_scoped(scope, speak)?;
        let closing = Closing(&server.queue);
        let worked = worker::work(server, engine);
        drop(closing);
        let spoke = http.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        worked.and(spoke.context("cannot serve HTTP"))
    })
}

/// However one thread ends, a closed queue ends the other.
struct Closing<'a>(&'a Queue);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}
