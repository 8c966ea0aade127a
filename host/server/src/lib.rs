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
mod response;
mod routes;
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
use state::ServerState;
use upload::BodyBudget;

/// Answers clients until `should_stop`, which is polled, or until the engine cannot go on.
pub fn serve(
    listener: TcpListener,
    config: Config,
    encoder: Box<dyn Encoder>,
    executor: &mut dyn Executor,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> Result<()> {
    ensure!(!config.card.names.is_empty(), "the model has no name");
    let metrics = Arc::new(Metrics::new());
    let server = &Arc::new(ServerState {
        queue: Arc::new(Queue::new(config.limits.queue, metrics.clone())),
        body_budget: BodyBudget::new(config.limits.body_budget()),
        started: response::unix_time().as_secs(),
        config,
        encoder,
        metrics,
    });
    let serve_http = move || {
        let _closing = CloseOnDrop(&server.queue);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(1).build()?;
        runtime.block_on(connections::run(listener, server, should_stop))
    };
    thread::scope(|scope| {
        let http = thread::Builder::new().name("http".into()).spawn_scoped(scope, serve_http)?;
        let closing = CloseOnDrop(&server.queue);
        let worked = worker::work(server, executor);
        drop(closing);
        let served = http.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        worked.and(served.context("cannot serve HTTP"))
    })
}

/// Closes the queue however its thread ends, which makes the other thread end too.
struct CloseOnDrop<'a>(&'a Queue);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}
