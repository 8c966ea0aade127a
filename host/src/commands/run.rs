//! `run`: one prompt, or a chat.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::DecimalBytes;
use titan::internal::{EngineExt, HasStatus, utf8};
use titan::{
    Engine, ErrorKind, Finish, Generation, GenerationOptions, Message, Prompt, Session, Tokenizer,
};

use crate::cli::{GenerationFlags, ModelFlags};
use crate::terminal::{self, input, interrupt};
use crate::{jsonl, load, summary, text_file};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// What to answer [default: chat on a terminal, else all of stdin]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<OsString>,
    /// Chat even if stdin is not a terminal, one turn for each line
    #[arg(long, conflicts_with_all = ["prompt", "raw"])]
    chat: bool,
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as plain text, without the chat template
    #[arg(long)]
    raw: bool,
    /// Print a JSON record of each answer
    #[arg(long)]
    json: bool,
    /// Swap in a plugin's new build when its file changes, keeping the model loaded
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    generation: GenerationFlags,
    #[command(flatten)]
    pub model: ModelFlags,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let given = flags.prompt.clone().map(OsString::into_encoded_bytes);
    let is_piped = given.is_none() && !flags.chat && !input::is_terminal();
    let prompt = if is_piped { Some(input::read_all()?) } else { given };
    ensure!(prompt.as_deref() != Some(b""), "the prompt is empty");
    let GenerationFlags { temperature, top_k, top_p, .. } = flags.generation;
    if temperature == 0.0 && (top_k > 0 || top_p < 1.0) {
        tracing::warn!("--top-k and --top-p do nothing without a --temperature above 0");
    }

    let mut options = load::options(&flags.model);
    (options.raw, options.watch) = (flags.raw, flags.watch);
    let loader = load::open(&flags.model.source.model, &options)?;
    let tokenizer = loader.tokenizer();
    let has_template = tokenizer.has_chat_template()?;
    ensure!(
        flags.system.is_none() || has_template,
        "--system needs a chat template, and this model only continues plain text"
    );
    let prompt = match prompt {
        Some(raw) if is_piped => piped_prompt(tokenizer, raw, has_template)?,
        Some(prompt) => prompt,
        None => return chat(flags, &load::finish(loader, 1)?),
    };
    // Tokenizing comes first, so that loading sees the memory that it took.
    let tokens = tokenize(flags, tokenizer, &prompt).context("cannot take the prompt")?;
    let mut session = load::finish(loader, tokens.len())?.session()?;
    let input = if has_template { Prompt::ChatTokens(&tokens) } else { Prompt::Tokens(&tokens) };
    let answer = show(flags, &mut session, input, &flags.generation.options())?;
    conclude(flags, &String::from_utf8_lossy(&prompt), &answer)
}

/// The line break that ends a file is no part of a message, but plain text is taken as it is.
fn piped_prompt(tokenizer: &Tokenizer, raw: Vec<u8>, is_message: bool) -> Result<Vec<u8>> {
    let mut text = text_file::for_model(tokenizer, raw).context("cannot read stdin")?;
    if is_message {
        text = utf8(&text)?.replace("\r\n", "\n").trim_end_matches('\n').into();
    }
    ensure!(!text.is_empty(), "the prompt is empty");
    Ok(text)
}

fn tokenize(flags: &Flags, tokenizer: &Tokenizer, prompt: &[u8]) -> Result<Vec<u32>> {
    if !tokenizer.has_chat_template()? {
        return Ok(tokenizer.encode(prompt)?);
    }
    let system = flags.system.iter().map(Message::system);
    Ok(tokenizer.encode_chat(&system.chain([Message::user(utf8(prompt)?)]).collect::<Vec<_>>())?)
}

fn chat(flags: &Flags, engine: &Engine) -> Result<()> {
    let mut session = engine.session()?;
    if let Some(system) = &flags.system {
        session.set_system(system);
    }
    if input::is_terminal() {
        terminal::note("Ctrl-C stops an answer, and Ctrl-D ends the chat.");
    }
    let mut options = flags.generation.options();
    let (mut turns, mut generated) = (0, 0);
    loop {
        let line = match input::read_line() {
            Ok(Some(line)) if line.trim().is_empty() => continue,
            Ok(Some(line)) => line,
            Err(error) if !interrupt::is_pending() => return Err(error),
            Ok(None) | Err(_) => break,
        };
        let outcome = show(flags, &mut session, Prompt::Message(&line), &options);
        // One seed serves the whole chat.
        options.seed = None;
        // Nobody is at a pipe to be asked again, so there Ctrl-C ends the chat too.
        if input::is_terminal() {
            interrupt::dismiss();
        }
        match outcome {
            Ok(answer) => {
                conclude(flags, &line, &answer)?;
                turns += 1;
                generated += answer.tokens.len();
            }
            // Someone at a keyboard can try a shorter message.
            Err(error) if is_too_long(&error) && input::is_terminal() => terminal::report(&error),
            Err(error) => return Err(error),
        }
    }
    let read = match engine.status()?.experts() {
        Some(_) => format!(", {} read", DecimalBytes(engine.stats()?.bytes_read())),
        None => String::new(),
    };
    let units = summary::units(engine.reads_bytes());
    terminal::note(&format!("turns: {turns}, {units} generated: {generated}{read}"));
    Ok(())
}

fn is_too_long(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(titan::Error::kind);
    matches!(kind, Some(ErrorKind::ContextFull | ErrorKind::OutOfMemory))
}

/// Prints the answer as it comes, until it ends or Ctrl-C stops it.
fn show(
    flags: &Flags,
    session: &mut Session,
    prompt: Prompt,
    options: &GenerationOptions,
) -> Result<Generation> {
    let mut stream = session.stream(prompt, options)?;
    let mut mid_line = false;
    while let Some(Ok(delta)) = stream.next() {
        if !flags.json && !delta.text.is_empty() {
            terminal::print(&delta.text)?;
            mid_line = true;
        }
        if interrupt::is_pending() {
            stream.cancel();
        }
    }
    let ended = if mid_line { terminal::print("\n") } else { Ok(()) };
    let answer = stream.finish()?;
    ended.map(|()| answer)
}

/// Prints the answer's record, if that was asked for, and its closing line.
fn conclude(flags: &Flags, prompt: &str, answer: &Generation) -> Result<()> {
    if flags.json {
        terminal::print_json(&jsonl::generation(&flags.generation, prompt, answer))?;
    }
    let status = answer.status();
    let units = summary::units(status.reads_bytes);
    match answer.finish {
        Finish::Context => {
            tracing::warn!("stopped: the context of {} {units} is full", status.context);
        }
        Finish::Memory => tracing::warn!("stopped: no memory is left for a longer sequence"),
        _ => {}
    }
    let cut_short = match answer.finish {
        Finish::Length => " (--max-tokens)",
        Finish::Cancelled => " (interrupted)",
        _ => "",
    };
    let sizes = answer.chunks.as_ref().map(summary::chunk_sizes);
    terminal::note(&format!(
        "prefill: {} {units}, {} | answer: {} {units}{cut_short}, {}{}",
        answer.prefill.tokens,
        summary::speed(status, &answer.prefill),
        answer.tokens.len(),
        summary::costs(status, &answer.decode, &answer.stats),
        sizes.map_or(String::new(), |sizes| format!(" | bytes per chunk: {sizes}")),
    ));
    Ok(())
}
