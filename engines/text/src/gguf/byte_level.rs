//! Byte-level BPE, as in GPT-2. A GGUF holds its merges, but only the name of its pre-tokenizer.

use anyhow::{Context, Result, anyhow, bail};
use titan_checkpoint::GgufMetadata;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer};

use super::bpe;

const DIGIT: &str = r"\p{N}";
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// The tokenizer, and whether text gets a start token if the file does not say.
pub fn tokenizer(metadata: &GgufMetadata, tokens: Vec<String>) -> Result<(Tokenizer, bool)> {
    let name: String = metadata.require("tokenizer.ggml.pre")?;
    let patterns: &[&str] = match name.as_str() {
        "refact" | "starcoder" => &[DIGIT, GPT2],
        "gpt-2" | "olmo" => &[GPT2],
        "qwen2" => &[QWEN2],
        "gpt-4o" => &[GPT4O],
        "llama3" | "llama-v3" | "llama-bpe" => &[LLAMA3],
        other => bail!(
            "the pre-tokenizer {other:?} is not supported; \
             refact, starcoder, gpt-2, olmo, qwen2, gpt-4o and llama3 are"
        ),
    };
    let is_llama3 = patterns == [LLAMA3];

    let merges: Vec<String> = metadata.require("tokenizer.ggml.merges")?;
    let pair = |mut merge: String| {
        let space = merge.find(' ').with_context(|| format!("the merge {merge:?} is no pair"))?;
        let right = merge.split_off(space + 1);
        merge.pop();
        Ok((merge, right))
    };
    let merges = merges.into_iter().map(pair).collect::<Result<_>>()?;
    let options = BPE::builder().ignore_merges(is_llama3);
    let mut tokenizer = bpe::build(options, bpe::ids_by_text(tokens), merges)?;

    // These models' own tokenizers compose accents first, which a GGUF does not record.
    if matches!(name.as_str(), "qwen2" | "olmo") {
        tokenizer.with_normalizer(Some(NFC)).map_err(|error| anyhow!(error))?;
    }
    let bytes = ByteLevel::default().add_prefix_space(false).use_regex(false);
    let stages = patterns.iter().map(|pattern| split(pattern)).chain([Ok(bytes.into())]);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(stages.collect::<Result<_>>()?)));
    tokenizer.with_decoder(Some(bytes));
    Ok((tokenizer, is_llama3))
}

fn split(pattern: &str) -> Result<PreTokenizerWrapper> {
    let pattern = SplitPattern::Regex(pattern.to_owned());
    let split = Split::new(pattern, SplitDelimiterBehavior::Isolated, false);
    split.map(Into::into).map_err(|error| anyhow!(error))
}
