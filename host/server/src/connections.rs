//! Accepting connections, and closing them. `axum::serve` would limit neither their number nor
//! their time.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::BUFFER_BYTES;
use crate::state::ServerState;
use crate::write_timeout::WriteTimeout;
use crate::{Limits, routes};

const POLL: Duration = Duration::from_millis(50);
/// How long open connections get to receive the error that says the server is shutting down.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns once `should_stop` or a closed queue has said so, and the connections have ended.
pub async fn run(
    listener: std::net::TcpListener,
    server: &Arc<ServerState>,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let (router, limits) = (routes::router(server), server.config.limits);
    let (closing, closed) = watch::channel(());
    let mut open = JoinSet::new();
    while !should_stop() && !server.queue.is_closed() {
        tokio::select! {
            // Past the limit, clients wait in the system's backlog.
            accepted = listener.accept(), if open.len() < limits.connections() => match accepted {
                Ok((stream, _)) => {
                    open.spawn(serve_connection(stream, router.clone(), limits, closed.clone()));
                }
                Err(error) => {
                    tracing::info!("cannot accept a connection: {error}");
                    sleep(POLL).await;
                }
            },
            Some(_) = open.join_next() => {}
            () = sleep(POLL) => {}
        }
    }

    drop((listener, closing));
    if !server.queue.is_closed() {
        join_within(limits.grace, &mut open).await;
        server.queue.close();
    }
    join_within(SHUTDOWN_TIMEOUT, &mut open).await;
    Ok(())
}

async fn join_within(time: Duration, open: &mut JoinSet<()>) {
    let _ = timeout(time, async { while open.join_next().await.is_some() {} }).await;
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    limits: Limits,
    mut closed: watch::Receiver<()>,
) {
    // Each token is a small write, which should not wait for the next.
    let _ = stream.set_nodelay(true);
    let io = TokioIo::new(WriteTimeout::new(stream, limits.client_timeout));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.client_timeout)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(io, TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    let outcome = tokio::select! {
        outcome = &mut connection => outcome,
        _ = closed.changed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!("a connection ended: {error}");
    }
}
