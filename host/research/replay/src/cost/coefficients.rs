//! Step times from a few coefficients in TOML.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use super::{Curve, Profile, StepTimes, sha256};

const VERSION: f64 = 1.0;
/// Keeps every sum of times finite.
const MAX_NUMBER: f64 = 1e12;

impl Profile {
    /// Coefficients at the top hold for any number of GPUs, and a table such as `[tp2]` for one.
    pub fn from_toml(text: &str) -> Result<Self> {
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: {}", before.split('\n').count(), error.message())
        })?;
        let (sections, top): (Vec<_>, Vec<_>) =
            table.iter().partition(|(_, value)| value.is_table());
        let shared = read(top, StepTimes { kv_bytes_per_token: 1, ..StepTimes::default() })?;

        let mut by_gpus = BTreeMap::new();
        for (name, section) in sections {
            let gpus = name.to_ascii_lowercase().strip_prefix("tp").and_then(|n| n.parse().ok());
            let gpus = gpus.with_context(|| format!("[{name}] is not a table such as [tp2]"))?;
            let times = read(section.as_table().into_iter().flatten(), shared.clone());
            let times = times.with_context(|| format!("[{name}]"))?;
            ensure!(times.takes_time(), "[{name}] gives no times");
            by_gpus.insert(gpus, times);
        }
        let otherwise = Some(shared).filter(StepTimes::takes_time);
        ensure!(otherwise.is_some() || !by_gpus.is_empty(), "it gives no times, such as `step_ms`");
        Ok(Self { by_gpus, otherwise, attention_sha256: sha256(text) })
    }
}

impl StepTimes {
    fn takes_time(&self) -> bool {
        let lines = [self.overhead, self.prefill, self.decode];
        lines.iter().any(|line| line.at(1.0) > 0.0) || self.by_tokens.last_x().is_some()
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        match key {
            "version" => ensure!(
                number(value)? == VERSION,
                "this titan-host reads version {VERSION}; a later one needs a newer titan-host"
            ),
            "step_ms" => self.overhead.base = number(value)?,
            "token_ms" => self.overhead.slope = number(value)?,
            "tokens_ms" => self.by_tokens = curve(value)?,
            "prefill_ms" => self.prefill.base = number(value)?,
            "prefill_pair_ms" => self.prefill.slope = number(value)?,
            "decode_ms" => self.decode.base = number(value)?,
            "decode_context_ms" => self.decode.slope = number(value)?,
            "max_tokens" => self.max_tokens = Some(number(value)?),
            "max_context" => self.max_context = Some(number(value)?),
            "kv_bytes_per_token" => self.kv_bytes_per_token = number(value)? as u64,
            _ => bail!(
                "unknown; the keys are version, step_ms, token_ms, tokens_ms, prefill_ms, \
                 prefill_pair_ms, decode_ms, decode_context_ms, max_tokens, max_context \
                 and kv_bytes_per_token"
            ),
        }
        Ok(())
    }
}

fn read<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
    mut times: StepTimes,
) -> Result<StepTimes> {
    let plain = |(key, value): (&String, _)| (key.to_ascii_lowercase().replace('-', "_"), value);
    let mut entries: Vec<_> = entries.into_iter().map(plain).collect();
    // A later version's new keys should not hide the real cause.
    entries.sort_by_key(|(key, _)| key != "version");
    for (key, value) in entries {
        times.set(&key, value).with_context(|| format!("key `{key}`"))?;
    }
    Ok(times)
}

fn number(value: &Value) -> Result<f64> {
    let number = value.as_float().or(value.as_integer().map(|integer| integer as f64));
    let number = number.filter(|number| (0.0..=MAX_NUMBER).contains(number));
    number.with_context(|| format!("expected a number from 0 to {MAX_NUMBER:e}"))
}

fn curve(value: &Value) -> Result<Curve> {
    let point = |pair: &Value| match pair.as_array()?.as_slice() {
        [tokens, ms] => Some((number(tokens).ok().filter(|&n| n >= 1.0)?, number(ms).ok()?)),
        _ => None,
    };
    let points = value.as_array().and_then(|pairs| pairs.iter().map(point).collect());
    points
        .map(Curve::through)
        .context("expected pairs of tokens and ms, such as [[1, 20], [512, 50]]")
}
