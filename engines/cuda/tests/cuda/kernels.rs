//! `selftest`'s comparison of each kernel with its CPU twin, under emulation.

use titan_cuda::check_kernels;

use crate::emulator::Emulator;

/// The names of the checks that fail.
fn failures(emulator: &Emulator) -> Vec<String> {
    let checks = check_kernels(&|| Ok(Box::new(emulator.clone())), 1).unwrap();
    assert_eq!(checks.len(), 12);
    checks.iter().for_each(|(name, outcome)| println!("{name}: {outcome:?}"));
    checks.into_iter().filter(|(_, outcome)| outcome.is_err()).map(|(name, _)| name).collect()
}

#[test]
fn every_kernel_matches_its_twin() {
    assert_eq!(failures(&Emulator::default()), [""; 0]);
}

#[test]
fn the_order_of_threads_does_not_matter_and_a_broken_kernel_is_named() {
    let emulator = Emulator { backwards: true, broken: Some("product_f16"), ..Emulator::default() };
    assert_eq!(failures(&emulator), ["products, f16 weights"]);
}
