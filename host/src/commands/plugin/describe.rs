//! A plugin's name, roles and parameters, for people and as a record.

use serde_json::json;
use titan_sandbox::Plugin;

use crate::jsonl;

pub fn role_names(plugin: &Plugin) -> Vec<String> {
    plugin.roles().iter().map(ToString::to_string).collect()
}

pub fn as_text(plugin: &Plugin) -> String {
    let (manifest, roles) = (plugin.manifest(), role_names(plugin).join(", "));
    let mut text = format!("{} ({roles}): {}\n", plugin.label(), manifest.doc);
    for parameter in &manifest.parameters {
        let setting = format!("{}={}", parameter.name, plugin.parameters()[&parameter.name]);
        text += &format!("    {setting:<18} {}\n", parameter.doc);
    }
    text
}

pub fn as_record(plugin: &Plugin) -> serde_json::Value {
    json!({
        "version": jsonl::VERSION,
        "kind": "plugin",
        "name": plugin.label(),
        "roles": role_names(plugin),
        "sha256": plugin.sha256(),
        "parameters": plugin.parameters(),
        "manifest": plugin.manifest(),
    })
}
