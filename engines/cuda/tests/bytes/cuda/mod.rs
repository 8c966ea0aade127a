//! The CUDA engine. `models` runs on the GPU in a build with the `cuda` feature, and otherwise on
//! the emulator, as the rest always does.

mod emulator;
mod kernels;
mod models;

use titan_bytes::cuda::{self, Driver};
use titan_bytes::{Engine, Options, Precision, Runner};
use titan_checkpoint::NoProgress;

use crate::support::{message, options, source};

fn load_on(driver: Box<dyn Driver>, fixture: &str, precision: Precision) -> anyhow::Result<Runner> {
    Runner::load_on(driver, &source(fixture), &options(precision), &mut NoProgress)
}

#[test]
#[cfg_attr(feature = "cuda", ignore = "this build has the feature")]
fn a_build_without_the_feature_says_so() {
    let options = Options { engine: Engine::Cuda, ..Options::default() };
    let refusal = message(Runner::load(&source("bolmo"), &options, &mut NoProgress));
    assert!(refusal.contains("--features cuda") && cuda::open().is_err(), "{refusal}");
}
