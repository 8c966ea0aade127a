//! A model that says what its prompt tells it to.
//!
//! A prompt's tokens are its bytes. Its text, or its last message, lists the answer's pieces between
//! bars. A piece in angle brackets is an action.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use titan_server::{Answer, Encoder, Executor, Faults, PluginWork, Prompt, Request, Work};

pub const CACHED_TOKENS: usize = 1;
/// More than the system's buffers take.
pub const FLOOD_BYTES: usize = 24 << 20;

#[derive(Default)]
pub struct Journal {
    pub started: Mutex<Vec<Request>>,
    /// The text that the encoder was told each client got.
    pub shown: Mutex<Vec<String>>,
    /// How often the listener broke.
    pub stopped: AtomicUsize,
    /// Ends `<hold>`.
    pub released: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Script {
    pub journal: Arc<Journal>,
    unreported: u64,
    dead: bool,
}

impl Encoder for Script {
    fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let text = match prompt {
            Prompt::Chat(messages) => &messages.last().unwrap().content,
            Prompt::Text(text) => text,
            Prompt::Tokens(tokens) => return Ok(tokens.clone()),
        };
        ensure!(text != "<unfit>", "roles must alternate");
        Ok(text.bytes().map(u32::from).collect())
    }

    fn answered(&self, _: &Request, _: &[u32], text: &str) -> Result<()> {
        self.journal.shown.lock().unwrap().push(text.to_owned());
        Ok(())
    }
}

impl Executor for Script {
    fn generate(
        &mut self,
        request: &Request,
        listener: &mut dyn FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Answer> {
        self.journal.started.lock().unwrap().push(request.clone());
        self.unreported += 1;
        let script = String::from_utf8(request.tokens.iter().map(|&id| id as u8).collect())?;
        let mut answer = Answer { tokens: vec![], complete: false, cached_tokens: CACHED_TOKENS };
        for piece in script.split('|') {
            if request.settings.max_tokens == Some(answer.tokens.len()) {
                return Ok(answer);
            }
            answer.tokens.push(0);
            let flow = match piece {
                "<hold>" => self.hold(listener),
                "<flood>" => listener(&"x".repeat(FLOOD_BYTES)),
                "<fail>" | "<die>" => {
                    self.dead = piece == "<die>";
                    bail!("the disk is on fire")
                }
                _ => listener(piece),
            };
            if flow.is_break() {
                self.journal.stopped.fetch_add(1, SeqCst);
                return Ok(answer);
            }
        }
        Ok(Answer { complete: true, ..answer })
    }

    fn upkeep(&mut self) -> Result<()> {
        ensure!(!self.dead, "the engine is dead");
        Ok(())
    }

    fn take_work(&mut self) -> Work {
        let requests = std::mem::take(&mut self.unreported);
        let (plugin, time) = ("a\"b".to_owned(), Duration::from_millis(250 * requests));
        Work {
            hits: 3 * requests,
            misses: requests,
            bytes_read: 1000 * requests,
            stall: 2 * time,
            plugins: vec![PluginWork { plugin: plugin.clone(), calls: 7 * requests, time }],
            faults: vec![Faults { plugin, role: "policy".into(), count: requests }],
        }
    }
}

impl Script {
    /// A long prefill.
    fn hold(&self, listener: &mut dyn FnMut(&str) -> ControlFlow<()>) -> ControlFlow<()> {
        while !self.journal.released.load(SeqCst) {
            listener("")?;
            thread::sleep(Duration::from_millis(2));
        }
        ControlFlow::Continue(())
    }
}
