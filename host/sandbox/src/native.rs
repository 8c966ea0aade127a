//! Plugins that are objects of the program around us, such as Python's. Nothing contains them,
//! but their manifests, parameters and answers are checked as a component's are.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use titan_hooks::Role;

use crate::about::About;
pub use crate::views::{Views, filled, lend, with as with_views};
use crate::{Instance, Interfaces, Manifest, Parameters, Plugin, Signal, Spec, parameters};

/// Starts a fresh instance with these parameters, for a run that offers these signals.
pub type Start = dyn Fn(&Parameters, &[Signal]) -> Result<Instance> + Send + Sync;

#[derive(Clone)]
pub struct Native {
    /// What a spec calls it, after an `@`.
    pub label: String,
    pub manifest: Manifest,
    pub roles: Vec<Role>,
    /// The optional interfaces that it has, such as `state`.
    pub extras: Vec<String>,
    /// Tells it from other builds of itself, as a file's hash does.
    pub sha256: String,
    pub start: Arc<Start>,
}

static OFFERED: Mutex<Vec<Native>> = Mutex::new(Vec::new());

/// Replaces the native plugins that specs can name. Those that are loaded already stay.
pub fn offer(plugins: Vec<Native>) {
    *offered() = plugins;
}

fn offered() -> MutexGuard<'static, Vec<Native>> {
    OFFERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// None if the spec names no native plugin.
pub(crate) fn load(spec: &Spec) -> Option<Result<Plugin>> {
    let source = spec.name();
    let label = source.strip_prefix('@')?;
    let native = offered().iter().find(|native| native.label == label)?.clone();
    Some(describe(native, spec))
}

fn describe(native: Native, spec: &Spec) -> Result<Plugin> {
    let Native { label, manifest, roles, extras, sha256, start } = native;
    let manifest = manifest.checked().context("bad manifest")?;
    let mut parameters = manifest.defaults();
    parameters::apply(&mut parameters, &spec.settings())?;
    let about = About {
        source: label.clone(),
        full_label: spec.full_label(&label, &parameters),
        label,
        sha256,
        interfaces: Interfaces::of_native(&extras),
        manifest,
        roles,
        parameters,
    };
    Ok(Plugin::native(about, start))
}
