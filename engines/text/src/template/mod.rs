//! Chat templates, rendered as transformers renders them.

mod error;
mod json;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use minijinja::{Environment, Value, context};
use serde::Serialize;
use titan_checkpoint::{GgufMetadata, is_gguf};

use crate::gguf::Vocabulary;
use crate::settings;
use error::{failure, invalid};

const NAME: &str = "chat template";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.to_owned(), content: content.to_owned() }
    }
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    path: PathBuf,
}

impl ChatTemplate {
    /// Loads the template in a model's folder, or in its GGUF file.
    pub fn load(model: &Path) -> Result<Self> {
        let (found, special_tokens) = if is_gguf(model) {
            let metadata = GgufMetadata::open(model)?;
            let path = metadata.path();
            let in_file = || path.display().to_string();
            let source = metadata.get::<String>("tokenizer.chat_template").with_context(in_file)?;
            let tokens = Vocabulary::read(&metadata).and_then(|it| it.special_tokens());
            (source.map(|source| (source, path.to_owned())), tokens.with_context(in_file)?)
        } else {
            (find_source(model)?, settings::special_tokens(model)?)
        };
        let (source, path) = found.with_context(|| {
            format!("{} has no chat template; use --raw to continue plain text", model.display())
        })?;
        let mut environment = environment();
        for (name, text) in special_tokens {
            environment.add_global(name, Value::from_serialize(text));
        }
        let source = without_generation_tags(&source.replace("\r\n", "\n"));
        environment.add_template_owned(NAME, source).map_err(|error| failure(&path, &error))?;
        Ok(Self { environment, path })
    }

    /// The prompt that asks for the assistant's next message.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let variables =
            context!(messages, add_generation_prompt => true, tools => (), documents => ());
        let template = self.environment.get_template(NAME)?;
        template.render(variables).map_err(|error| failure(&self.path, &error))
    }
}

fn find_source(dir: &Path) -> Result<Option<(String, PathBuf)>> {
    let path = dir.join("chat_template.jinja");
    if let Some(source) = settings::read_text(&path)? {
        return Ok(Some((source, path)));
    }
    let path = dir.join("tokenizer_config.json");
    let source = match settings::read_object(&path)?.get("chat_template") {
        Some(serde_json::Value::Array(named)) => named
            .iter()
            .find(|entry| entry["name"] == "default")
            .map(|entry| entry["template"].clone()),
        single => single.cloned(),
    };
    Ok(source.and_then(|source| Some((source.as_str()?.to_owned(), path))))
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", json::to_json);
    // In Python, None is not iterable; templates ask that of `tools`.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
    });
    environment
}

/// `{% generation %}` only marks text for training, so a plain scope stands in for it.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split_inclusive("{%").map(rewrite).collect()
}
