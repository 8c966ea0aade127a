//! Sends an answer, whole or as server-sent events, with keep-alives while there is nothing to
//! send.
//!
//! The response owns the request's handle. When a client disconnects, hyper drops the response, and
//! that cancels the request.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::queue::{Finish, Progress, RequestHandle};
use crate::response::ResponseBuilder;

const JSON: &str = "application/json";

pub struct Reply {
    builder: ResponseBuilder,
    handle: RequestHandle,
    keep_alive: Duration,
    /// How many bytes of the text have been sent.
    sent: usize,
}

impl Reply {
    pub fn new(builder: ResponseBuilder, handle: RequestHandle, keep_alive: Duration) -> Self {
        Self { builder, handle, keep_alive, sent: 0 }
    }

    /// A late answer is preceded by blank lines, which JSON allows. By then the status has been
    /// sent, so a failure breaks the connection rather than pass for a success.
    pub async fn whole(mut self) -> Result<Response> {
        if let Some(json) = self.wait_for_whole().await {
            return Ok(([(CONTENT_TYPE, JSON)], json?).into_response());
        }
        let rest = stream::unfold(Some(self), |reply| async move {
            let mut reply = reply?;
            Some(match reply.wait_for_whole().await {
                Some(json) => (json, None),
                None => (Ok("\n".to_owned()), Some(reply)),
            })
        });
        let body = stream::iter([Ok("\n".to_owned())]).chain(rest);
        Ok(([(CONTENT_TYPE, JSON)], Body::from_stream(body)).into_response())
    }

    pub fn stream(self, usage: bool) -> Response {
        let first = self.builder.first_chunk().map(|chunk| chunk_event(chunk, usage));
        let rest = stream::unfold(Some(self), move |reply| async move {
            let mut reply = reply?;
            let (events, over) = reply.wait_for_events(usage).await;
            Some((events, (!over).then_some(reply)))
        });
        let body = Body::from_stream(stream::iter(first).chain(rest).map(Ok::<_, Infallible>));
        let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
        // Without `x-accel-buffering`, nginx would buffer the events.
        (headers, [("x-accel-buffering", "no")], body).into_response()
    }

    async fn wait_for_whole(&mut self) -> Option<Result<String>> {
        let (text, finish) = self.wait(|progress| progress.finish.is_some()).await?;
        Some(finish?.map(|finish| self.builder.whole(&text, &finish).to_string()))
    }

    /// The next server-sent events, and whether they are the last.
    async fn wait_for_events(&mut self, usage: bool) -> (String, bool) {
        let sent = self.sent;
        let has_update = move |it: &Progress| it.text.len() > sent || it.finish.is_some();
        let Some((text, finish)) = self.wait(has_update).await else {
            return (": keep-alive\n\n".to_owned(), false);
        };
        let mut events = String::new();
        if !text.is_empty() {
            events += &chunk_event(self.builder.text_chunk(&text), usage);
        }
        match &finish {
            None => {}
            Some(Err(error)) => events += &event(error.to_json()),
            Some(Ok(finish)) => {
                events += &chunk_event(self.builder.last_chunk(finish), usage);
                events.extend(usage.then(|| event(self.builder.usage_chunk(finish))));
                events += &event("[DONE]");
            }
        }
        (events, finish.is_some())
    }

    /// The text not yet sent, and the finish if it has come; none when a keep-alive is due.
    async fn wait(
        &mut self,
        is_ready: impl FnMut(&Progress) -> bool,
    ) -> Option<(String, Option<Result<Finish>>)> {
        let ready = timeout(self.keep_alive, self.handle.progress.wait_for(is_ready)).await.ok()?;
        let Ok(progress) = ready else {
            return Some((String::new(), Some(Err(Error::internal("The engine has stopped.")))));
        };
        let from = std::mem::replace(&mut self.sent, progress.text.len());
        Some((progress.text[from..].to_owned(), progress.finish.clone()))
    }
}

/// When a usage chunk is to come, the others say that they have none.
fn chunk_event(mut chunk: Value, usage: bool) -> String {
    if usage {
        chunk["usage"] = Value::Null;
    }
    event(chunk)
}

fn event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}
