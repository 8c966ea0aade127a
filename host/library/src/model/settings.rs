//! Which options apply to a model, and what they mean to its back end and to the runtime.

use anyhow::{Result, bail, ensure};
use titan_backends::{BackendKind, CpuSettings};
use titan_models::{Alphabet, Model};
use titan_offload::ReaderOptions;
use titan_ops::Precision;

use crate::options::{Backend, Options, Quant};
use crate::progress::NOTICE;
use crate::system;

/// Refuses a back end that this build or this machine lacks.
pub fn check_backend(options: &Options) -> Result<()> {
    options.backend.map_or(Ok(()), |backend| kind_of(backend).check_available())
}

/// Refuses options that do not apply to this model.
pub fn check(name: &str, model: &Model, options: &Options, is_rank: bool) -> Result<()> {
    if model.expert_shape().is_some() {
        ensure!(!(is_rank && options.lossy), "--lossy does not work on several ranks");
        return check_with_experts(model, options);
    }
    if options.internal.needs_experts {
        require_experts(name, model)?;
    }
    let title = model.family.title;
    ensure!(!is_rank, "{name} has no experts to share; run it without mpirun");
    if let Some(flag) = expert_flag(options) {
        bail!("{flag} is for mixture-of-experts models, and this is {title}");
    }
    ensure!(
        options.subwords.is_none() || model.family.alphabet == Some(Alphabet::Bolmo),
        "--subwords is for Bolmo, and this is {title}"
    );
    if !model.family.is_baseline() {
        ensure!(
            (options.backend, options.quant) != (Some(Backend::Mlx), Some(Quant::Half)),
            "the mlx engine takes --quant q4, q8 or none, and not 16"
        );
        return check_with_packs(model, options);
    }
    ensure!(
        options.backend != Some(Backend::Mlx),
        "the mlx engine does not run {title}; use --engine cpu"
    );
    ensure!(options.quant != Some(Quant::Q4), "{title} takes --quant none, 16 or q8, and not q4");
    Ok(())
}

pub fn require_experts(name: &str, model: &Model) -> Result<()> {
    ensure!(
        model.expert_shape().is_some(),
        "this command is for mixture-of-experts models, and {name} is {}",
        model.family.title
    );
    Ok(())
}

fn check_with_experts(model: &Model, options: &Options) -> Result<()> {
    ensure!(options.subwords.is_none(), "--subwords is for Bolmo, and this model has experts");
    ensure!(
        options.quant != Some(Quant::Half),
        "a mixture-of-experts model takes --quant q4, q8 or none, and not 16"
    );
    check_with_packs(model, options)
}

/// For any model but a byte model or Pythia.
fn check_with_packs(model: &Model, options: &Options) -> Result<()> {
    ensure!(
        options.backend != Some(Backend::Cuda),
        "the cuda engine runs only byte models and Pythia; use --engine cpu"
    );
    if let Some(trained) = exceeded_limit(model, options) {
        tracing::warn!(
            "--context is past the {trained} tokens that the model was trained on; \
             expect worse output beyond them"
        );
    }
    Ok(())
}

/// The first that is set of the options that only experts give a meaning.
fn expert_flag(options: &Options) -> Option<&'static str> {
    let set = [
        ("--capacity", options.capacity.is_some()),
        ("--pool", options.pool.is_some()),
        ("--nocache", options.nocache),
        ("--preload", options.preload),
        ("--prefetch-workers", options.prefetch_workers != Options::default().prefetch_workers),
        ("--m", options.prefetch_per_layer.is_some()),
        ("--lossy", options.lossy),
        ("--issue-all", options.issue_all),
        ("--projections", options.internal.separate_projections),
    ];
    set.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
}

/// The longest sequence that the model was trained on, if the options ask for more.
fn exceeded_limit(model: &Model, options: &Options) -> Option<usize> {
    model.shape.max_positions.filter(|&most| options.context.is_some_and(|asked| asked > most))
}

fn kind_of(backend: Backend) -> BackendKind {
    match backend {
        Backend::Cpu => BackendKind::Cpu,
        Backend::Mlx => BackendKind::Mlx,
        Backend::Cuda => BackendKind::Cuda,
    }
}

/// The back end that the options name, or else the best one for the model.
pub fn backend(model: &Model, options: &Options, is_rank: bool) -> BackendKind {
    let prefers_cpu = std::env::var("TITAN_ENGINE").is_ok_and(|it| it.eq_ignore_ascii_case("cpu"));
    match options.backend {
        Some(backend) => kind_of(backend),
        None if prefers_cpu || is_rank => BackendKind::Cpu,
        None => {
            let best = BackendKind::best_for(model);
            if best != BackendKind::DEFAULT && model.is_gguf() {
                tracing::info!(target: NOTICE, "this model is GGUF, so it runs on the cpu engine");
            }
            best
        }
    }
}

/// A byte model or Pythia is quantised as it is read, and any other when it is packed.
pub fn for_backend(model: &Model, options: &Options) -> CpuSettings {
    let has_packs = !model.family.is_baseline();
    CpuSettings {
        threads: options.threads.unwrap_or_else(system::default_threads),
        precision: match options.quant {
            None if options.backend == Some(Backend::Cuda) => Precision::Half,
            Some(Quant::Half) => Precision::Half,
            Some(Quant::Q8) if !has_packs => Precision::Q8,
            None | Some(Quant::None | Quant::Q4 | Quant::Q8) => Precision::Full,
        },
        f32_arithmetic: has_packs && options.quant == Some(Quant::None),
        fused_projections: !options.internal.separate_projections,
    }
}

/// The most tokens in a long step by default. It borrows about 1.5 GB for Qwen3-30B-A3B.
const LONG_STEP: usize = 8192;

/// Leaves the memory, the pool and the shard at their defaults.
pub fn for_runtime(model: &Model, options: &Options) -> titan_runtime::Options {
    let context = match exceeded_limit(model, options) {
        Some(most) if model.family.is_baseline() => {
            tracing::warn!("--context is lowered to the {most} tokens that the model can take");
            most
        }
        _ => options.context.unwrap_or(model.shape.default_context),
    };
    titan_runtime::Options {
        context: Some(context),
        strict: options.strict,
        subwords: options.subwords.clone(),
        capacity: options.capacity,
        direct_io: options.nocache,
        reader: ReaderOptions {
            threads: options.prefetch_workers,
            eager_guesses: options.issue_all,
        },
        guesses_per_layer: options.prefetch_per_layer,
        prefill_chunk: options.usual_chunk(),
        long_step: options.prefill_chunk.unwrap_or(LONG_STEP),
        ..titan_runtime::Options::default()
    }
}
