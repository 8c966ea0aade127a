//! Checks a back end on this machine against tiny built-in models, and measures the machine.

mod rates;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::SafeTensors;
use tempfile::TempDir;
use titan_cache::{Plugins, StandIn};
use titan_checkpoint::{NoProgress, Quant};
use titan_cpu::CpuSettings;
use titan_models::Model;
use titan_runtime::{Feed, Input, Options, Runtime};

use crate::kind::BackendKind;
use crate::{cuda, mlx};
pub use cuda::gpu_name;
pub use rates::{disk_speed, memory_rate};

/// For the largest error of any logit, in f32.
const TOLERANCE: f32 = 1e-3;
/// With weights or activations rounded, for the median of each position's largest error. Rounding may
/// swap an expert here and there, so no bound holds for every position.
const ROUNDED_TOLERANCE: f32 = 0.25;
const PROMPT_TOKENS: usize = 16;

pub struct Check {
    pub name: String,
    /// What was measured, or why it failed.
    pub outcome: Result<String>,
}

#[derive(Clone, Copy)]
struct Sample<'a> {
    name: &'a str,
    /// Who computed `expected`.
    reference: &'a str,
    config: &'a [u8],
    weights: &'a [u8],
    expected: &'a [u8],
    /// How to quantise the weights first.
    pack: Option<Quant>,
}

macro_rules! fixture {
    ($folder:literal, $file:literal) => {
        include_bytes!(concat!("../../embedded/", $folder, "/", $file))
    };
}

const UNQUANTISED: Sample = Sample {
    name: "unquantised",
    reference: "transformers",
    config: fixture!("olmoe", "config.json"),
    weights: fixture!("olmoe", "model.safetensors"),
    expected: fixture!("olmoe", "expected.safetensors"),
    pack: None,
};

/// With f32 scales, so MLX computes it in f32 on any device.
const QUANTISED: Sample = Sample {
    name: "4-bit",
    reference: "mlx-lm",
    config: fixture!("olmoe-mlx", "config.json"),
    weights: fixture!("olmoe-mlx", "model.safetensors"),
    expected: fixture!("olmoe-mlx", "expected.safetensors"),
    pack: None,
};

/// With f16 scales, as real models have 16-bit ones.
const PACKED: Sample = Sample { name: "8-bit pack", pack: Some(Quant::Q8), ..UNQUANTISED };

const SAMPLES: [Sample; 3] = [UNQUANTISED, QUANTISED, PACKED];

/// Runs every check of one engine. The models are written to `scratch` meanwhile.
pub fn check(engine: BackendKind, threads: usize, scratch: &Path) -> Result<Vec<Check>> {
    if engine == BackendKind::Cuda {
        let kernels = cuda::check_kernels(threads)?.into_iter();
        return Ok(kernels.map(|(name, outcome)| Check { name, outcome }).collect());
    }
    let mut checks = Vec::new();
    for sample in SAMPLES {
        checks.extend(sample.check(engine, threads, scratch)?);
    }
    Ok(checks)
}

impl Sample<'_> {
    fn write(&self, scratch: &Path) -> Result<(TempDir, Model)> {
        let write = || -> std::io::Result<TempDir> {
            std::fs::create_dir_all(scratch)?;
            let folder = tempfile::tempdir_in(scratch)?;
            std::fs::write(folder.path().join("config.json"), self.config)?;
            std::fs::write(folder.path().join("model.safetensors"), self.weights)?;
            Ok(folder)
        };
        let folder = write().with_context(|| format!("cannot write in {}", scratch.display()))?;
        let mut dir = folder.path().to_owned();
        if let Some(quant) = self.pack {
            dir.push("pack");
            titan_models::pack(folder.path(), quant, &dir, &mut NoProgress)?;
        }
        let model = Model::open(&dir)?;
        Ok((folder, model))
    }

    fn check(&self, engine: BackendKind, threads: usize, scratch: &Path) -> Result<Vec<Check>> {
        let (_folder, model) = self.write(scratch)?;
        let tensors = SafeTensors::deserialize(self.expected)?;
        let ids = tensors.tensor("input_ids")?.data().as_chunks().0.iter();
        let tokens: Vec<_> = ids.map(|&bytes| i64::from_le_bytes(bytes) as u32).collect();
        let logits = tensors.tensor("logits")?.data().as_chunks().0.iter();
        let expected: Vec<_> = logits.map(|&bytes| f32::from_le_bytes(bytes)).collect();

        let run = |capacity| run(engine, threads, &model, capacity, &tokens);
        let shape = model.expert_shape().context("the sample has no experts")?;
        let (few, all) = (shape.top_k as usize, shape.experts as usize);
        let same = || {
            ensure!(run(few)? == run(all)?, "logits differ between capacities {few} and {all}");
            Ok(format!("identical logits with {few} and {all} slots per layer"))
        };
        let named = |what, outcome| Check { name: format!("{} {what}", self.name), outcome };
        let mut checks = vec![
            named("logits", run(few).and_then(|it| self.compare(engine, &model, &it, &expected))),
            named("capacities", same()),
        ];
        // The CPU kernels borrow a slot's bytes, so there is no library that could copy them.
        if engine == BackendKind::Mlx {
            checks.push(named("install", mlx::check_install(&model.manifest)));
        }
        Ok(checks)
    }

    fn compare(
        &self,
        engine: BackendKind,
        model: &Model,
        logits: &[f32],
        expected: &[f32],
    ) -> Result<String> {
        ensure!(logits.iter().all(|logit| logit.is_finite()), "some logits are not numbers");
        let errors: Vec<_> = logits.iter().zip(expected).map(|(a, b)| (a - b).abs()).collect();
        let rows = errors.chunks(model.shape.vocabulary);
        let mut errors: Vec<_> = rows.map(|row| row.iter().copied().fold(0.0, f32::max)).collect();
        errors.sort_by(f32::total_cmp);
        let in_f32 = match engine {
            BackendKind::Cpu => !model.manifest.is_quantised(),
            BackendKind::Mlx | BackendKind::Cuda => self.pack.is_none(),
        };
        let (kind, error, limit) = match in_f32 {
            true => ("largest", errors[errors.len() - 1], TOLERANCE),
            false => ("median", errors[errors.len() / 2], ROUNDED_TOLERANCE),
        };
        let measured =
            format!("{kind} error {error:.1e} against {} (limit {limit})", self.reference);
        ensure!(error <= limit, measured);
        Ok(measured)
    }
}

/// The logits of every position: a prompt, and then one token at a time.
fn run(
    engine: BackendKind,
    threads: usize,
    model: &Model,
    capacity: usize,
    tokens: &[u32],
) -> Result<Vec<f32>> {
    let plugins = Plugins::exact(Box::new(StandIn::default()), None);
    let options = Options { capacity: Some(capacity), strict: true, ..Options::default() };
    let backend = engine.open(model, CpuSettings::with_threads(threads))?;
    let mut runtime = Runtime::new(model, backend, Some(plugins), &options, &mut NoProgress)?;
    runtime.preload()?;
    let (sequence, mut logits) = (runtime.open()?, Vec::new());
    let prompt = Input { sequence, tokens: &tokens[..PROMPT_TOKENS], feed: Feed::TextEnd };
    runtime.step_scoring(&[prompt], &mut |_, rows| {
        logits.extend_from_slice(rows);
        Ok(())
    })?;
    for &token in &tokens[PROMPT_TOKENS..] {
        logits.extend(runtime.decode(sequence, token)?);
    }
    Ok(logits)
}

// One test, since MLX's peak memory is the whole process's.
#[test]
fn every_engine_passes_and_fails_against_another_models_logits() {
    let scratch = tempfile::tempdir().unwrap();
    for engine in BackendKind::for_experts() {
        for Check { name, outcome } in check(engine, 2, scratch.path()).unwrap() {
            println!("{} {name}: {}", engine.name(), outcome.unwrap());
        }
        for sample in SAMPLES {
            let expected =
                include_bytes!("../../../../tests/fixtures/mixtral/expected.safetensors");
            let wrong = Sample { expected, ..sample };
            let checks = wrong.check(engine, 2, scratch.path()).unwrap();
            assert!(checks[0].outcome.is_err() && checks[1].outcome.is_ok());
        }
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
