//! All that the server knows of a model.

use std::any::Any;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use titan::{Delta, ErrorKind, Finish, GenerationOptions, Message};

/// From prompts to tokens. It runs beside the engine, so a bad request is refused without queueing.
pub trait Encoder: Send + Sync {
    fn encode(
        &self,
        prompt: &Prompt,
        options: &GenerationOptions,
    ) -> Result<Box<dyn Encoded>, Refusal>;

    /// The bytes of a token, which need not be whole characters.
    fn spell(&self, token: u32) -> Vec<u8>;
}

/// What an [`Encoder`] makes of a prompt, in the form that its [`Executor`] takes.
pub trait Encoded: Any + Send {
    fn tokens(&self) -> &[u32];
}

/// Why a prompt could not be encoded. The kind says which part of the request is to blame.
pub struct Refusal {
    pub kind: ErrorKind,
    pub message: String,
}

/// Computes answers in steps that they share, on the thread that called [`serve`](crate::serve).
pub trait Executor {
    /// The most answers that it is given at once.
    fn parallel(&self) -> usize;

    /// Takes on an answer to a request that came at `arrived`.
    fn submit(
        &mut self,
        question: &Question,
        options: &GenerationOptions,
        arrived: Instant,
    ) -> Result<AnswerId>;

    /// Has an answer end early. Its last events are still to come.
    fn cancel(&mut self, answer: AnswerId);

    /// Gets on with the answers. It may end one early that `is_abandoned` meanwhile. An error ends
    /// the server.
    fn step(&mut self, is_abandoned: &dyn Fn(AnswerId) -> bool) -> Result<Step>;

    /// Called between steps, and now and then while there are none. An error ends the server.
    fn upkeep(&mut self) -> Result<()>;

    /// What has been done since the last call.
    fn take_work(&mut self) -> Work;

    /// The prefix cache as it is now.
    fn blocks(&self) -> Blocks;
}

pub type AnswerId = usize;

#[derive(Default)]
pub struct Step {
    /// How many answers it computed tokens of.
    pub batch_size: usize,
    pub events: Vec<(AnswerId, Event)>,
}

pub enum Event {
    Delta(Delta),
    /// An answer's last event.
    End(Result<Answer>),
}

/// Counts of KV blocks, unless they say otherwise.
#[derive(Clone, Copy, Default)]
pub struct Blocks {
    pub capacity: usize,
    pub used: usize,
    pub cached: usize,
    pub cached_bytes: u64,
    pub stored_bytes: u64,
    /// The rest are since the start. `looked_up` is the full blocks of prompts.
    pub looked_up: u64,
    pub hits: u64,
    pub store_hits: u64,
    pub evictions: u64,
    pub preemptions: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    /// At least one message, each from `system`, `user`, `assistant` or `tool`.
    Chat(Vec<Message>),
    Text(String),
    Tokens(Vec<u32>),
}

/// A prompt that is ready for the engine.
pub struct Question {
    /// The prompt as it was written, or a chat's last message. Token ids have none.
    pub text: Option<String>,
    /// Its tokens are at least one, and fit the model's vocabulary and context.
    pub encoded: Box<dyn Encoded>,
}

/// How an answer ended. Its text has gone out in deltas.
pub struct Answer {
    pub finish: Finish,
    /// The stop string that ended it, if one did.
    pub stop_string: Option<String>,
    pub tokens: usize,
    pub reasoning_tokens: usize,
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
