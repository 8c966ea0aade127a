//! A JSON object in little more memory than its text, where a tree would take twelve times that.

use serde_json::{Map, Value};

/// Each name and then its value, end to end. A value is JSON, except that a string is a quotation
/// mark and then its characters as they are, so that it can be lent.
pub struct Fields {
    text: Box<str>,
    /// For each field, where its name ends and where its value does.
    ends: Box<[[usize; 2]]>,
}

impl Fields {
    pub fn new(object: &Map<String, Value>) -> Self {
        let mut text = String::new();
        let ends = object.iter().map(|(name, value)| {
            text.push_str(name);
            let name_end = text.len();
            match value {
                Value::String(string) => text.extend(["\"", string]),
                other => text.push_str(&other.to_string()),
            }
            [name_end, text.len()]
        });
        Self { ends: ends.collect(), text: text.as_str().into() }
    }

    pub fn object(&self) -> Map<String, Value> {
        self.stored().map(|(name, value)| (name.to_owned(), parse(value))).collect()
    }

    /// Null if it is missing.
    pub fn get(&self, name: &str) -> Value {
        self.find(name).map_or(Value::Null, parse)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.find(name)?.strip_prefix('"')
    }

    /// The fields that are text or true or false, and those that are `named`.
    pub fn words_and(&self, named: &[&str]) -> impl Iterator<Item = (&str, Value)> {
        let is_word = |value: &str| value.starts_with('"') || matches!(value, "true" | "false");
        let wanted = self.stored().filter(move |(name, it)| is_word(it) || named.contains(name));
        wanted.map(|(name, value)| (name, parse(value)))
    }

    fn find(&self, name: &str) -> Option<&str> {
        self.stored().find_map(|(found, value)| (found == name).then_some(value))
    }

    fn stored(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ends.iter().scan(0, |start, &[middle, end]| {
            Some((&self.text[std::mem::replace(start, end)..middle], &self.text[middle..end]))
        })
    }
}

fn parse(stored: &str) -> Value {
    stored.strip_prefix('"').map_or_else(|| stored.parse().unwrap_or_default(), Value::from)
}
