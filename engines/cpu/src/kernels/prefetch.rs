//! Asking for weights before they are needed.
//!
//! A core reads memory faster as several streams than as one: on Ice Lake, by a quarter. So the
//! lines of a run of weights are asked for from a few pages in turn.

use std::ops::Range;

use crate::simd::Simd;

pub const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;
const STREAMS: usize = 4;
/// The bytes whose lines are asked for out of order, and so must be asked for that much sooner.
pub const WINDOW: usize = STREAMS * PAGE;

/// Asks for `len` bytes' worth of lines, unless their window lies past `end`. Calls for consecutive
/// runs together bring in all that lies up to the end of the latest one.
#[inline(always)]
pub fn interleaved<const N: usize, S: Simd<N>>(
    simd: S,
    run: *const u8,
    len: usize,
    end: *const u8,
) {
    if run.addr() | (WINDOW - 1) >= end.addr() {
        return;
    }
    for round in 0..len.div_ceil(STREAMS * CACHE_LINE) {
        let at = run.addr().wrapping_add(WINDOW + round * STREAMS * CACHE_LINE);
        let first = run.with_addr(at - at % WINDOW + at % WINDOW / STREAMS);
        for stream in 0..STREAMS {
            simd.prefetch(first.wrapping_add(stream * PAGE));
        }
    }
}

/// Asks for all of `bytes` that calls of [`interleaved`] from the byte `first` on would leave out.
#[inline(always)]
pub fn start<const N: usize, S: Simd<N>>(simd: S, bytes: &[u8], first: usize) {
    let Range { start, end } = bytes.as_ptr_range();
    let early = start.addr() % WINDOW;
    in_order(simd, start, (WINDOW - early).min(bytes.len()));
    interleaved(simd, start.wrapping_sub(early), early + first, end);
}

/// Asks for just these bytes.
#[inline(always)]
pub fn in_order<const N: usize, S: Simd<N>>(simd: S, run: *const u8, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        simd.prefetch(run.wrapping_add(line * CACHE_LINE));
    }
}
