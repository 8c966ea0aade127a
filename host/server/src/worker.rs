//! The engine's thread.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use crate::error::Error;
use crate::queue::{Ending, Job};
use crate::request::Delivery;
use crate::state::Server;
use crate::stop::StopFilter;
use crate::{Answer, Executor, TooLong};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Returns when the queue closes, or when the engine cannot go on.
pub fn work(server: &Server, engine: &mut dyn Executor) -> Result<()> {
    while !server.queue.is_closed() {
        engine.upkeep()?;
        server.metrics.add_work(engine.take_work());
        if let Some(job) = server.queue.next(UPKEEP_INTERVAL) {
            run(server, engine, &job);
        }
    }
    Ok(())
}

fn run(server: &Server, engine: &mut dyn Executor, job: &Job) {
    let Server { metrics, queue, .. } = server;
    let mut filter = StopFilter::new(&job.order.stops);
    let (mut started, mut cut_off) = (false, false);
    metrics.running.set(1);
    let outcome = engine.generate(&job.order.request, &mut |piece| {
        if !piece.is_empty() && !std::mem::replace(&mut started, true) {
            metrics.first_token.observe(job.arrived.elapsed().as_secs_f64());
        }
        show(job, &filter.push(piece));
        cut_off |= job.progress.is_closed() || queue.is_closed();
        match cut_off || filter.has_stopped() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    });
    show(job, &filter.finish());

    // All the books are kept before the client hears of the end, and can act on it.
    metrics.add_work(engine.take_work());
    metrics.running.set(0);
    outcome.iter().for_each(|answer| metrics.add_tokens(&job.order.request, answer));
    let (label, ending) = match outcome {
        Ok(_) if cut_off => ("cancelled", Err(Error::shutting_down())),
        Ok(answer) => {
            let ending = conclude(server, job, &answer, filter.has_stopped());
            (ending.reason, Ok(ending))
        }
        Err(error) if error.is::<TooLong>() => ("error", Err(Error::too_long(error))),
        Err(error) => {
            tracing::warn!("a request failed: {error:#}");
            ("error", Err(Error::internal(error)))
        }
    };
    metrics.finished(label);
    job.end(ending);
}

fn show(job: &Job, text: &str) {
    job.progress.send_if_modified(|progress| {
        progress.text.push_str(text);
        // Waking the other thread for nothing would take a core from the engine.
        !text.is_empty() && job.order.delivery != Delivery::Whole
    });
}

fn conclude(server: &Server, job: &Job, answer: &Answer, met_stop: bool) -> Ending {
    let request = &job.order.request;
    let text = job.progress.borrow().text.clone();
    if let Err(error) = server.encoder.answered(request, &answer.tokens, &text) {
        tracing::warn!("the next turn will be computed anew: {error:#}");
    }
    Ending {
        reason: if answer.complete || met_stop { "stop" } else { "length" },
        prompt_tokens: request.tokens.len(),
        cached_tokens: answer.cached_tokens,
        answer_tokens: answer.tokens.len(),
    }
}
