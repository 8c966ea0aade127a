use std::time::{Duration, Instant};

/// What an instance has cost since it started, over all its roles and including their `init`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub calls: u64,
    /// Wall time, imports included. An estimate from samples where calls take under 5 µs.
    pub time: Duration,
    /// The fuel used. It is exact, and the same on every run with the same events.
    pub fuel: u64,
}

/// Below this, reading the clock twice is a noticeable part of a call.
const SHORT_CALL: Duration = Duration::from_micros(5);
/// A prime, so that the samples do not keep landing on the same layer.
const SHORT_CALL_STRIDE: u32 = 17;

#[derive(Default)]
pub(crate) struct UsageMeter {
    pub usage: Usage,
    /// The next timed call stands for this many calls.
    stride: u32,
    /// Frequent calls since the last one that was timed.
    untimed: u32,
}

impl UsageMeter {
    /// Counts a call, and starts the clock if this one is to be timed.
    pub fn start(&mut self, frequent: bool) -> Option<Instant> {
        self.usage.calls += 1;
        self.untimed += u32::from(frequent);
        (!frequent || self.untimed >= self.stride).then(Instant::now)
    }

    pub fn stop(&mut self, frequent: bool, started: Option<Instant>, fuel: u64) {
        self.usage.fuel += fuel;
        let Some(time) = started.map(|started| started.elapsed()) else { return };
        if frequent {
            self.usage.time += time * std::mem::take(&mut self.untimed);
            self.stride = if time < SHORT_CALL { SHORT_CALL_STRIDE } else { 1 };
        } else {
            self.usage.time += time;
        }
    }
}
