//! `chat`: turns from a keyboard, a pipe or a file.

mod command;
mod saved;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use titan::internal::{Conversation, EngineExt, utf8};
use titan::{Engine, ErrorKind, Finish, GenerationOptions, Prompt, Session};

use super::run::{Attachments, SharedFlags, print};
use crate::terminal::editor::Editor;
use crate::terminal::input::{self, MAX_LINE_BYTES};
use crate::terminal::{self, interrupt};
use crate::{load, summary};
use command::Command;

struct Chat<'a> {
    flags: &'a SharedFlags,
    engine: &'a Engine,
    session: Session,
    conversation: Conversation,
    /// The files that will go before the next message.
    attachments: Attachments,
    options: GenerationOptions,
    /// The most tokens that the context and the memory allow.
    limit: usize,
    /// The tokens of the last prompt and its answer.
    used: usize,
    /// The turns answered and the tokens generated since the process began.
    turns: usize,
    generated: usize,
}

pub fn execute(flags: &SharedFlags) -> Result<()> {
    ensure!(
        !Attachments::names_stdin(&flags.file),
        "a chat reads its turns from stdin, so it cannot take --file -"
    );
    let mut attachments = Attachments::read(&flags.file)?;
    let schema = flags.schema()?;
    // From here on, what is typed while the model loads is kept for the first prompt.
    let editor = Editor::open()?;
    let loader = flags.open()?;
    attachments.decode(loader.tokenizer())?;
    let options = flags.options(loader.generation_defaults()?, schema);
    if options.schema.is_some() {
        // A bad schema is refused before the wait, and loading sees the grammar's memory.
        flags.prepare(loader.tokenizer(), b"?", &options)?;
    }
    let engine = &load::finish(loader, 1)?;
    let mut chat = Chat {
        flags,
        engine,
        limit: engine.longest_sequence()?,
        session: engine.session()?,
        conversation: Conversation::new(flags.system.as_deref()),
        attachments,
        options,
        used: 0,
        turns: 0,
        generated: 0,
    };
    chat.converse(editor)?;
    terminal::note(&chat.totals()?);
    Ok(())
}

impl Chat<'_> {
    fn converse(&mut self, mut editor: Option<Editor>) -> Result<()> {
        let is_typed = input::is_terminal();
        if is_typed {
            terminal::note(
                "/help lists the commands. Ctrl-C stops an answer, and Ctrl-D ends the chat.",
            );
        }
        loop {
            let line = match editor.as_mut().map_or_else(input::read_line, Editor::read) {
                Ok(Some(line)) if line.trim().is_empty() => continue,
                Ok(Some(line)) => line,
                Err(error) if !interrupt::is_pending() => return Err(error),
                Ok(None) | Err(_) => return Ok(()),
            };
            // Every line of a pipe is a message, whatever it starts with.
            let mistake = match Command::parse(&line).filter(|_| is_typed) {
                Some(Ok(Command::Bye)) => return Ok(()),
                Some(command) => command.and_then(|command| self.obey(command)).err(),
                None => match self.answer(line) {
                    Err(error) if !is_typed || !is_about_the_message(&error) => return Err(error),
                    Err(error) => Some(error),
                    Ok(()) => continue,
                },
            };
            interrupt::dismiss();
            if let Some(error) = mistake {
                terminal::report(&error);
            }
        }
    }

    fn answer(&mut self, line: String) -> Result<()> {
        let tokenizer = self.engine.tokenizer();
        // Files that made a message too long would do the same to every later one.
        let message = std::mem::take(&mut self.attachments).join(tokenizer, line.into_bytes())?;
        let (prompt, dropped) = match tokenizer.has_chat_template()? {
            true => self.conversation.ask_within(
                tokenizer,
                utf8(&message)?,
                &self.options,
                self.limit,
            )?,
            false => {
                let tokens = tokenizer.encode(&message)?;
                (tokenizer.prepare(Prompt::Tokens(&tokens), &self.options)?, 0)
            }
        };
        if dropped > 0 {
            let what = if self.limit < self.engine.context() { "memory" } else { "context" };
            let turns =
                if dropped == 1 { "turn is".into() } else { format!("{dropped} turns are") };
            tracing::warn!(
                "the {what} is full at {} tokens, so the oldest {turns} dropped",
                self.limit
            );
        }

        // One seed serves the whole chat, and each record names it.
        let mut options = self.options.clone();
        options.seed = options.seed.filter(|_| self.turns == 0);
        let Self { flags, engine, session, .. } = self;
        let answer = print::show(flags, engine, session, Prompt::Prepared(&prompt), &options)?;
        // Once the closing line shows, a Ctrl-C is a new one. Nobody is at a pipe to be asked again,
        // so there the first ends the chat too.
        if input::is_terminal() {
            interrupt::dismiss();
        }
        // A message that was interrupted before any answer would be computed with the next one.
        if answer.finish != Finish::Cancelled || !answer.tokens.is_empty() {
            self.conversation.answer(tokenizer, &prompt, &answer)?;
            self.used = answer.prompt_tokens + answer.tokens.len();
        }
        self.turns += 1;
        self.generated += answer.tokens.len();
        print::conclude(self.flags, &self.options, &String::from_utf8_lossy(&message), &answer)
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        let tokenizer = self.engine.tokenizer();
        if matches!(command, Command::System(_) | Command::Save(_) | Command::Load(_)) {
            ensure!(
                tokenizer.has_chat_template()?,
                "that needs a chat template, and this model only continues plain text"
            );
        }
        let reply = match command {
            Command::Help => command::HELP.into(),
            Command::Clear => {
                self.conversation.clear();
                self.attachments = Attachments::default();
                self.forget_state()?;
                "cleared the chat".into()
            }
            Command::System("") => {
                self.conversation.system().unwrap_or("there is no system message").into()
            }
            Command::System(text) => {
                self.conversation.set_system(text);
                "set the system message".into()
            }
            Command::File(path) => {
                // A file is read once the memory is shared out, so it has a line's limit.
                let room = MAX_LINE_BYTES.saturating_sub(self.attachments.bytes());
                let failure = || format!("cannot read {}", path.display());
                let file = path.metadata().with_context(failure)?;
                ensure!(file.is_file(), "{}: it is not a file", failure());
                ensure!(
                    file.len() <= room,
                    "{}: a message takes at most 1 MiB of files",
                    failure()
                );
                let mut added = Attachments::read(std::slice::from_ref(&path))?;
                added.decode(tokenizer)?;
                self.attachments.extend(added);
                format!("{} will go before your next message", path.display())
            }
            Command::Save(path) => {
                saved::write(&path, &self.flags.model.source.model, self.conversation.messages())?;
                format!("saved {} to {}", self.length(), path.display())
            }
            Command::Load(path) => {
                self.conversation = Conversation::of(saved::read(&path)?);
                self.forget_state()?;
                format!("loaded {} from {}", self.length(), path.display())
            }
            Command::Stats => {
                let (Self { used, limit, .. }, length) = (&*self, self.length());
                let units = summary::units(self.engine.reads_bytes());
                let hit_rate = self.engine.stats()?.hit_rate();
                let hits = hit_rate.map(|rate| format!(", hit rate {:.1}%", 100.0 * rate));
                let (totals, hits) = (self.totals()?, hits.unwrap_or_default());
                format!("context: {used} of {limit} {units}, in {length}\n{totals}{hits}")
            }
            Command::Bye => return Ok(()),
        };
        terminal::tell(&reply);
        Ok(())
    }

    fn forget_state(&mut self) -> Result<()> {
        self.used = 0;
        Ok(self.session.clear()?)
    }

    fn length(&self) -> String {
        match self.conversation.turns() {
            1 => "1 turn".into(),
            turns => format!("{turns} turns"),
        }
    }

    fn totals(&self) -> Result<String> {
        let Self { engine, turns, generated, .. } = self;
        let status = engine.status()?;
        let read = match status.experts() {
            Some(_) => format!(", {} read", DecimalBytes(engine.stats()?.bytes_read())),
            None => String::new(),
        };
        let (units, lossy) = (summary::units(engine.reads_bytes()), summary::lossy(&status));
        Ok(format!("turns: {turns}, {units} generated: {generated}{read}{lossy}"))
    }
}

/// Whether someone at a keyboard could mend it, as by a shorter message.
fn is_about_the_message(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(titan::Error::kind);
    matches!(kind, Some(ErrorKind::ContextFull | ErrorKind::OutOfMemory | ErrorKind::InvalidInput))
}
