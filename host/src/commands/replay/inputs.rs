//! The trace and the step times that the flags name.

use anyhow::{Context, Result, ensure};
use titan_replay::{Generator, Profile, Trace, Transformer};

use super::flags::{Flags, ProfileFlags};
use crate::text_file;

/// The model that Frontier's published timings are of.
const QWEN3_30B: Transformer = Transformer { layers: 48, hidden_size: 2048 };

/// The trace, and how a message names it.
pub fn trace(Flags { requests, generator, .. }: &Flags) -> Result<(Trace, String)> {
    let (text, name) = match requests.file.as_ref().or(requests.trace.as_ref()) {
        Some(path) => (text_file::read_data(path)?, path.display().to_string()),
        None => {
            let (seed, conversations) = (generator.seed, generator.conversations);
            let text = Generator { seed, conversations, seconds: generator.duration }.text();
            if let Some(path) = &generator.save_trace {
                titan_files::write(path, text.as_bytes())?;
            }
            (text, "the generated trace".to_owned())
        }
    };
    let mut trace = Trace::parse(&text, requests.block_size).with_context(|| name.clone())?;
    if !trace.has_block_ids() {
        tracing::warn!("{name} has no block ids, so nothing will hit the prefix cache");
    }
    if trace.is_block_size_guessed() {
        tracing::warn!(
            "{name}: blocks are taken to have {} tokens, which fits the number of ids; \
             if the ids name only each prompt's first blocks, give --block-size",
            trace.block_tokens()
        );
    }
    let seconds = requests.from.unwrap_or(0.0)..requests.until.unwrap_or(f64::INFINITY);
    trace.cut(seconds).with_context(|| name.clone())?;
    trace.retime(requests.speed);
    Ok((trace, name))
}

pub fn profile(flags: &ProfileFlags) -> Result<Profile> {
    let Some(path) = &flags.profile else { return Profile::bundled() };
    let in_profile = || path.display().to_string();
    if path.is_dir() {
        let model = Transformer {
            layers: flags.layers.unwrap_or(QWEN3_30B.layers),
            hidden_size: flags.hidden_size.unwrap_or(QWEN3_30B.hidden_size),
        };
        let read = |file: &str| text_file::read_data(&path.join(file));
        return Profile::from_folder(read, model).with_context(in_profile);
    }
    let text = text_file::read(path)?;
    ensure!(
        flags.layers.is_none() && flags.hidden_size.is_none(),
        "--layers and --hidden-size are for a folder of timings; {} gives whole steps",
        path.display()
    );
    Profile::from_toml(&text).with_context(in_profile)
}
