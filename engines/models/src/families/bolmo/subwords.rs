//! The longest subword that ends at each byte, whose embedding Bolmo adds to the byte's.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use titan_checkpoint::read_json;

use crate::alphabet::{BOLMO_FIRST_BYTE, BOLMO_PAD, BOLMO_START};

/// A trie of the vocabulary, each entry spelled backwards in ids. Node 0 is the root.
#[derive(Clone, Default)]
pub struct Subwords {
    children: HashMap<(u32, u32), u32>,
    entries: HashMap<u32, u32>,
}

#[derive(Deserialize)]
struct Tokenizer {
    model: Vocabulary,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
}

#[derive(Deserialize)]
struct Vocabulary {
    vocab: HashMap<String, u32>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
}

impl Subwords {
    /// From a tokenizer's folder, for a table of this many `rows`.
    pub fn read(folder: &Path, rows: usize) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let Tokenizer { model, added_tokens } = read_json(&path)?;
        let settings: Value = read_json(&folder.join("tokenizer_config.json"))?;
        let is = |key: &str, text: &str| settings[key] == text || settings[key]["content"] == text;

        let mut entries: Vec<_> = model.vocab.into_iter().map(|(text, id)| (id, text)).collect();
        entries.extend(added_tokens.into_iter().map(|token| (token.id, token.content)));
        entries.sort();
        // A table may be padded, but not by this much.
        let count = entries.last().map_or(0, |&(id, _)| id as usize + 1);
        ensure!(
            count >= rows - rows / 50,
            "{} has {count} subwords, so it is not the tokenizer of a model with {rows}",
            path.display()
        );
        let (mut subwords, bytes) = (Self::default(), bytes_by_character());
        for (id, text) in entries {
            ensure!(
                (id as usize) < rows,
                "{} has id {id}, and the model has only {rows} subwords",
                path.display()
            );
            let spelling = if is("eos_token", &text) || is("bos_token", &text) {
                vec![BOLMO_START]
            } else if is("pad_token", &text) {
                vec![BOLMO_PAD]
            } else {
                // An added token may be plain text.
                let mapped: Option<Vec<_>> =
                    text.chars().map(|it| bytes.get(&it).copied()).collect();
                let bytes = mapped.unwrap_or_else(|| text.into_bytes());
                bytes.into_iter().map(|byte| u32::from(byte) + BOLMO_FIRST_BYTE).collect()
            };
            subwords.insert(&spelling, id);
        }
        Ok(subwords)
    }

    /// The longest entry that `ids` ends with, or the first entry if there is none.
    pub fn ending(&self, ids: &[u32]) -> u32 {
        let path = ids.iter().rev().scan(0, |node, &id| {
            *node = *self.children.get(&(*node, id))?;
            Some(*node)
        });
        path.filter_map(|node| self.entries.get(&node).copied()).last().unwrap_or(0)
    }

    fn insert(&mut self, spelling: &[u32], entry: u32) {
        let node = spelling.iter().rev().fold(0, |node, &id| {
            let unused = self.children.len() as u32 + 1;
            *self.children.entry((node, id)).or_insert(unused)
        });
        self.entries.insert(node, entry);
    }
}

/// GPT-2 writes a visible byte as itself, and the others in order as the characters from U+0100.
fn bytes_by_character() -> HashMap<char, u8> {
    let (visible, hidden): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..));
    visible
        .into_iter()
        .map(|byte| (char::from(byte), byte))
        .chain(('\u{100}'..).zip(hidden))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_and_added_tokens_expand_as_upstream_does() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/bolmo");
        let subwords = Subwords::read(&folder.join("subword-tokenizer"), 400).unwrap();
        let expected: Value = read_json(&folder.join("expected.json")).unwrap();
        for case in expected["tokenizer_cases"].as_array().unwrap() {
            let ids =
                crate::Alphabet::Bolmo.encode_prompt(case["text"].as_str().unwrap().as_bytes());
            let expanded: Vec<_> =
                (1..=ids.len()).map(|end| subwords.ending(&ids[..end])).collect();
            assert_eq!(case["input_ids"], Value::from(ids));
            assert_eq!(case["expanded_ids"], Value::from(expanded));
        }
    }
}
