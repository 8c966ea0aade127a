//! A model of any family as the server's engine.

use std::ops::ControlFlow;

use anyhow::{Error, Result, anyhow};
use titan_hooks::{Fault, Role};
use titan_offload::Full;
use titan_server::{Answer, Executor, Faults, PluginWork, Prompt, Request, Settings, TooLong};
use titan_text::{Sampler, Sampling};

use super::{Flags, Recorder, print_record};
use crate::cli::GenerationFlags;
use crate::codec::Codec;
use crate::generate::{Finish, Generation, Generator};
use crate::model::{Model, Work};
use crate::record;

pub struct Live<'a> {
    flags: &'a Flags,
    codec: &'a Codec,
    model: Box<dyn Model>,
    recorder: Option<Recorder>,
    /// For the next request without a seed, so that asking again gives another sample.
    next_seed: u64,
    /// What the server has been told of.
    reported: Work,
    reported_faults: usize,
    /// Why it cannot go on.
    fatal: Option<Error>,
}

impl<'a> Live<'a> {
    pub fn new(
        flags: &'a Flags,
        codec: &'a Codec,
        model: Box<dyn Model>,
        recorder: Option<Recorder>,
    ) -> Self {
        let (next_seed, reported) = (flags.generation.seed, model.work());
        Self { flags, codec, model, recorder, next_seed, reported, reported_faults: 0, fatal: None }
    }

    pub fn finish(self) -> Result<()> {
        self.recorder.map_or(Ok(()), Recorder::finish)
    }

    fn generation_flags(&mut self, asked: Settings) -> GenerationFlags {
        let mut flags = self.flags.generation.clone();
        flags.max_tokens = asked.max_tokens.unwrap_or(flags.max_tokens);
        flags.ignore_eos = asked.ignore_eos.unwrap_or(flags.ignore_eos);
        flags.temperature = asked.temperature.unwrap_or(flags.temperature);
        flags.top_k = asked.top_k.unwrap_or(flags.top_k);
        flags.top_p = asked.top_p.unwrap_or(flags.top_p);
        flags.seed = asked.seed.unwrap_or(self.next_seed);
        self.next_seed = self.next_seed.wrapping_add(asked.seed.is_none().into());
        flags
    }

    fn report(&self, flags: &GenerationFlags, request: &Request, run: &Generation) -> Result<()> {
        let units = self.model.units();
        tracing::info!(
            "prompt: {} {units}, {} cached | answer: {} {units}, {}",
            run.prompt_tokens,
            run.cached_tokens,
            run.tokens.len(),
            self.model.summary(&run.decode, &run.work),
        );
        if !self.flags.json {
            return Ok(());
        }
        let prompt = match &request.prompt {
            Prompt::Chat(messages) => messages.last().map_or("", |last| &last.content),
            Prompt::Text(text) => text,
            Prompt::Tokens(_) => "",
        };
        print_record(self.flags, record::generation(&*self.model, flags, prompt, run))
    }

    /// A failure is only its request's if the model can then begin another sequence.
    fn recover(&mut self, error: Error, token: u32) -> Error {
        // Only under --strict is a plugin's fault an error.
        if error.is::<Fault>() || self.try_afresh(token).is_err() {
            self.fatal = Some(anyhow!("{error:#}"));
        }
        self.recorder.iter_mut().for_each(Recorder::abandon_request);
        if error.is::<Full>() { error.context(TooLong) } else { error }
    }

    fn try_afresh(&mut self, token: u32) -> Result<()> {
        self.model.forget()?;
        self.model.resume(&[token], Sampling::GREEDY)?;
        self.model.prefill(&[token])?;
        self.model.choose(&mut Sampler::new(Sampling::GREEDY)?)?;
        self.model.forget()
    }
}

impl Executor for Live<'_> {
    fn generate(
        &mut self,
        request: &Request,
        listener: &mut dyn FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Answer> {
        let flags = self.generation_flags(request.settings);
        let run = Generator::new(self.codec, &flags)?
            .generate(&mut *self.model, &request.tokens, &mut |piece| Ok(listener(piece)))
            .map_err(|error| self.recover(error, request.tokens[0]))?;
        self.recorder.iter_mut().for_each(|recorder| recorder.end_request(run.prefill.tokens));
        self.fatal = self.report(&flags, request, &run).err();
        let complete = run.finish == Finish::Stop;
        Ok(Answer { tokens: run.tokens, complete, cached_tokens: run.cached_tokens })
    }

    fn upkeep(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)?;
        self.recorder.iter_mut().for_each(Recorder::upkeep);
        self.model.refresh_plugins();
        Ok(())
    }

    fn take_work(&mut self) -> titan_server::Work {
        let earlier = std::mem::replace(&mut self.reported, self.model.work());
        let Work { stats, plugins: usage, .. } = self.reported.since(&earlier);
        let running = || self.model.plugins().iter();
        let plugins = running().zip(usage).map(|(running, usage)| PluginWork {
            plugin: running.plugin.label().to_owned(),
            calls: usage.calls,
            time: usage.time,
        });

        let faults = self.model.faults();
        let seen = std::mem::replace(&mut self.reported_faults, faults.len());
        let series = |plugin: &str, role: Role, count| Faults {
            plugin: plugin.to_owned(),
            role: role.to_string(),
            count,
        };
        let new = faults.iter().skip(seen).map(|fault| series(&fault.plugin, fault.role, 1));
        let none = running()
            .flat_map(|it| it.roles.iter().map(move |&role| series(it.plugin.label(), role, 0)));
        titan_server::Work {
            hits: stats.cache.lookups().hits,
            misses: stats.cache.lookups().misses,
            bytes_read: stats.reads.bytes,
            stall: stats.times.stall,
            plugins: plugins.collect(),
            faults: new.chain(none).collect(),
        }
    }
}
