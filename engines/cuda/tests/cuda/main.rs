//! The CUDA engine. `models` and `windows` run on the GPU in a build with the `cuda` feature, and
//! otherwise on the emulator, as the rest always does.
#![cfg(target_os = "linux")]

mod counting;
mod emulator;
mod kernels;
mod memory;
mod models;
mod runtimes;
// Some of it serves only the runtime's own tests.
#[allow(dead_code)]
#[path = "../../../runtime/tests/bytes/support.rs"]
mod support;
#[path = "../../../runtime/tests/bytes/upstream.rs"]
mod upstream;
mod windows;

#[test]
#[cfg_attr(feature = "cuda", ignore = "this build has the feature")]
fn a_build_without_the_feature_says_so() {
    for refusal in
        [support::message(titan_cuda::open()), support::message(titan_cuda::check_present())]
    {
        assert!(refusal.contains("--features cuda"), "{refusal}");
    }
}
