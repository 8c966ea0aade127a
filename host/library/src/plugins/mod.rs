//! From plugin specs to a policy, a predictor and a rerouter, or to chunkers.

mod chunkers;
mod defaults;
mod footprint;
mod kv;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use titan_hooks::{ModelShape, Role};
use titan_sandbox::{Instance, Limits, Plugin, Sandbox, Signal, bundled};

use crate::options::{Compiler, Options};
use crate::stats::{self, PluginIdentity, PluginStats};
use crate::system::Cache;
use defaults::DEFAULT_PREDICTOR;
pub use defaults::{DEFAULT_POLICY, DEFAULT_REROUTER, PLAIN_POLICY, warn_of_changed_pool};
use footprint::Target;

/// The spec that turns prediction off.
pub const NO_PREDICTOR: &str = "none";

/// The plugins of one run.
pub struct Plugins {
    running: Vec<Running>,
    options: Options,
    budget: Option<u64>,
}

pub struct Running {
    pub plugin: Plugin,
    pub instance: Instance,
    /// Those of its roles that this run uses.
    pub roles: Vec<Role>,
    identity: Arc<PluginIdentity>,
    origin: Origin,
    signals: Vec<Signal>,
    /// The memory of a bundled plugin after `init`.
    measured_bytes: u64,
}

impl Running {
    /// `stage` is the one that it chunks, if it is a chunker.
    fn start(
        plugin: Plugin,
        origin: Origin,
        roles: Vec<Role>,
        signals: &[Signal],
        stage: Option<usize>,
    ) -> Result<Self> {
        let identity = Arc::new(PluginIdentity {
            name: plugin.label().to_owned(),
            parameters: plugin.parameters().clone(),
            roles: roles.iter().copied().map(stats::Role::of).collect(),
            sha256: plugin.sha256().to_owned(),
            is_sandboxed: plugin.is_sandboxed(),
            stage,
        });
        let (instance, signals) = (plugin.instantiate(signals)?, signals.to_vec());
        Ok(Self { instance, plugin, roles, identity, origin, signals, measured_bytes: 0 })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Default,
    Bundled,
    File,
}

impl Origin {
    fn of(spec: &str) -> Self {
        if file_of(spec).is_some() { Self::File } else { Self::Bundled }
    }
}

/// The file that a spec names, if there is one.
pub fn file_of(spec: &str) -> Option<&Path> {
    let names = spec.match_indices(':').map(|(at, _)| &spec[..at]).chain([spec]);
    names.map(Path::new).rfind(|path| path.is_file())
}

/// The limits for each plugin. `budget` is the memory of the whole process, if that is limited.
pub fn limits(fuel: Option<u64>, memory: Option<u64>, budget: Option<u64>) -> Limits {
    let mut limits = Limits::default();
    if let Some(fuel) = fuel {
        (limits.fuel_per_call, limits.fuel_per_item) = (fuel, 0);
    }
    if let Some(bytes) = memory {
        limits.memory_bytes = bytes as usize;
    } else if let Some(budget) = budget.map(|budget| budget as usize) {
        limits.growth_bytes = (budget / 32).max(16 << 20);
        // A plugin runs before the budget is shared out, so it must not be able to take it all.
        limits.memory_bytes = (budget / 2).clamp(32 << 20, limits.memory_bytes);
    }
    limits
}

/// A sandbox that keeps compiled plugins under `cache`, or else in the default cache.
pub fn sandbox(
    limits: Limits,
    cache: Option<&Path>,
    compiler: Option<Compiler>,
) -> Result<Sandbox> {
    let sandbox = Sandbox::new(Cache::CompiledPlugins.folder_in(cache).ok(), limits)?;
    Ok(match compiler {
        Some(compiler) => sandbox.with_compiler(compiler),
        None => sandbox,
    })
}

/// Loads the bundled plugin of this name, even if there is a file of that name too.
pub fn load_bundled(sandbox: &Sandbox, name: &str) -> Result<Plugin> {
    let row = bundled().iter().find(|row| row.name == name);
    sandbox.load(&row.with_context(|| format!("`{name}` is not bundled"))?.spec())
}

/// The user's plugins, before they have roles.
pub struct Compiled {
    sandbox: Sandbox,
    /// One for each `--plugin`; none where that is `none`.
    given: Vec<Option<(Plugin, Origin)>>,
    options: Options,
    budget: Option<u64>,
}

impl Compiled {
    pub fn load(options: &Options, budget: Option<u64>) -> Result<Self> {
        let limits = limits(options.plugin_fuel, options.plugin_memory, budget);
        let sandbox = sandbox(limits, options.cache.as_deref(), options.internal.compiler)?;
        let load = |spec: &String| match spec.eq_ignore_ascii_case(NO_PREDICTOR) {
            true => Ok(None),
            false => Ok(Some((sandbox.load(&spec.parse()?)?, Origin::of(spec)))),
        };
        let given = options.plugins.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { sandbox, given, options: options.clone(), budget })
    }

    /// Loads the same specs again, as their files are then.
    pub fn recipe(&self) -> impl Fn() -> Result<Self> + Send + use<> {
        let (options, budget) = (self.options.clone(), self.budget);
        move || Self::load(&options, budget)
    }

    /// Refuses plugins that would clash on any model.
    pub fn check_roles(&self) -> Result<()> {
        let plugins: Vec<_> = self.given.iter().flatten().map(|(plugin, _)| plugin).collect();
        if plugins.iter().all(|plugin| !plugin.roles().contains(&Role::Chunker)) {
            for (index, plugin) in plugins.iter().enumerate() {
                let holder = |role| plugins[..index].iter().find(|it| it.roles().contains(&role));
                take_roles(plugin, &self.expert_roles(), |role| holder(role).copied())?;
            }
        }
        Ok(())
    }

    /// The roles that the user's plugins may take.
    fn expert_roles(&self) -> Vec<Role> {
        let predicts = self.given.iter().all(Option::is_some);
        let reroutes = self.options.lossy && self.options.internal.rerouter.is_none();
        let roles = [(Role::Policy, true), (Role::Predictor, predicts), (Role::Rerouter, reroutes)];
        roles.into_iter().filter_map(|(role, is_open)| is_open.then_some(role)).collect()
    }

    /// Starts the user's plugins, and the defaults for the roles that they leave open.
    /// `rerouter` is the model's default one.
    pub fn for_experts(self, model: ModelShape, rerouter: &str) -> Result<Plugins> {
        let open = self.expert_roles();
        let Self { sandbox, given, options, budget } = self;
        let mut cast = Cast::default();

        for (plugin, origin) in given.into_iter().flatten() {
            cast.add(plugin, &open, origin)?;
        }
        for (role, spec) in [
            (Role::Policy, &options.internal.policy),
            (Role::Predictor, &options.internal.predictor),
            (Role::Rerouter, &options.internal.rerouter),
        ] {
            if let Some(spec) = spec {
                cast.add(sandbox.load(&spec.parse()?)?, &[role], Origin::of(spec))?;
            }
        }
        // Beside a rerouter every guess is read, even from a disk that has no time for it.
        let predictor = (!options.lossy).then_some((Role::Predictor, DEFAULT_PREDICTOR));
        let defaults = [(Role::Policy, DEFAULT_POLICY.choose(model))].into_iter().chain(predictor);
        for (role, name) in defaults.chain([(Role::Rerouter, rerouter)]) {
            if open.contains(&role) && cast.holder(role).is_none() {
                cast.add(load_bundled(&sandbox, name)?, &[role], Origin::Default)?;
            }
        }
        let start = |(plugin, origin, roles)| {
            Running::start(plugin, origin, roles, Signal::LIVE_EXPERTS, None)
        };
        let running = cast.0.into_iter().map(start).collect::<Result<_>>()?;
        Plugins { running, options, budget }.measure_bundled(Target::Experts(model))
    }
}

/// Plugins with the roles that each will play.
#[derive(Default)]
struct Cast(Vec<(Plugin, Origin, Vec<Role>)>);

impl Cast {
    /// A plugin that is named for two roles plays both on one instance.
    fn add(&mut self, plugin: Plugin, open: &[Role], origin: Origin) -> Result<()> {
        let roles = take_roles(&plugin, open, |role| self.holder(role))?;
        let is_same = |other: &Plugin| {
            other.full_label() == plugin.full_label() && other.sha256() == plugin.sha256()
        };
        match self.0.iter_mut().find(|(other, ..)| is_same(other)) {
            Some((.., held)) => held.extend(roles),
            None => self.0.push((plugin, origin, roles)),
        }
        Ok(())
    }

    fn holder(&self, role: Role) -> Option<&Plugin> {
        self.0.iter().find(|(.., roles)| roles.contains(&role)).map(|(plugin, ..)| plugin)
    }
}

/// Those of the `open` roles that a plugin has. None of them may have a `holder` yet.
fn take_roles<'a>(
    plugin: &Plugin,
    open: &[Role],
    holder: impl Fn(Role) -> Option<&'a Plugin>,
) -> Result<Vec<Role>> {
    let label = plugin.label();
    let roles: Vec<_> = open.iter().copied().filter(|role| plugin.roles().contains(role)).collect();
    if roles.is_empty() {
        ensure!(
            !plugin.roles().contains(&Role::Rerouter),
            "plugin `{label}` is a rerouter, which changes the output; allow that with --lossy"
        );
        ensure!(
            !plugin.roles().contains(&Role::Predictor),
            "plugin `{label}` is a predictor, but `{NO_PREDICTOR}` turns prediction off"
        );
        bail!(
            "plugin `{label}` is a chunker, for byte models; \
             this model takes a policy and a predictor"
        );
    }
    for &role in &roles {
        if let Some(other) = holder(role) {
            bail!("plugins `{}` and `{label}` are both a {role}; choose one", other.label());
        }
    }
    Ok(roles)
}

impl Plugins {
    pub fn has_default_policy(&self) -> bool {
        self.with_role(Role::Policy).is_some_and(|running| running.origin == Origin::Default)
    }

    /// The model's default policy, if the user named it as one of the plugins.
    pub fn named_default_policy(&self, model: ModelShape) -> Option<&'static str> {
        let (policy, default) = (self.with_role(Role::Policy)?, DEFAULT_POLICY.choose(model));
        let is_named = policy.origin == Origin::Bundled && self.options.internal.policy.is_none();
        (is_named && policy.plugin.label() == default).then_some(default)
    }

    /// For when there is little to prefetch. A predictor that the caller named stays.
    pub fn drop_default_predictor(&mut self) {
        self.running.retain(|running| {
            running.origin != Origin::Default || running.roles != [Role::Predictor]
        });
    }

    /// The roles as the engine calls them.
    pub fn hooks(&self) -> Result<titan_cache::Plugins> {
        let policy = self.with_role(Role::Policy).context("there is no policy")?;
        let [predictor, rerouter] = [Role::Predictor, Role::Rerouter].map(|it| self.with_role(it));
        Ok(titan_cache::Plugins {
            policy: policy.instance.policy()?,
            predictor: predictor.map(|running| running.instance.predictor()).transpose()?,
            rerouter: rerouter.map(|running| running.instance.rerouter()).transpose()?,
        })
    }

    /// Bytes to set aside: what a bundled plugin takes in `init`, and for a file's plugin its limit,
    /// since nothing else says how far that will grow.
    pub fn reserved_memory(&self) -> u64 {
        self.reserved_memory_under(self.budget)
    }

    /// What a run with another budget would set aside.
    pub fn reserved_memory_under(&self, budget: Option<u64>) -> u64 {
        let files = self.iter().filter(|running| running.origin == Origin::File);
        let limits = limits(self.options.plugin_fuel, self.options.plugin_memory, budget);
        let reserve = |Running { plugin, .. }: &Running| {
            let limit = limits.memory_for(plugin.initial_memory()) as u64;
            // A new build starts before the old one ends.
            let spare = limit.saturating_add(plugin.loading_memory() as u64);
            limit.saturating_add(if self.options.watch { spare } else { 0 })
        };
        let copies = if self.options.watch { 2 } else { 1 };
        let bundled = self.iter().map(|running| copies * running.measured_bytes);
        files.map(reserve).chain(bundled).fold(0, u64::saturating_add)
    }

    pub fn label(&self, role: Role) -> &str {
        self.with_role(role).map_or(NO_PREDICTOR, |running| running.plugin.full_label())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Running> {
        self.running.iter()
    }

    pub fn stats(&self) -> Vec<PluginStats> {
        let stats = |Running { identity, instance, .. }: &Running| PluginStats {
            identity: identity.clone(),
            usage: instance.usage(),
        };
        self.iter().map(stats).collect()
    }

    fn with_role(&self, role: Role) -> Option<&Running> {
        self.iter().find(|running| running.roles.contains(&role))
    }
}
