//! What a component and all of its instances share.

use std::borrow::Cow;
use std::sync::Arc;

use wasmtime::component::{Component, InstancePre};

use crate::Limits;
use crate::about::About;
use crate::fitted::Fitted;
use crate::host::Host;
use crate::log::LogSink;

pub(crate) struct Loaded {
    pub about: Arc<About>,
    pub file_bytes: usize,
    /// Empty unless it exports `state`, since nothing else reads them again.
    pub bytes: Cow<'static, [u8]>,
    pub linked: InstancePre<Host>,
    pub log_sink: Arc<LogSink>,
    pub fitted: Option<Fitted>,
    pub limits: Limits,
}

pub(crate) fn initial_memory(component: &Component) -> usize {
    const PAGE_BYTES: usize = 64 << 10;
    let pages = component.resources_required().and_then(|needs| needs.max_initial_memory_size);
    (pages.unwrap_or(0) as usize).saturating_mul(PAGE_BYTES)
}
