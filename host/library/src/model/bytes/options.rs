//! Which of the options apply to these families, and what they mean there.

use anyhow::{Result, bail, ensure};
use titan_bytes::{Engine, Family, Precision};

use crate::model::location::family_name;
use crate::options::{Backend, Options, Quant};
use crate::system;

/// Leaves the memory unlimited.
pub fn convert(options: &Options, family: Family) -> Result<titan_bytes::Options> {
    let name = family_name(family);
    if let Some(flag) = expert_flag(options) {
        bail!("{flag} is for mixture-of-experts models, and this is {name}");
    }
    ensure!(
        options.subwords.is_none() || family == Family::Bolmo,
        "--subwords is for Bolmo, and this is {name}"
    );
    let engine = match options.backend {
        None | Some(Backend::Cpu) => Engine::Cpu,
        Some(Backend::Cuda) => Engine::Cuda,
        Some(Backend::Mlx) => bail!("the mlx engine does not run {name}; use --engine cpu"),
    };
    let precision = match options.quant {
        None if engine == Engine::Cuda => Precision::Half,
        None | Some(Quant::None) => Precision::Full,
        Some(Quant::Half) => Precision::Half,
        Some(Quant::Q8) => Precision::Q8,
        Some(Quant::Q4) => bail!("{name} takes --quant none, 16 or q8, and not q4"),
    };
    Ok(titan_bytes::Options {
        engine,
        precision,
        threads: options.threads.unwrap_or_else(system::default_threads),
        memory: None,
        subwords: options.subwords.clone(),
    })
}

/// The first that is set of the flags that only experts give a meaning.
fn expert_flag(options: &Options) -> Option<&'static str> {
    let default = Options::default();
    let set = [
        ("--capacity", options.capacity.is_some()),
        ("--pool", options.pool.is_some()),
        ("--nocache", options.nocache),
        ("--preload", options.preload),
        ("--prefetch-workers", options.prefetch_workers != default.prefetch_workers),
        ("--m", options.prefetch_per_layer.is_some()),
        ("--issue-all", options.issue_all),
        ("--projections", options.internal.separate_projections),
    ];
    set.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
}
