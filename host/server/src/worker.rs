//! The engine's thread.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use crate::error::Error;
use crate::queue::{Finish, Job};
use crate::request::Delivery;
use crate::state::ServerState;
use crate::stop::StopFilter;
use crate::{Answer, Executor, TooLong};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Returns when the queue closes, or when the engine cannot go on.
pub fn work(server: &ServerState, executor: &mut dyn Executor) -> Result<()> {
    while !server.queue.is_closed() {
        executor.upkeep()?;
        server.metrics.add_work(executor.take_work());
        if let Some(job) = server.queue.next(UPKEEP_INTERVAL) {
            run(server, executor, &job);
        }
    }
    Ok(())
}

fn run(server: &ServerState, executor: &mut dyn Executor, job: &Job) {
    let ServerState { metrics, queue, .. } = server;
    let mut filter = StopFilter::new(&job.parsed.stops);
    let (mut started, mut cut_off) = (false, false);
    metrics.running.set(1);
    let outcome = executor.generate(&job.parsed.request, &mut |piece| {
        if !piece.is_empty() && !std::mem::replace(&mut started, true) {
            metrics.first_token.observe(job.arrived.elapsed().as_secs_f64());
        }
        send_text(job, &filter.push(piece));
        cut_off |= job.progress.is_closed() || queue.is_closed();
        match cut_off || filter.has_stopped() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    send_text(job, &filter.finish());

    // The metrics are updated before the client hears of the end, since it may read them at once.
    metrics.add_work(executor.take_work());
    metrics.running.set(0);
    outcome.iter().for_each(|answer| metrics.add_tokens(&job.parsed.request, answer));
    let (label, finish) = match outcome {
        Ok(_) if cut_off => ("cancelled", Err(Error::shutting_down())),
        Ok(answer) => {
            let finish = finish_of(server, job, &answer, filter.has_stopped());
            (finish.reason, Ok(finish))
        }
        Err(error) if error.is::<TooLong>() => ("error", Err(Error::too_long(error))),
        Err(error) => {
            tracing::warn!("a request failed: {error:#}");
            ("error", Err(Error::internal(error)))
        }
    };
    metrics.finished(label);
    job.end(finish);
}

fn send_text(job: &Job, text: &str) {
    job.progress.send_if_modified(|progress| {
        progress.text.push_str(text);
        // Waking the other thread for nothing would take a core from the engine.
        !text.is_empty() && job.parsed.delivery != Delivery::Whole
    });
}

fn finish_of(server: &ServerState, job: &Job, answer: &Answer, met_stop: bool) -> Finish {
    let request = &job.parsed.request;
    let text = job.progress.borrow().text.clone();
    if let Err(error) = server.encoder.answered(request, &answer.tokens, &text) {
        tracing::warn!("the next turn will be computed anew: {error:#}");
    }
    Finish {
        reason: if answer.complete || met_stop { "stop" } else { "length" },
        prompt_tokens: request.tokens.len(),
        cached_tokens: answer.cached_tokens,
        answer_tokens: answer.tokens.len(),
    }
}
