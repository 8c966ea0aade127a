//! Runs language models larger than memory, steered by sandboxed WebAssembly plugins.
//!
//! An [`Engine`] is a loaded model. A [`Session`] is one conversation with it, which generates and
//! scores text. Both can be used from any thread.
//!
//! ```
//! use titan::{Engine, GenerationOptions, Options, Prompt};
//!
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/granite-tiny");
//! # let cache = tempfile::tempdir()?;
//! let mut options = Options::default();
//! options.capacity = Some(4); // Keep 4 experts of each layer in memory,
//! options.plugins.push("lru".into()); // and let this plugin choose which.
//! # options.cache = Some(cache.path().into());
//! let engine = Engine::load(model, &options)?;
//!
//! let mut limits = GenerationOptions::default();
//! limits.max_tokens = 16;
//! let mut session = engine.session()?;
//! for delta in session.stream(Prompt::Message("Why is the sky blue?"), &limits)? {
//!     print!("{}", delta?.text);
//! }
//! assert!(engine.stats()?.cache_misses() > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library never prints and never ends the process. It reports warnings as
//! [`tracing`](https://docs.rs/tracing) events, failures as an [`Error`], and long tasks to the
//! caller's [`Progress`], which can also cancel them.

#![warn(missing_docs)]

mod answer;
mod batch;
mod chat_history;
mod chunks;
mod codec;
mod conversation;
mod engine;
mod error;
mod generation;
mod generator;
mod handle;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internal;
mod loader;
mod logits_file;
mod logprobs;
mod model;
mod mpi;
mod options;
mod plugins;
mod prepared;
mod process_memory;
mod progress;
mod prompt;
mod quality;
mod running_step;
mod score;
mod scorer;
mod session;
mod standalone_chunkers;
mod stats;
mod status;
mod store;
mod stream;
mod system;
mod tokenizer;
mod turn;
mod watch;
mod windows;
mod worker;

pub use chunks::{Chunks, Stage};
pub use engine::Engine;
pub use error::{Error, ErrorKind, Result};
pub use generation::{Delta, Finish, Generation, GenerationOptions, ToolCallDelta};
pub use loader::Loader;
pub use logprobs::Logprob;
pub use options::{Backend, DEFAULT_MODEL, Options, Pool, Quant};
pub use prepared::Prepared;
pub use progress::{Progress, Task, Unit};
pub use prompt::Prompt;
pub use score::{Passage, Quality, Score, ScoreOptions};
pub use session::Session;
pub use stats::{Fault, Phase, PluginStats, Role, Stats};
pub use stream::Stream;
pub use titan_text::{ChatOptions, Message, Tool, ToolCall, ToolChoice};
pub use tokenizer::Tokenizer;
