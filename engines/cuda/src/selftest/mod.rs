//! Runs each kernel and its CPU twin on the same seeded inputs, and compares all that they write.

mod cases;
mod inputs;

use anyhow::{Result, ensure};

use super::{Cuda, Driver};
use crate::Precision;
use crate::cpu::Cpu;
use cases::{CASES, Case};

/// Each check's name, and what it measured or why it failed. `open` gives the GPU.
pub fn check_kernels(
    open: &dyn Fn() -> Result<Box<dyn Driver>>,
    threads: usize,
) -> Result<Vec<(String, Result<String>)>> {
    let mut checks = Vec::new();
    for precision in [Precision::Full, Precision::Half] {
        let (mut gpu, mut cpu) = (Cuda::new(open()?, precision)?, Cpu::new(threads, precision)?);
        for case in CASES.into_iter().filter(|case| case.precision() == precision) {
            let outcome = (case.run(&mut gpu))
                .and_then(|found| compare(&found, &case.run(&mut cpu)?, case.tolerance()));
            checks.push((case.name(), outcome));
        }
    }
    Ok(checks)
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
