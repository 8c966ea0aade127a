//! From options to a running model of any family.

mod adapter;
mod bytes;
mod experts;
mod location;
mod request;

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};
use titan_hooks::Routing;
use titan_offload::Link;
use titan_text::{ChatTemplate, Sampling};

use crate::codec::Codec;
use crate::error::{Error, ErrorKind, OrKind};
use crate::options::Options;
use crate::progress::Reporter;
use crate::tokenizer::Tokenizer;
use adapter::Adapter;
use bytes::ByteSource;
use experts::ExpertSource;
pub use location::{Location, pack};
pub use request::Membership;
use request::Request;

/// A model whose files and plugins are in order, and whose weights are still on disk.
pub struct Source {
    family: Family,
    skip_tokenizer: bool,
    raw: bool,
}

enum Family {
    Experts(Box<ExpertSource>),
    Bytes(Box<ByteSource>),
}

impl Source {
    /// Downloads the model last, so that a misspelt plugin costs no wait.
    pub fn open(
        model: &str,
        options: &Options,
        is_rank: bool,
        progress: &mut Reporter,
    ) -> Result<Self, Error> {
        let request = Request::check(model, options)?;
        let family = match Location::find(model, progress).or_kind(ErrorKind::Model)? {
            Location::Dense(found) if !options.internal.needs_experts => {
                if is_rank {
                    let message = format!("{model} has no experts to share; run it without mpirun");
                    return Err(Error::new(ErrorKind::InvalidOptions, message));
                }
                ByteSource::open(request, found).map(|it| Family::Bytes(it.into()))
            }
            location => location
                .of_experts(model)
                .and_then(|path| ExpertSource::open(request, path))
                .map(|it| Family::Experts(it.into())),
        };
        let family = family.or_kind(ErrorKind::InvalidOptions)?;
        Ok(Self { family, skip_tokenizer: options.skip_tokenizer, raw: options.raw })
    }

    /// Whether its tokens are bytes, after one that starts the text.
    pub fn reads_bytes(&self) -> bool {
        matches!(&self.family, Family::Bytes(source) if source.found.alphabet().is_some())
    }

    /// Whether it is a mixture of experts.
    pub fn has_experts(&self) -> bool {
        matches!(self.family, Family::Experts(_))
    }

    /// Reads the tokenizer and the chat template, unless the options leave them out.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        Ok(match &self.family {
            _ if self.skip_tokenizer => Tokenizer::new(Codec::None, Ok(None)),
            Family::Bytes(source) => Tokenizer::new(source.codec()?, Ok(None)),
            Family::Experts(source) => {
                let codec = source.codec()?;
                let template = (!self.raw).then(|| ChatTemplate::load(source.dir()));
                Tokenizer::new(codec, template.transpose())
            }
        })
    }

    /// Quantises the model into the cache, if it is to run from there.
    pub fn pack(&mut self, progress: &mut Reporter) -> Result<()> {
        match &mut self.family {
            Family::Experts(source) => source.pack(progress),
            Family::Bytes(_) => Ok(()),
        }
    }

    /// Shares out the memory that is left, and reads the weights of the model, which is packed by
    /// now. The minimum memory that an error names has room for `tokens`.
    pub fn load(
        self,
        tokens: usize,
        rank: Option<Membership>,
        progress: &mut Reporter,
    ) -> Result<Model> {
        let adapter: Box<dyn Adapter> = match self.family {
            Family::Experts(source) => Box::new(source.load(tokens, rank, progress)?),
            Family::Bytes(source) => Box::new(source.load(progress)?),
        };
        Ok(Model { adapter, holder: 0, opened: 0, answering: Vec::new() })
    }
}

pub type SequenceId = u64;

/// A loaded model with its plugins.
pub struct Model {
    adapter: Box<dyn Adapter>,
    /// The sequence whose tokens the model holds.
    pub(crate) holder: SequenceId,
    opened: u64,
    /// The sequences that are in the middle of an answer.
    answering: Vec<SequenceId>,
}

impl Model {
    pub(crate) fn open(&mut self) -> Result<SequenceId> {
        self.opened += 1;
        Ok(self.opened)
    }

    pub(crate) fn close(&mut self, sequence: SequenceId) {
        self.end_answer(sequence);
    }

    pub(crate) fn clear(&mut self, sequence: SequenceId) -> Result<()> {
        self.holder = sequence;
        self.forget()
    }

    /// Returns how many tokens of the prompt need not be computed.
    pub(crate) fn begin_answer(
        &mut self,
        sequence: SequenceId,
        prompt: &[u32],
        sampling: Sampling,
    ) -> Result<usize> {
        self.end_answer(sequence);
        self.holder = sequence;
        let kept = self.resume(prompt, sampling)?;
        self.answering.push(sequence);
        Ok(kept)
    }

    pub(crate) fn end_answer(&mut self, sequence: SequenceId) {
        self.answering.retain(|&other| other != sequence);
    }

    /// A new chunker has not heard the text so far, so it waits until no answer is under way.
    pub(crate) fn refresh_plugins(&mut self) {
        if self.answering.is_empty() || !self.reads_bytes() {
            self.swap_plugins();
        }
    }

    pub(crate) fn observe(
        &mut self,
        observer: Box<dyn FnMut(&dyn Routing) -> Result<()> + Send>,
    ) -> Result<()> {
        self.decoder().context("the model has no experts")?.0.observe(observer);
        Ok(())
    }

    /// Carries out the next order of rank 0. Returns false if that is to stop.
    pub(crate) fn follow(&mut self, link: &mut dyn Link) -> Result<bool> {
        self.decoder().context("the model has no experts")?.0.follow(link)
    }
}

impl Deref for Model {
    type Target = dyn Adapter;

    fn deref(&self) -> &Self::Target {
        &*self.adapter
    }
}

impl DerefMut for Model {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.adapter
    }
}
