//! A model that says what its prompt tells it to.
//!
//! A prompt's tokens are its bytes. Its text, or its last message, lists the answer's pieces
//! between bars. A piece in angle brackets is an action. One that starts with `~` is reasoning, with
//! `@` the name of a tool to call, and with `+` more of that call's arguments.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use titan::{Delta, ErrorKind, Finish, GenerationOptions, Logprob, Message, ToolCallDelta};
use titan_server::{
    Answer, AnswerId, Blocks, Encoded, Encoder, Event, Executor, Faults, PluginWork, Prompt,
    Question, Refusal, Step, Work,
};

pub const CACHED_TOKENS: usize = 1;
/// More than the system's buffers take.
pub const FLOOD_BYTES: usize = 24 << 20;

#[derive(Default)]
pub struct Journal {
    pub started: Mutex<Vec<Asked>>,
    /// How many answers were cancelled.
    pub stopped: AtomicUsize,
    /// Ends `<hold>`, and the encoding of `<slow>`.
    pub released: AtomicBool,
}

/// What the engine was asked for.
#[derive(Clone)]
pub struct Asked {
    pub prompt: Prompt,
    pub options: GenerationOptions,
}

#[derive(Default)]
pub struct Script {
    pub journal: Arc<Journal>,
    /// How many answers it takes at once, besides one.
    pub more_at_once: usize,
    plays: BTreeMap<AnswerId, Play>,
    unreported: u64,
    dead: bool,
}

/// An answer on its way, with one piece for each step.
struct Play {
    pieces: VecDeque<String>,
    options: GenerationOptions,
    prompt_logprobs: Vec<Logprob>,
    calls: usize,
    tokens: usize,
    reasoning_tokens: usize,
    is_cancelled: bool,
}

struct Tokens(Vec<u32>, Prompt);

impl Asked {
    pub fn messages(&self) -> &[Message] {
        let Prompt::Chat(messages) = &self.prompt else { panic!("{:?}", self.prompt) };
        messages
    }
}

impl Encoded for Tokens {
    fn tokens(&self) -> &[u32] {
        &self.0
    }
}

impl Encoder for Journal {
    fn encode(&self, prompt: &Prompt, _: &GenerationOptions) -> Result<Box<dyn Encoded>, Refusal> {
        let text = match prompt {
            Prompt::Chat(messages) => &messages.last().unwrap().content,
            Prompt::Text(text) => text,
            Prompt::Tokens(tokens) => return Ok(Box::new(Tokens(tokens.clone(), prompt.clone()))),
        };
        let kind = match text.as_str() {
            "<unfit>" => ErrorKind::InvalidInput,
            "<bad schema>" => ErrorKind::InvalidSchema,
            "<bad tools>" => ErrorKind::InvalidTools,
            _ => {
                while text == "<slow>" && self.holds() {}
                return Ok(Box::new(Tokens(text.bytes().map(u32::from).collect(), prompt.clone())));
            }
        };
        Err(Refusal { kind, message: "it will not do".to_owned() })
    }

    fn spell(&self, token: u32) -> Vec<u8> {
        vec![token as u8]
    }
}

/// A token has the log probability of minus its id over 64, and `!` is always the likeliest.
fn logprob(token: u32, top: usize) -> Logprob {
    let of = |token: u32| (token, token as f32 / -64.0);
    let mut logprob = Logprob::default();
    (logprob.token, logprob.logprob) = of(token);
    logprob.top = (u32::from(b'!')..).take(top).map(of).collect();
    logprob
}

fn delta(piece: &str, calls: &mut usize) -> Delta {
    let (mut delta, mut call) = (Delta::default(), ToolCallDelta::default());
    match piece.split_at_checked(1).unwrap_or_default() {
        ("~", text) => delta.reasoning = text.to_owned(),
        ("@", name) => {
            (call.index, call.name) = (*calls, Some(name.to_owned()));
            call.id = Some(format!("call_{calls}"));
            *calls += 1;
            delta.tool_call = Some(call);
        }
        ("+", arguments) => {
            (call.index, call.arguments) = (*calls - 1, arguments.to_owned());
            delta.tool_call = Some(call);
        }
        _ => delta.text = piece.to_owned(),
    }
    delta
}

impl Play {
    fn step(&mut self, journal: &Journal, dead: &mut bool) -> Option<Event> {
        if !self.prompt_logprobs.is_empty() {
            let mut delta = Delta::default();
            delta.prompt_logprobs = std::mem::take(&mut self.prompt_logprobs);
            return Some(Event::Delta(delta));
        } else if self.is_cancelled {
            journal.stopped.fetch_add(1, SeqCst);
            return self.end(Finish::Cancelled, None);
        } else if self.pieces.is_empty() {
            return self.end(Finish::Stop, None);
        } else if self.options.max_tokens == self.tokens {
            return self.end(Finish::Length, None);
        }
        let piece = self.pieces.pop_front_if(|piece| piece != "<hold>" || !journal.holds())?;
        self.tokens += 1;
        self.reasoning_tokens += usize::from(piece.starts_with('~'));
        match piece.as_str() {
            "<hold>" => None,
            "<flood>" => Some(Event::Delta(delta(&"x".repeat(FLOOD_BYTES), &mut self.calls))),
            "<fail>" | "<die>" => {
                *dead = piece == "<die>";
                Some(Event::End(Err(anyhow!("the disk is on fire"))))
            }
            _ if self.options.stop.contains(&piece) => self.end(Finish::Stop, Some(piece)),
            _ => {
                let (mut delta, token) = (delta(&piece, &mut self.calls), piece.bytes().next());
                delta.logprob =
                    self.options.logprobs.zip(token).map(|(top, it)| logprob(it.into(), top));
                Some(Event::Delta(delta))
            }
        }
    }

    fn end(&self, finish: Finish, stop_string: Option<String>) -> Option<Event> {
        let &Self { tokens, reasoning_tokens, .. } = self;
        let cached_tokens = CACHED_TOKENS;
        Some(Event::End(Ok(Answer {
            finish,
            stop_string,
            tokens,
            reasoning_tokens,
            cached_tokens,
        })))
    }
}

impl Executor for Script {
    fn parallel(&self) -> usize {
        1 + self.more_at_once
    }

    fn submit(
        &mut self,
        question: &Question,
        options: &GenerationOptions,
        _: Instant,
    ) -> Result<AnswerId> {
        let Tokens(tokens, prompt) = (&*question.encoded as &dyn Any).downcast_ref().unwrap();
        let mut started = self.journal.started.lock().unwrap();
        started.push(Asked { prompt: prompt.clone(), options: options.clone() });
        self.unreported += 1;
        let top = options.logprobs.filter(|_| options.prompt_logprobs);
        let script = String::from_utf8(tokens.iter().map(|&id| id as u8).collect())?;
        let play = Play {
            pieces: script.split('|').map(str::to_owned).collect(),
            options: options.clone(),
            prompt_logprobs: tokens[1..].iter().filter_map(|&it| Some(logprob(it, top?))).collect(),
            calls: 0,
            tokens: 0,
            reasoning_tokens: 0,
            is_cancelled: false,
        };
        self.plays.insert(started.len(), play);
        Ok(started.len())
    }

    fn cancel(&mut self, answer: AnswerId) {
        self.plays.get_mut(&answer).unwrap().is_cancelled = true;
    }

    fn step(&mut self, _is_abandoned: &dyn Fn(AnswerId) -> bool) -> Result<Step> {
        let mut step = Step { batch_size: self.plays.len(), events: Vec::new() };
        self.plays.retain(|&answer, play| {
            let event = play.step(&self.journal, &mut self.dead);
            let goes_on = !matches!(event, Some(Event::End(_)));
            step.events.extend(event.map(|event| (answer, event)));
            goes_on
        });
        Ok(step)
    }

    fn blocks(&self) -> Blocks {
        Blocks { used: self.plays.len(), ..Blocks::default() }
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

impl Journal {
    /// Whether a long prefill still goes on, after a moment of it.
    fn holds(&self) -> bool {
        thread::sleep(Duration::from_millis(2));
        !self.released.load(SeqCst)
    }
}
