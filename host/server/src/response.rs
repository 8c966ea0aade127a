//! The JSON of OpenAI's responses and of their streamed chunks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::queue::Finish;
use crate::request::Endpoint;

/// Builds the JSON for one answer, all of whose chunks share an id, a time and a model.
pub struct ResponseBuilder {
    endpoint: Endpoint,
    id: String,
    created: u64,
    model: String,
}

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl ResponseBuilder {
    pub fn new(endpoint: Endpoint, model: &str) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let kind = match endpoint {
            Endpoint::Chat => "chatcmpl",
            Endpoint::Completion => "cmpl",
        };
        let now = unix_time();
        let id = format!("{kind}-{:x}{:08x}", now.as_micros(), COUNT.fetch_add(1, Relaxed));
        Self { endpoint, id, created: now.as_secs(), model: model.to_owned() }
    }

    pub fn whole(&self, text: &str, finish: &Finish) -> Value {
        let message = json!({"role": "assistant", "content": text, "refusal": null});
        let choice = self.choice(("message", message), text, Some(finish.reason));
        let mut whole = self.wrap("chat.completion", &[choice]);
        whole["usage"] = usage(finish);
        whole
    }

    /// A chat's stream begins by saying who speaks.
    pub fn first_chunk(&self) -> Option<Value> {
        let delta = json!({"role": "assistant", "content": ""});
        matches!(self.endpoint, Endpoint::Chat).then(|| self.chunk(delta, "", None))
    }

    pub fn text_chunk(&self, text: &str) -> Value {
        self.chunk(json!({"content": text}), text, None)
    }

    pub fn last_chunk(&self, finish: &Finish) -> Value {
        self.chunk(json!({}), "", Some(finish.reason))
    }

    pub fn usage_chunk(&self, finish: &Finish) -> Value {
        let mut chunk = self.wrap("chat.completion.chunk", &[]);
        chunk["usage"] = usage(finish);
        chunk
    }

    fn chunk(&self, delta: Value, text: &str, reason: Option<&str>) -> Value {
        self.wrap("chat.completion.chunk", &[self.choice(("delta", delta), text, reason)])
    }

    /// `in_chat` is the field that a chat has in place of `text`.
    fn choice(&self, in_chat: (&str, Value), text: &str, reason: Option<&str>) -> Value {
        let (name, value) = match self.endpoint {
            Endpoint::Chat => in_chat,
            Endpoint::Completion => ("text", text.into()),
        };
        json!({"index": 0, name: value, "logprobs": null, "finish_reason": reason})
    }

    fn wrap(&self, chat_object: &str, choices: &[Value]) -> Value {
        let Self { endpoint, id, created, model } = self;
        let object = match endpoint {
            Endpoint::Chat => chat_object,
            Endpoint::Completion => "text_completion",
        };
        json!({"id": id, "object": object, "created": created, "model": model, "choices": choices})
    }
}

fn usage(finish: &Finish) -> Value {
    json!({
        "prompt_tokens": finish.prompt_tokens,
        "completion_tokens": finish.answer_tokens,
        "total_tokens": finish.prompt_tokens + finish.answer_tokens,
        "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
    })
}
