//! What a plugin and all of its instances share.

use std::borrow::Cow;
use std::sync::Arc;

use titan_hooks::Role;
use wasmtime::component::{Component, InstancePre};

use crate::fitted::Fitted;
use crate::host::Host;
use crate::log::LogSink;
use crate::{Interfaces, Limits, Manifest, Parameters};

pub(crate) struct Loaded {
    /// The file or bundled name as the user gave it.
    pub source: String,
    pub label: String,
    pub full_label: String,
    pub file_bytes: usize,
    /// Empty unless it exports `state`, since nothing else reads them again.
    pub bytes: Cow<'static, [u8]>,
    pub sha256: String,
    pub linked: InstancePre<Host>,
    pub log_sink: Arc<LogSink>,
    pub interfaces: Interfaces,
    pub manifest: Manifest,
    pub roles: Vec<Role>,
    pub parameters: Parameters,
    pub fitted: Option<Fitted>,
    pub limits: Limits,
}

impl Loaded {
    /// The context that names this plugin in an error.
    pub fn error_context(&self) -> String {
        format!("plugin `{}`", self.source)
    }
}

pub(crate) fn initial_memory(component: &Component) -> usize {
    const PAGE_BYTES: usize = 64 << 10;
    let pages = component.resources_required().and_then(|needs| needs.max_initial_memory_size);
    (pages.unwrap_or(0) as usize).saturating_mul(PAGE_BYTES)
}
