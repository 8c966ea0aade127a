//! The parts that all records share.

use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use titan::internal::system;
use titan_cache::PrefetchStats;
use titan_sandbox::Plugin;

pub const VERSION: u32 = 1;

/// One line of JSON Lines.
pub type Record = Map<String, Value>;

/// The fields that every record starts with.
pub fn header(kind: &str) -> Value {
    json!({
        "version": VERSION,
        "kind": kind,
        "ts": jiff::Zoned::now().strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        "cmd": command_line(),
        "env": environment(),
    })
}

/// The fields of several objects. Of two with one name, the later value wins.
pub fn merge(parts: impl IntoIterator<Item = Value>) -> Record {
    let mut record = Record::new();
    for part in parts {
        if let Value::Object(fields) = part {
            record.extend(fields);
        }
    }
    record
}

pub fn environment() -> Value {
    let gibibytes = |bytes: u64| (bytes as f64 / f64::from(1 << 30)).round() as u64;
    json!({
        "host": system::host_name(),
        "chip": system::chip(),
        "ram_gb": system::memory::total().map(gibibytes),
        std::env::consts::OS: system::os_version(),
        "arch": std::env::consts::ARCH,
        "simd": titan_backends::instruction_set(),
        "titan": env!("CARGO_PKG_VERSION"),
        "git": option_env!("TITAN_COMMIT"),
    })
}

/// The `id` of `by_sequence`. Only results with the same one are paired.
pub fn digest<'a>(lists: impl IntoIterator<Item = &'a [u32]>) -> String {
    let mut hash = Sha256::new();
    lists.into_iter().flatten().for_each(|number| hash.update(number.to_le_bytes()));
    format!("{:.16x}", hash.finalize())
}

/// A plugin's entry in the `plugins` of a simulation's record.
pub fn plugin(name: &str, plugin: &Plugin) -> Value {
    let own = json!({"name": name, "parameters": plugin.parameters(), "sha256": plugin.sha256()});
    merge([own, sandboxed(plugin.is_sandboxed())]).into()
}

/// Only a plugin without a sandbox gets the field.
pub(super) fn sandboxed(is_sandboxed: bool) -> Value {
    if is_sandboxed { Value::Null } else { json!({"sandboxed": false}) }
}

pub fn prefetch(guesses: PrefetchStats) -> Value {
    json!({
        "guessed": guesses.guessed,
        "correct": guesses.correct,
        "dup": guesses.resident,
        "issued": guesses.issued,
        "installed": guesses.issued.saturating_sub(guesses.cancelled),
        "used": guesses.used,
        "late": guesses.late,
        "wasted": guesses.wasted,
        "cancelled": guesses.cancelled,
    })
}

static COMMAND_LINE: Mutex<String> = Mutex::new(String::new());

fn command_line() -> String {
    COMMAND_LINE.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Sets what records say that they were made by.
pub fn set_command_line(arguments: &[OsString]) {
    let quoted = |word: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,+@%".contains(c);
        match !word.is_empty() && word.chars().all(is_plain) {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    let words: Vec<_> = arguments.iter().map(|word| quoted(&word.to_string_lossy())).collect();
    *COMMAND_LINE.lock().unwrap_or_else(PoisonError::into_inner) = words.join(" ");
}

/// 0.7 rather than 0.699999988.
pub fn as_typed(number: f32) -> Option<f64> {
    number.to_string().parse().ok()
}
