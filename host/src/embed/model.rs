//! A model that stays loaded, and takes the flags of `run` for each answer.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use clap::error::ErrorKind::UnknownArgument;
use clap::{Args, Command};
use serde_json::Value;
use titan::{Delta, Engine, GenerationOptions, Message, Passage, Prompt, ScoreOptions, Session};

use crate::cli::{self, ModelFlags};
use crate::commands::run::SharedFlags;
use crate::terminal::{Progress, interrupt};
use crate::{jsonl, load};

/// The flags of `run` that are about its terminal.
const NOT_FOR_ANSWERS: [&str; 3] = ["file", "json", "watch"];

pub enum Input {
    Text(Vec<u8>),
    Tokens(Vec<u32>),
    /// Each message's role and content.
    Chat(Vec<(String, String)>),
}

pub struct Model {
    engine: Engine,
    /// There is one, so that an answer reuses what it shares with the last.
    session: Mutex<Session>,
}

impl Model {
    /// `flags` are those of `run` for the model, the engine and the plugins.
    pub fn open(flags: Vec<OsString>) -> Result<Self> {
        interrupt::claim_foreground();
        let flags: ModelFlags = cli::parse_flags(flags)?;
        let engine = load::finish(load::open(&flags.source.model, &load::options(&flags))?, 1)?;
        Ok(Self { session: Mutex::new(engine.session()?), engine })
    }

    /// Gives the record of `run --json`. `watch` sees each delta, and can cut the answer short.
    pub fn generate(
        &self,
        input: Input,
        flags: Vec<OsString>,
        watch: &mut dyn FnMut(Delta) -> ControlFlow<()>,
    ) -> Result<Value> {
        refuse_other_flags(&flags)?;
        let flags: SharedFlags = cli::parse_flags(flags)?;
        let options = flags.options(GenerationOptions::default(), flags.schema()?);
        let tokenizer = self.engine.tokenizer();
        let (prepared, prompt) = match input {
            Input::Text(text) => {
                let prepared = flags.prepare(tokenizer, &text, &options)?;
                (prepared, String::from_utf8_lossy(&text).into_owned())
            }
            Input::Tokens(ids) => {
                (tokenizer.prepare(Prompt::Tokens(&ids), &options)?, tokenizer.decode(&ids)?)
            }
            Input::Chat(turns) => {
                let last = turns.last().map(|(_, content)| content.clone()).unwrap_or_default();
                let turns = turns.into_iter().map(|(role, content)| Message::new(role, content));
                let messages: Vec<_> =
                    flags.system.iter().map(Message::system).chain(turns).collect();
                (tokenizer.prepare(Prompt::Chat(&messages), &options)?, last)
            }
        };
        let mut session = self.session();
        let mut stream = session.stream(Prompt::Prepared(&prepared), &options)?;
        while let Some(Ok(delta)) = stream.next() {
            if watch(delta).is_break() {
                stream.cancel();
            }
        }
        Ok(jsonl::generation(&options, &prompt, &stream.finish()?).into())
    }

    /// Gives the record of `score --json`.
    pub fn score(&self, input: Input, stepwise: bool) -> Result<Value> {
        let passage = match input {
            Input::Text(text) => Passage::from_text(self.engine.tokenizer(), text)?,
            Input::Tokens(ids) => Passage::from_tokens(ids)?,
            Input::Chat(_) => bail!("only a text or token ids can be scored"),
        };
        let mut options = ScoreOptions::default();
        options.stepwise = stepwise;
        let score = self.session().score(passage.clone(), &options, &mut Progress::default())?;
        Ok(jsonl::score(&score, &passage, self.engine.tokenizer(), stepwise).into())
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `run` would take them, but here they would do nothing. Each word is `--name` or `--name=value`.
fn refuse_other_flags(words: &[OsString]) -> Result<(), clap::Error> {
    let of_model = ModelFlags::augment_args(Command::new(""));
    let mut names = of_model.get_arguments().filter_map(|it| it.get_long()).chain(NOT_FOR_ANSWERS);
    let is_given = |name: &&str| {
        words
            .iter()
            .any(|word| word.to_string_lossy().split('=').next() == Some(&format!("--{name}")))
    };
    names.find(is_given).map_or(Ok(()), |name| {
        let message =
            format!("--{name} cannot be set for one answer; it is fixed when a model loads");
        Err(clap::Error::raw(UnknownArgument, message))
    })
}
