use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::Float;
use crate::quantise::widen;

/// Bell-shaped, as trained weights are.
fn bell(count: usize, spread: f32) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    (0..count).map(|_| (0..12).map(|_| rng.random_range(-0.5..0.5) * spread).sum()).collect()
}

fn round_trip(weights: &[f32], bits: usize, group: usize) -> Result<Vec<f32>> {
    let [data, scales, biases] = quantise(weights, bits, group)?;
    let (scales, biases) = (widen(&scales, Float::F16), widen(&biases, Float::F16));
    let level = |i: usize| u32::from(data[i * bits / 8]) >> (i * bits % 8) & ((1 << bits) - 1);
    Ok((0..weights.len())
        .map(|i| scales[i / group] * level(i) as f32 + biases[i / group])
        .collect())
}

fn squared_error(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(a - b).powi(2)).sum()
}

fn min_max(weights: &[f32], bits: usize, group: usize) -> Vec<f32> {
    let groups = weights.chunks(group).flat_map(|group| {
        let low = group.iter().copied().fold(f32::MAX, f32::min);
        let high = group.iter().copied().fold(f32::MIN, f32::max);
        let step = (high - low) / ((1 << bits) - 1) as f32;
        group.iter().map(move |weight| ((weight - low) / step).round() * step + low)
    });
    groups.collect()
}

/// llama.cpp's scheme, which takes as many bits: levels -8 to 7, with the largest weight at -8.
fn q4_0(weights: &[f32]) -> Vec<f32> {
    let groups = weights.chunks(32).flat_map(|group| {
        let step = group.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -8.0;
        group.iter().map(move |weight| (weight / step).round().min(7.0) * step)
    });
    groups.collect()
}

#[test]
fn the_error_is_below_that_of_min_max_and_q4_0() {
    let weights = bell(1 << 16, 0.02);
    let error = |restored: Vec<f32>| squared_error(&weights, &restored);
    let ours = |bits, group| error(round_trip(&weights, bits, group).unwrap());
    for (bits, group, share) in [(4, 64, 0.85), (4, 32, 0.85), (8, 64, 0.95), (8, 32, 0.95)] {
        let ratio = ours(bits, group) / error(min_max(&weights, bits, group));
        assert!(ratio < share, "{bits} bits in groups of {group}: {ratio}");
    }
    assert!(ours(4, 64) < error(q4_0(&weights)));
}

#[test]
fn weights_on_a_grid_are_exact() {
    let ramp: Vec<f32> = (0..64).map(|i| (i % 16) as f32 * 0.25 - 1.0).collect();
    for weights in [ramp, vec![0.0; 64], vec![-0.375; 64], vec![65504.0; 64]] {
        assert_eq!(round_trip(&weights, 4, 64).unwrap(), weights);
    }
}

#[test]
fn the_ends_of_the_f16_range_cost_at_most_a_level() {
    let least_f16 = f16::MIN_POSITIVE_SUBNORMAL.to_f32();
    for spread in [1e-42, 1e-30, 1e-8, 1e-6, 1e-4, 1e4, 1e5] {
        let weights: Vec<_> =
            bell(1024, spread).iter().map(|w| w.clamp(-65504.0, 65504.0)).collect();
        let largest = weights.iter().fold(0.0, |largest, weight| weight.abs().max(largest));
        for bits in [4, 8] {
            let level = 2.0 * largest / ((1 << bits) - 1) as f32 + least_f16;
            for (restored, weight) in round_trip(&weights, bits, 64).unwrap().iter().zip(&weights) {
                assert!((restored - weight).abs() <= level, "{weight} became {restored}");
            }
        }
    }
}

#[test]
fn weights_beyond_f16_are_refused() {
    for bad in [f32::NAN, f32::INFINITY, -7e4] {
        let mut weights = [0.5; 64];
        weights[17] = bad;
        assert!(round_trip(&weights, 4, 64).is_err(), "{bad}");
    }
}
