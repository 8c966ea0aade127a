use titan_ops::Precision;

#[derive(Clone, Copy, Debug)]
pub struct CpuSettings {
    pub threads: usize,
    /// What becomes of dense weights that are stored as floats.
    pub precision: Precision,
    /// Keeps activations and the KV cache in f32 even when the weights are stored quantised.
    /// Otherwise activations are quantised to 8 bits before a matmul, and the cache is f16.
    pub f32_arithmetic: bool,
    /// Whether the experts' gate and up matmuls share one dispatch to the threads, or have one
    /// each. The results are the same.
    pub fused_projections: bool,
}

impl CpuSettings {
    pub fn with_threads(threads: usize) -> Self {
        Self { threads, precision: Precision::Full, f32_arithmetic: false, fused_projections: true }
    }
}
