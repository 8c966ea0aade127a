//! How far a run strayed from what its profile measured.

use super::{Batch, StepTimes};

/// More than this many times the most that was measured is far.
const FAR: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extrapolation {
    busy_ms: f64,
    far_ms: f64,
    most_tokens: usize,
    longest_context: usize,
}

fn is_far(reached: usize, measured: Option<f64>) -> bool {
    measured.is_some_and(|measured| reached as f64 > FAR * measured)
}

impl Extrapolation {
    pub(crate) fn add(&mut self, times: &StepTimes, batch: &Batch, step_ms: f64) {
        self.busy_ms += step_ms;
        if is_far(batch.tokens, times.max_tokens)
            || is_far(batch.longest_context, times.max_context)
        {
            self.far_ms += step_ms;
        }
        self.most_tokens = self.most_tokens.max(batch.tokens);
        self.longest_context = self.longest_context.max(batch.longest_context);
    }

    /// Of the server's busy time, the share in steps far beyond the profile.
    pub fn share(&self) -> f64 {
        if self.far_ms > 0.0 { self.far_ms / self.busy_ms } else { 0.0 }
    }

    /// None if no step was far beyond the profile.
    pub fn warning(&self, times: &StepTimes) -> Option<String> {
        let reaches = [
            ("contexts", self.longest_context, times.max_context),
            ("steps", self.most_tokens, times.max_tokens),
        ];
        let phrase = |(what, reached, measured): (&str, usize, Option<f64>)| {
            let measured = measured.filter(|_| is_far(reached, measured))?;
            Some(format!("{what} reach {reached} tokens and were measured up to {measured}"))
        };
        let phrases: Vec<_> = reaches.into_iter().filter_map(phrase).collect();
        (!phrases.is_empty()).then(|| {
            format!(
                "up to {:.0}% of the simulated time is extrapolated far beyond the profile: {}",
                (100.0 * self.share()).ceil(),
                phrases.join("; ")
            )
        })
    }
}
