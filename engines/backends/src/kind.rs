use anyhow::{Result, ensure};
use titan_cpu::{CpuBackend, CpuSettings};
use titan_models::Model;
use titan_ops::Backend;

use crate::{cuda, mlx};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    Cpu,
    Mlx,
    Cuda,
}

impl BackendKind {
    /// Except on a Mac, MLX has no GPU, and is far slower than the CPU engine.
    pub const DEFAULT: Self =
        if mlx::IS_BUILT && cfg!(target_os = "macos") { Self::Mlx } else { Self::Cpu };

    /// Those in this build that run models with experts.
    pub fn for_experts() -> impl Iterator<Item = Self> {
        [Self::Cpu, Self::Mlx].into_iter().filter(|kind| kind.check_available().is_ok())
    }

    /// Whether it is in this build, and has a device to run on. This takes none of a GPU's memory.
    pub fn check_available(self) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            Self::Mlx => mlx::check_available(),
            Self::Cuda => cuda::check_available(),
        }
    }

    pub fn is_compiled(self) -> bool {
        match self {
            Self::Cuda => cfg!(feature = "cuda"),
            _ => self.check_available().is_ok(),
        }
    }

    /// The default, unless the model is GGUF, or is dense floats, which MLX would widen to f32.
    pub fn best_for(model: &Model) -> Self {
        let is_dense_floats = model.experts().is_empty() && !model.manifest.is_quantised();
        if model.is_gguf() || is_dense_floats { Self::Cpu } else { Self::DEFAULT }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Mlx => "mlx",
            Self::Cuda => "cuda",
        }
    }

    /// What it computes on, without opening it: an instruction set, or the kind of device.
    pub fn device(self) -> &'static str {
        match self {
            Self::Cpu => titan_cpu::instruction_set(),
            Self::Mlx => mlx::device_name(),
            Self::Cuda => "cuda",
        }
    }

    /// A back end for this model, which has read nothing yet. Of the `settings`, CUDA takes the
    /// precision and MLX takes none.
    pub fn open(self, model: &Model, settings: CpuSettings) -> Result<Box<dyn Backend>> {
        let manifest = model.manifest.clone();
        match self {
            Self::Cpu => Ok(Box::new(CpuBackend::new(manifest, settings)?)),
            Self::Mlx => {
                ensure!(
                    !model.is_gguf(),
                    "the mlx engine does not run GGUF files; use --engine cpu"
                );
                mlx::open(manifest)
            }
            Self::Cuda => cuda::open(manifest, settings.precision),
        }
    }
}

#[test]
fn gguf_goes_to_the_cpu_engine() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/olmoe");
    let model = Model::open(folder.as_ref()).unwrap();
    assert_eq!(BackendKind::best_for(&model), BackendKind::DEFAULT);
    let model = Model::open(format!("{folder}/../gguf/olmoe.gguf").as_ref()).unwrap();
    assert_eq!(BackendKind::best_for(&model), BackendKind::Cpu);
    let error = BackendKind::Mlx.open(&model, CpuSettings::with_threads(1)).err().unwrap();
    let error = error.to_string();
    assert!(error.contains("GGUF") && error.contains("--engine cpu"), "{error}");
}
