//! Which fields of a record are settings.

use serde_json::Value;

use crate::record::Record;
use crate::sweep::{ROLES, Settings};
use crate::table::Cell;

/// Text and boolean fields that differ from run to run within one setup, and so are not settings.
const PER_RUN: &[&str] =
    &["kind", "ts", "cmd", "cell", "warmup", "family", "prompt", "text", "finish_reason", "error"];

const HASH_DIGITS: usize = 12;

/// The fields named in `numeric`, the plugins, and every other word or switch. So a setting
/// that this version has never heard of still keeps its runs apart, unless it is a number.
pub fn of(record: &Record, numeric: &[&str]) -> Settings {
    let mut settings: Settings = (record.fields.words_and(numeric))
        .filter(|(key, _)| !PER_RUN.contains(key))
        .map(|(key, value)| (key.to_owned(), value.into()))
        .collect();
    for plugin in record.get("plugins").as_array().into_iter().flatten() {
        let name = Cell::from(&plugin["name"]);
        let hash: String =
            plugin["sha256"].as_str().unwrap_or("").chars().take(HASH_DIGITS).collect();
        settings.insert(format!("{name}.sha256"), hash.as_str().into());
        // A plugin's label shows the parameters that were set, and is a setting itself.
        let labels = ROLES.into_iter().filter_map(|(role, _)| record.text(role));
        let labels = labels.flat_map(|it| it.split('+'));
        let own = labels.filter_map(|label| label.split_once(':'));
        let own = own.filter(|(label, _)| name.to_string().split(':').next() == Some(label));
        let set: Vec<_> = own.flat_map(|(_, set)| set.split([',', '='])).collect();
        let in_label = |key: &str| set.contains(&key);
        let parameters = fields(&plugin["parameters"]).filter(|(key, _)| !in_label(key));
        settings.extend(parameters.map(|(key, value)| (format!("{name}.{key}"), value.into())));
    }
    let plugins = record.get("plugins");
    let native = plugins.as_array().into_iter().flatten().filter(|it| it["sandboxed"] == false);
    settings.extend(
        native.map(|it| (format!("{}.sandboxed", Cell::from(&it["name"])), "false".into())),
    );
    if record.text("predictor") == Some("none") {
        settings.remove("m");
    }
    // Records from before rerouters lack these, and belong with the exact ones.
    for key in ["lossy", "estimate"].into_iter().filter(|key| record.get(key) == false) {
        settings.remove(key);
    }
    settings
}

/// Adds the fields of the object at `path`, under their own names where those are free.
pub fn add_all(settings: &mut Settings, record: &Record, path: &str) {
    for (key, value) in fields(&record.get(path)) {
        let key = if settings.contains_key(key) { format!("{path}_{key}") } else { key.clone() };
        settings.insert(key, value.into());
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
