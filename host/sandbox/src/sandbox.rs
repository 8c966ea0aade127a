use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, OperatorCost, WasmFeatures};

use crate::about::{About, InPlugin};
use crate::compiled::CompiledCache;
use crate::fitted::Fitted;
use crate::guest::Guest;
use crate::loaded::{Loaded, initial_memory};
use crate::log::LogSink;
use crate::spec::Source;
use crate::text::{byte_size, printable};
use crate::{Interfaces, Limits, Plugin, Spec, binary, imports, interfaces, native, parameters};

/// A component gets one compiler thread for each this many bytes, up to one a core.
const BYTES_PER_COMPILER_THREAD: usize = 256 << 10;
/// Each thread holds a function's working memory, which is tens of MiB in an interpreter.
const MAX_COMPILER_THREADS: usize = 4;

/// A component of this size takes seconds to compile.
const LARGE_BYTES: usize = 1 << 20;

/// Has another process give a component to [`Sandbox::precompile`], with this folder as its cache.
type Compiler = fn(&Path, &[u8]) -> Result<()>;

/// Compiles plugins, and sets the limits under which they run.
pub struct Sandbox {
    engine: Engine,
    cache: Option<CompiledCache>,
    limits: Limits,
    compiler: Option<Compiler>,
}

impl Sandbox {
    /// Without a usable `compiled_cache_dir`, every load compiles.
    pub fn new(compiled_cache_dir: Option<PathBuf>, limits: Limits) -> Result<Self> {
        let engine = Engine::new(&config())
            .map_err(|error| anyhow!("cannot start the WebAssembly runtime: {error:#}"))?;
        let cache = compiled_cache_dir.and_then(|root| {
            CompiledCache::open(&root, &engine)
                .inspect_err(|error| tracing::debug!("not caching compiled plugins: {error:#}"))
                .ok()
        });
        Ok(Self { engine, cache, limits, compiler: None })
    }

    /// Leaves all but the bundled plugins to `compiler`, since a component's size does not tell
    /// what compiling it will take.
    pub fn with_compiler(self, compiler: Compiler) -> Self {
        Self { compiler: Some(compiler), ..self }
    }

    /// Compiles a component into the cache, and runs none of it.
    pub fn precompile(&self, bytes: &[u8]) -> Result<()> {
        let cache = self.cache.as_ref().context("there is no cache to compile it into")?;
        cache.put(&sha256(bytes), &self.compile(bytes)?)
    }

    /// Reads, compiles and describes a plugin, and settles its parameters.
    pub fn load(&self, spec: &Spec) -> Result<Plugin> {
        let loaded = native::load(spec).unwrap_or_else(|| self.prepare(spec).map(Plugin::new));
        loaded.with_context(|| InPlugin(spec.name()))
    }

    fn prepare(&self, spec: &Spec) -> Result<Loaded> {
        let Source { label, bytes, preset, is_bundled } = spec.read()?;
        let (interfaces, fitted) = read_sections(&bytes)?;

        let sha256 = sha256(&bytes);
        let compiler = self.compiler.filter(|_| !is_bundled);
        let component = self.component(&label, &bytes, &sha256, compiler)?;
        let memory_bytes = self.limits.memory_for(initial_memory(&component));
        let limits = Limits { memory_bytes, ..self.limits };
        let linked = imports::link(&component).map_err(|error| {
            detailed(
                "imports what this host does not have, and may need a newer titan-host",
                &error,
            )
        })?;
        let log_sink = LogSink::new(&label);
        let (_, exports, manifest) = Guest::start(&linked, &log_sink, &limits)?;
        let manifest = manifest.checked().context("bad manifest")?;

        let mut parameters = manifest.defaults();
        if let Some(fitted) = &fitted {
            ensure!(exports.state.is_some(), "carries fitted state but does not export `state`");
            parameters::apply_fitted(&mut parameters, &fitted.header.parameters)
                .context("bad fitted section")?;
        }
        parameters::apply(&mut parameters, preset)?;
        parameters::apply(&mut parameters, &spec.settings())?;

        let about = About {
            source: spec.name(),
            full_label: spec.full_label(&label, &parameters),
            label,
            sha256,
            interfaces,
            manifest,
            roles: exports.roles(),
            parameters,
        };
        Ok(Loaded {
            about: Arc::new(about),
            file_bytes: bytes.len(),
            bytes: if exports.state.is_some() { bytes } else { Default::default() },
            linked,
            log_sink,
            fitted,
            limits,
        })
    }

    fn component(
        &self,
        label: &str,
        bytes: &[u8],
        sha256: &str,
        compiler: Option<Compiler>,
    ) -> Result<Component> {
        if let Some(component) = self.cached(sha256) {
            return Ok(component);
        }
        if bytes.len() >= LARGE_BYTES {
            let size = byte_size(bytes.len());
            tracing::info!(target: "plugin", "{label}: compiling {size}, which can take a while");
        }
        if let Some(compiler) = compiler {
            return self.compile_apart(compiler, bytes, sha256);
        }
        let component = self.compile(bytes)?;
        if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.put(sha256, &component)) {
            tracing::debug!("cannot cache plugin {sha256}: {error:#}");
        }
        Ok(component)
    }

    /// The code comes back through the cache, or a temporary one if that cannot be written.
    fn compile_apart(&self, compiler: Compiler, bytes: &[u8], sha256: &str) -> Result<Component> {
        let through = |cache: &CompiledCache| {
            compiler(cache.root(), bytes)?;
            cache.get(sha256).context("cannot load its compiled code")
        };
        if let Some(cache) = self.cache.as_ref().filter(|cache| cache.is_writable()) {
            return through(cache);
        }
        let folder = tempfile::tempdir().context("there is no folder to compile it into")?;
        through(&CompiledCache::open(folder.path(), &self.engine)?)
    }

    fn cached(&self, sha256: &str) -> Option<Component> {
        let entry = self.cache.as_ref()?.get(sha256);
        entry.inspect_err(|reason| tracing::debug!("no cached copy of {sha256}: {reason:#}")).ok()
    }

    /// wasmtime would start rayon's global pool, whose threads stay; these end with the job.
    fn compile(&self, bytes: &[u8]) -> Result<Component> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads =
            bytes.len().div_ceil(BYTES_PER_COMPILER_THREAD).min(cores).min(MAX_COMPILER_THREADS);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        pool.install(|| Component::from_binary(&self.engine, bytes))
            .map_err(|error| detailed("not a valid component", &error))
    }
}

/// Does to a component's bytes all that is done before wasmtime sees them.
pub fn check_sections(bytes: &[u8]) -> Result<()> {
    read_sections(bytes).map(drop)
}

fn read_sections(bytes: &[u8]) -> Result<(Interfaces, Option<Fitted>)> {
    let sections = binary::sections(bytes)?;
    let fitted = Fitted::read(bytes, &sections).context("bad fitted section");
    Ok((interfaces::check(bytes, &sections)?, fitted?))
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// wasmtime's messages quote names from the component.
fn detailed(summary: &str, error: &wasmtime::Error) -> anyhow::Error {
    anyhow!("{summary}: {}", printable(&format!("{error:#}")))
}

fn config() -> Config {
    // These leave the guest's code, so a loop of them would otherwise outlast its fuel by far.
    let mut cost = OperatorCost::new();
    (cost.MemoryGrow, cost.TableGrow) = (u8::MAX, u8::MAX);

    let mut config = Config::new();
    config
        .consume_fuel(true)
        .operator_cost(cost)
        .relaxed_simd_deterministic(true)
        .wasm_features(WasmFeatures::THREADS | WasmFeatures::MEMORY64, false)
        .wasm_backtrace_max_frames(None)
        // Only backtraces need it, and it is a seventh of an interpreter's compiled size.
        .generate_address_map(false)
        // Keeps calls fast even if another crate turns on wasmtime's async support.
        .concurrency_support(false);
    config
}
