//! From a sweep's `--plugin` flags to the plugins that it compares.

use anyhow::{Result, ensure};
use itertools::Itertools;
use titan_hooks::Role;
use titan_sandbox::{Plugin, Sandbox, Spec};

use crate::plugins::{self, NO_PREDICTOR};

#[derive(Clone)]
pub struct Candidate {
    /// The spec as the user gave it.
    pub spec: String,
    /// The name with the user's parameters, such as `lookahead:depth=2`. It is unique.
    pub label: String,
    pub plugin: Plugin,
}

/// Every policy meets every predictor and every rerouter. A component with several roles is in each
/// of their lists, and where it meets itself (the labels are equal) one instance must play both.
#[derive(Default)]
pub struct Candidates {
    pub policies: Vec<Candidate>,
    /// None stands for `none`.
    pub predictors: Vec<Option<Candidate>>,
    pub rerouters: Vec<Candidate>,
}

/// A spec for each combination of the values that each of `specs` lists.
pub fn expand(specs: &[String]) -> Result<Vec<String>> {
    specs.iter().map(|spec| Spec::expand(spec)).flatten_ok().collect()
}

/// Sorts `specs` by role, in order and without repeats. A role that none of them has stays empty.
pub fn candidates(sandbox: &Sandbox, specs: &[String]) -> Result<Candidates> {
    let mut sorted = Candidates::default();
    for spec in &expand(specs)? {
        if !spec.eq_ignore_ascii_case(NO_PREDICTOR) {
            let plugin = sandbox.load(&spec.parse()?)?;
            let label = plugin.full_label().to_owned();
            sorted.add(Candidate { spec: spec.clone(), label, plugin })?;
        } else if sorted.predictors.iter().all(Option::is_some) {
            sorted.predictors.push(None);
        }
    }
    Ok(sorted)
}

/// As [`candidates`], for bundled names that no file may stand in for.
pub fn bundled(sandbox: &Sandbox, names: &[&str]) -> Result<Candidates> {
    let mut sorted = Candidates::default();
    for &name in names {
        if name == NO_PREDICTOR {
            sorted.predictors.push(None);
        } else {
            let plugin = plugins::load_bundled(sandbox, name)?;
            sorted.add(Candidate { spec: name.to_owned(), label: name.to_owned(), plugin })?;
        }
    }
    Ok(sorted)
}

/// The policies for a cache of `entries`, which has no use for a predictor. Without `specs`, it
/// gets the bundled policy `default`.
pub fn policies(
    sandbox: &Sandbox,
    specs: &[String],
    default: &str,
    entries: &str,
) -> Result<Vec<Plugin>> {
    let Candidates { policies, predictors, rerouters } =
        if specs.is_empty() { bundled(sandbox, &[default]) } else { candidates(sandbox, specs) }?;
    for Candidate { label, plugin, .. } in predictors.iter().flatten().chain(&rerouters) {
        let (is_policy, role) = (plugin.roles().contains(&Role::Policy), plugin.roles()[0]);
        ensure!(is_policy, "plugin `{label}` is a {role}; {entries} take only policies");
    }
    ensure!(!policies.is_empty(), "{entries} need a policy, such as `--plugin lru`");
    Ok(policies.into_iter().map(|policy| policy.plugin).collect())
}

impl Candidates {
    /// For a sweep that was given no pool.
    pub fn warn_if_default_is_named(&self, default_policy: &str) {
        if self.policies.iter().any(|policy| policy.plugin.label() == default_policy) {
            plugins::warn_of_changed_pool(default_policy);
        }
    }

    fn add(&mut self, new: Candidate) -> Result<()> {
        let predictors = self.predictors.iter().flatten();
        let mut all = self.policies.iter().chain(predictors).chain(&self.rerouters);
        if let Some(known) = all.find(|known| known.label == new.label) {
            ensure!(
                known.plugin.sha256() == new.plugin.sha256()
                    && known.plugin.parameters() == new.plugin.parameters(),
                "plugins `{}` and `{}` differ, but both would be labelled `{}`; rename one file",
                known.spec,
                new.spec,
                new.label
            );
            return Ok(());
        }
        let [is_policy, is_predictor, is_rerouter] =
            [Role::Policy, Role::Predictor, Role::Rerouter]
                .map(|role| new.plugin.roles().contains(&role));
        ensure!(
            is_policy || is_predictor || is_rerouter,
            "plugin `{}` is a chunker, for byte models; this sweep takes policies and predictors",
            new.label
        );
        self.policies.extend(is_policy.then(|| new.clone()));
        self.rerouters.extend(is_rerouter.then(|| new.clone()));
        self.predictors.extend(is_predictor.then_some(Some(new)));
        Ok(())
    }
}
