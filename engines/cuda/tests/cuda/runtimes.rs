//! Fixtures loaded on the CUDA back end. Each runtime starts with the sequence `FIRST` open.

use anyhow::Result;
use titan_checkpoint::NoProgress;
use titan_cuda::{CudaBackend, Driver};
use titan_ops::Precision;
use titan_runtime::{Options, Runtime};

use crate::emulator::Emulator;
use crate::support::{model, rule, starts};

/// The real one in a build with the `cuda` feature.
pub fn gpu() -> Box<dyn Driver> {
    if cfg!(feature = "cuda") { titan_cuda::open().unwrap() } else { Box::new(Emulator::default()) }
}

pub fn load_on(driver: Box<dyn Driver>, fixture: &str, precision: Precision) -> Result<Runtime> {
    let model = model(fixture);
    let backend = Box::new(CudaBackend::new(driver, model.manifest.clone(), precision)?);
    let mut runtime = Runtime::new(&model, backend, None, &Options::default(), &mut NoProgress)?;
    runtime.open()?;
    Ok(runtime)
}

pub fn on_gpu(fixture: &str, precision: Precision) -> Runtime {
    load_on(gpu(), fixture, precision).unwrap()
}

/// Boundaries that rounding cannot move.
pub fn cut_in_thirds(runtime: &mut Runtime) {
    let thirds = |stage| rule(stage, &[], |seen| starts(seen.count % 3 == 0));
    runtime.set_chunkers((0..runtime.model().shape.stages()).map(thirds).collect(), true).unwrap();
}

/// Without the ids that must not be generated.
pub fn finite(logits: &[Vec<f32>]) -> Vec<f32> {
    logits.concat().into_iter().filter(|&logit| logit != f32::NEG_INFINITY).collect()
}
