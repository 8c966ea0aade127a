//! Runs each kernel and its CPU twin on the same seeded inputs, and compares all that they write.

mod cases;
mod inputs;
mod parameters;

use std::sync::Arc;

use anyhow::{Result, ensure};
use titan_checkpoint::{NoProgress, WeightReader};
use titan_cpu::{CpuBackend, CpuSettings};
use titan_ops::{Backend, Precision};

use crate::backend::CudaBackend;
use crate::driver::Driver;
use cases::{CASES, Case};
use inputs::Bench;
use parameters::Parameters;

/// Each check's name, and what it measured or why it failed. `open` gives the GPU.
pub fn check_kernels(
    open: &dyn Fn() -> Result<Box<dyn Driver>>,
    threads: usize,
) -> Result<Vec<(String, Result<String>)>> {
    let driver = Arc::from(open()?);
    let mut cases = CASES;
    cases.sort_by_key(|case| case.precision() != Precision::Full);
    Ok(cases.map(|case| (case.name(), check(case, &driver, threads))).into())
}

fn check(case: Case, driver: &Arc<dyn Driver>, threads: usize) -> Result<String> {
    let (mut parameters, precision) = (Parameters::default(), case.precision());
    let script = case.script(&mut parameters);
    let manifest = Arc::new(parameters.manifest);
    let reader = WeightReader::open(&manifest.sources, false)?;
    let run = |ops: &mut dyn Backend| {
        ops.load(&reader, &mut NoProgress)?;
        let mut bench = Bench::new(ops);
        script.iter().try_for_each(|part| part(&mut bench))?;
        anyhow::Ok(bench.outputs)
    };
    let settings = CpuSettings { precision, ..CpuSettings::with_threads(threads) };
    let found = run(&mut CudaBackend::new(Arc::clone(driver), Arc::clone(&manifest), precision)?)?;
    let expected = run(&mut CpuBackend::new(manifest, settings)?)?;
    compare(&found, &expected, case.tolerance())
}

impl Case {
    /// Of an error over the larger of 1 and the twin's value.
    fn tolerance(self) -> f32 {
        match self {
            // A key that differs in its last f32 bit may round to another f16.
            Self::Attention(Precision::Half) => 2e-3,
            _ => 2e-4,
        }
    }
}

fn compare(found: &[f32], expected: &[f32], limit: f32) -> Result<String> {
    ensure!(found.len() == expected.len(), "{} values, not {}", found.len(), expected.len());
    ensure!(found.iter().chain(expected).all(|value| value.is_finite()), "some are not numbers");
    let errors = found.iter().zip(expected).map(|(a, b)| (a - b).abs() / b.abs().max(1.0));
    let error = errors.fold(0.0, f32::max);
    let measured = format!(
        "largest error {error:.1e} in {} values against the CPU (limit {limit})",
        found.len()
    );
    ensure!(error <= limit, measured);
    Ok(measured)
}
