//! What is known of a plugin before it starts.

use std::fmt;

use titan_hooks::Role;

use crate::{Interfaces, Manifest, Parameters};

pub(crate) struct About {
    /// The file or bundled name as the user gave it.
    pub source: String,
    pub label: String,
    pub full_label: String,
    pub sha256: String,
    pub interfaces: Interfaces,
    pub manifest: Manifest,
    pub roles: Vec<Role>,
    pub parameters: Parameters,
}

impl About {
    /// The context that names this plugin in an error.
    pub fn error_context(&self) -> InPlugin {
        InPlugin(self.source.clone())
    }
}

/// The context of an error that a plugin is the cause of.
#[derive(Debug)]
pub struct InPlugin(pub(crate) String);

impl fmt::Display for InPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plugin `{}`", self.0)
    }
}
