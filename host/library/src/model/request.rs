//! What can be checked before a model's family is known.

use titan_offload::Link;

use crate::error::{ErrorKind, OrKind, Result};
use crate::options::{Backend, Options};
use crate::plugins::Compiled;
use crate::system::memory;
use crate::watch::Watcher;

pub struct Request {
    pub name: String,
    pub options: Options,
    pub plugins: Compiled,
    pub watcher: Option<Watcher>,
}

/// What a model needs in order to be one rank of an MPI job.
pub struct Membership {
    pub link: Box<dyn Link>,
    /// The name of this program's build.
    pub build: String,
}

impl Request {
    pub fn check(model: &str, options: &Options) -> Result<Self> {
        options.check_ranges()?;
        match options.backend {
            Some(Backend::Mlx) => titan_backends::Engine::Mlx.check_compiled(),
            Some(Backend::Cuda) => titan_bytes::cuda::check_present(),
            _ => Ok(()),
        }
        .or_kind(ErrorKind::InvalidOptions)?;
        let watcher = options.watch.then(|| Watcher::new(&options.plugins));
        let budget = options.memory.or_else(memory::available);
        let plugins = Compiled::load(options, budget).or_kind(ErrorKind::Plugin)?;
        plugins.check_roles().or_kind(ErrorKind::Plugin)?;
        let watcher = watcher.transpose().or_kind(ErrorKind::InvalidOptions)?;
        Ok(Self { name: model.to_owned(), options: options.clone(), plugins, watcher })
    }
}
