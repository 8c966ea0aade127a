//! All that the server knows of a model.

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use titan_text::Message;

/// From prompts to tokens. It runs beside the engine, so a bad prompt is refused without queueing.
pub trait Encoder: Send + Sync {
    /// An error is the client's, and is shown to it.
    fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>>;

    /// Hears of an answer before its client can reply. `text` is what the client got of `tokens`.
    fn answered(&self, request: &Request, tokens: &[u32], text: &str) -> Result<()>;
}

/// Runs one request at a time, on the thread that called [`serve`](crate::serve).
pub trait Executor {
    /// Gives `listener` each piece of the answer, and an empty one as often as it can while there
    /// is none. Stops when that breaks.
    fn generate(
        &mut self,
        request: &Request,
        listener: &mut dyn FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Answer>;

    /// Called after each request, and now and then while there is none. An error ends the server.
    fn upkeep(&mut self) -> Result<()>;

    /// What has been done since the last call.
    fn take_work(&mut self) -> Work;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    /// At least one message, each from `system`, `user` or `assistant`.
    Chat(Vec<Message>),
    Text(String),
    Tokens(Vec<u32>),
}

/// What a client asked for. The engine has a default for whatever it left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub max_tokens: Option<usize>,
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub seed: Option<u64>,
    pub ignore_eos: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub prompt: Prompt,
    /// The tokenized prompt. It is not empty, and fits the model's vocabulary and context.
    pub tokens: Vec<u32>,
    pub settings: Settings,
}

pub struct Answer {
    pub tokens: Vec<u32>,
    /// Whether the model ended it, rather than a limit or the listener.
    pub complete: bool,
    /// How many of the prompt's tokens were in the KV cache already.
    pub cached_tokens: usize,
}

/// Marks an engine's error as the client's: its prompt turned out not to fit.
#[derive(Debug)]
pub struct TooLong;

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The prompt is too long")
    }
}

#[derive(Default)]
pub struct Work {
    pub hits: u64,
    pub misses: u64,
    pub bytes_read: u64,
    pub stall: Duration,
    pub plugins: Vec<PluginWork>,
    pub faults: Vec<Faults>,
}

pub struct PluginWork {
    pub plugin: String,
    pub calls: u64,
    pub time: Duration,
}

pub struct Faults {
    pub plugin: String,
    pub role: String,
    /// How many faults are new. A count of 0 makes the metric appear before the first fault.
    pub count: u64,
}
