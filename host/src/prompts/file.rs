//! Files of prompts: text with one on each line, or JSON Lines.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Deserializer, Value};
use sha2::{Digest, Sha256};
use titan_trace::Split;

const DEFAULT_FAMILY: &str = "general";
/// One prompt in this many is held out, of those that name no split.
const HELD_OUT_EVERY: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    pub text: String,
    pub family: String,
    pub split: Split,
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Prompt>> {
    // Files that were joined keep their byte-order marks, and DOS ends a file with Ctrl-Z.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let text = text.trim_end_matches('\u{1a}');
    ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
    if is_json(path, text) {
        return json_lines(text);
    }
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| prompt(line, None, None)).collect()
}

fn is_json(path: &Path, text: &str) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let first = Deserializer::from_str(text).into_iter::<Value>().next();
    ["jsonl", "ndjson", "json"].iter().any(|json| extension == *json)
        || matches!(first, Some(Ok(value)) if value.is_object() || value[0].is_object())
}

/// Also takes objects that span lines, and arrays of them.
pub fn json_lines(text: &str) -> Result<Vec<Prompt>> {
    let mut prompts = Vec::new();
    let mut values = Deserializer::from_str(text).into_iter();
    while let Some(value) = values.next() {
        let line = || format!("line {}", text[..values.byte_offset()].lines().count());
        match value.context("it is not valid JSON")? {
            Value::Array(items) => {
                for (number, item) in (1..).zip(&items) {
                    prompts.push(from_json(item).with_context(|| format!("item {number}"))?);
                }
            }
            value => prompts.push(from_json(&value).with_context(line)?),
        }
    }
    Ok(prompts)
}

fn from_json(value: &Value) -> Result<Prompt> {
    let fields = match value {
        Value::Object(fields) => fields,
        Value::String(text) => return prompt(text, None, None),
        _ => bail!("expected an object with a `prompt`"),
    };
    let field = |name: &str| {
        let found = fields.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        match found.map(|(_, value)| value) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str())),
            Some(_) => bail!("its `{name}` is not a string"),
        }
    };
    prompt(field("prompt")?.context("it has no `prompt`")?, field("family")?, field("split")?)
}

fn prompt(text: &str, family: Option<&str>, split: Option<&str>) -> Result<Prompt> {
    let is_given = |text: &&str| !text.trim().is_empty();
    ensure!(is_given(&text), "its `prompt` is empty");
    let family = family_name(family.filter(is_given).unwrap_or(DEFAULT_FAMILY));
    titan_trace::check_family(&family)?;
    let split = split.filter(is_given).map_or_else(|| Ok(split_by_hash(text)), str::parse)?;
    Ok(Prompt { text: text.to_owned(), family, split })
}

pub fn family_name(as_typed: &str) -> String {
    as_typed.trim().to_lowercase()
}

/// Depends on the text alone, so that a prompt keeps its split as its file grows.
fn split_by_hash(text: &str) -> Split {
    match Sha256::digest(text.trim())[0] % HELD_OUT_EVERY {
        0 => Split::Heldout,
        _ => Split::Fit,
    }
}
