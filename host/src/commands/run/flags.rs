//! The flags that `run` and `chat` share.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Map, Value};
use titan::internal::utf8;
use titan::{ErrorKind, GenerationOptions, Loader, Message, Prepared, Prompt, Tokenizer};

use crate::cli::{AnswerFlags, ModelFlags, answer};
use crate::{load, text_file};

#[derive(Args)]
#[group(skip)]
#[command(mut_arg("max_tokens", |flag| flag.help(
    "The most tokens in an answer [default: 1024, and in a chat up to the end of the context]"
)))]
#[command(mut_arg("temperature", |flag| flag.help(
    "Sample at this temperature; 0 takes the likeliest token. Only a chat takes the defaults of \
     this and the next four from the model [default: 0]"
)))]
pub struct SharedFlags {
    /// A text file to put before the prompt or the first message, or - for stdin; may be repeated
    #[arg(long, value_name = "PATH|-")]
    pub file: Vec<PathBuf>,
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    pub system: Option<String>,
    /// Continue the prompt as plain text, without the chat template
    #[arg(long)]
    pub raw: bool,
    /// Print a JSON record of each answer
    #[arg(long)]
    pub json: bool,
    /// Swap in a plugin's new build when its file changes, keeping the model loaded
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub generation: AnswerFlags,
    /// End the answer before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Generation")]
    stop: Vec<String>,
    /// Make the answer follow this JSON Schema; '{}' takes any JSON
    #[arg(long, value_name = "JSON", value_parser = answer::object, help_heading = "Generation")]
    json_schema: Option<Map<String, Value>>,
    /// The same, for a schema in a file
    #[arg(long, value_name = "FILE", conflicts_with = "json_schema", help_heading = "Generation")]
    json_schema_file: Option<PathBuf>,
    #[command(flatten)]
    pub model: ModelFlags,
}

impl SharedFlags {
    pub fn schema(&self) -> Result<Option<Value>> {
        let Some(path) = &self.json_schema_file else {
            return Ok(self.json_schema.clone().map(Value::Object));
        };
        let schema = answer::object(&text_file::read(path)?).map_err(anyhow::Error::msg);
        Ok(Some(schema.with_context(|| path.display().to_string())?.into()))
    }

    pub fn options(&self, defaults: GenerationOptions, schema: Option<Value>) -> GenerationOptions {
        let mut options = self.generation.over(defaults);
        (options.stop, options.schema) = (self.stop.clone(), schema);
        if options.temperature == 0.0 && self.generation.has_filters() {
            tracing::warn!(
                "--top-k, --top-p and --min-p do nothing without a --temperature above 0"
            );
        }
        options
    }

    /// Opens the model, and refuses a system message that it could not take.
    pub fn open(&self) -> Result<Loader> {
        let mut options = load::options(&self.model);
        (options.raw, options.watch) = (self.raw, self.watch);
        if self.json_schema.is_some() || self.json_schema_file.is_some() {
            options.reserved_memory += Prepared::GRAMMAR_MEMORY;
        }
        let loader = load::open(&self.model.source.model, &options)?;
        let has_template = loader.tokenizer().has_chat_template()?;
        ensure!(
            self.system.is_none() || has_template,
            "--system needs a chat template, and this model only continues plain text"
        );
        Ok(loader)
    }

    /// Tokenizes a prompt that stands alone.
    pub fn prepare(
        &self,
        tokenizer: &Tokenizer,
        prompt: &[u8],
        options: &GenerationOptions,
    ) -> Result<Prepared> {
        const FAILURE: &str = "cannot take the prompt";
        let prepared = if !self.raw && tokenizer.has_chat_template()? {
            let question = Message::user(utf8(prompt).context(FAILURE)?);
            let messages: Vec<_> =
                self.system.iter().map(Message::system).chain([question]).collect();
            tokenizer.prepare(Prompt::Chat(&messages), options)
        } else {
            tokenizer.prepare(Prompt::Tokens(&tokenizer.encode(prompt).context(FAILURE)?), options)
        };
        match (prepared.as_ref().map_err(titan::Error::kind), &self.json_schema_file) {
            (Err(ErrorKind::InvalidSchema), Some(path)) => {
                prepared.context(path.display().to_string())
            }
            (Err(ErrorKind::InvalidSchema), None) => Ok(prepared?),
            _ => prepared.context(FAILURE),
        }
    }
}
