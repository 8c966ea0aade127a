use serde::Serialize;
use titan_hooks::Role;

use crate::Spent;

/// The result of one check of one role.
#[derive(Clone, Debug)]
pub struct Finding {
    pub role: Role,
    pub check: &'static str,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", content = "detail", rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// `init` turned the case down, as it may.
    Refused(String),
    Skipped(String),
    Fail(String),
    Measured(Cost),
}

/// The means of one run, without its `init`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cost {
    /// The case that was measured.
    pub case: &'static str,
    /// What its work is counted in: `token` with experts, `byte` for a chunker.
    pub unit: &'static str,
    pub calls: u64,
    pub seconds_per_call: f64,
    pub fuel_per_call: f64,
    pub seconds_per_unit: f64,
    pub fuel_per_unit: f64,
    /// Its memory at the end of the run. That is also the peak, since it never shrinks.
    pub memory_bytes: usize,
    pub memory_growth_per_call: f64,
}

impl Cost {
    pub(super) fn new(
        case: &'static str,
        size: (usize, &'static str),
        from: Spent,
        to: Spent,
    ) -> Self {
        let ((units, unit), calls) = (size, to.calls - from.calls);
        let (seconds, fuel) = ((to.time - from.time).as_secs_f64(), (to.fuel - from.fuel) as f64);
        let per_call = |total: f64| total / calls.max(1) as f64;
        Self {
            case,
            unit,
            calls,
            seconds_per_call: per_call(seconds),
            fuel_per_call: per_call(fuel),
            seconds_per_unit: seconds / units as f64,
            fuel_per_unit: fuel / units as f64,
            memory_bytes: to.memory_bytes,
            memory_growth_per_call: per_call((to.memory_bytes - from.memory_bytes) as f64),
        }
    }
}
