//! Times the real engine and the real disk, for the simulation's clock.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use titan::internal::Reporter;
use titan_hooks::ModelShape;
use titan_offload::{DiskProbe, ReaderOptions};
use titan_runtime::{Runtime, SequenceId};
use titan_sim::Timing;
use titan_trace::Trace;

use crate::cli::{ModelFlags, Quantisation};
use crate::load;
use crate::terminal::{self, Progress, interrupt};

const PROMPT_TOKENS: usize = 128;
/// Taking the kinds of run in turn gives each the same share of the machine's noise.
const ROUNDS: usize = 8;
/// Of each kind in a round. A machine with a quota of CPU time forgives anything much shorter.
const RUN_TIME: Duration = Duration::from_millis(400);
/// This ends a run sooner for a tiny model.
const MAX_RUN_TOKENS: usize = 64;
const DISK_TIME: Duration = Duration::from_secs(1);

pub fn measure(
    trace: &Trace,
    name: &str,
    quant: Option<Quantisation>,
    loaders: usize,
) -> Result<Timing> {
    let shape = trace.shape();
    let mut flags = ModelFlags::default();
    (flags.source.model, flags.source.quant) = (name.to_owned(), quant);
    (flags.nocache, flags.preload, flags.prefetch_workers) = (true, true, loaders);
    // This holds a token's experts and the wrong prefetches, and keeps the plugins at work.
    flags.capacity = Some((2 * shape.top_k).min(shape.top_k.midpoint(shape.experts)) as usize);
    let load = || {
        let mut options = load::expert_options(&flags);
        options.skip_tokenizer = true;
        let mut source = load::source(name, &options)?;
        let progress = &mut Progress::default();
        source.pack(&mut Reporter(progress))?;
        source.load(1, None, &mut Reporter(progress))
    };
    let mut model = load().with_context(|| {
        format!("cannot measure the model of {} (--model says where it is)", trace.name())
    })?;
    let runtime = &mut model.runtime;
    let checkpoint = runtime.model();
    let found = checkpoint.expert_shape().context("the model has no experts")?;
    let size = |shape: ModelShape| {
        format!("{} layers of {} of {} experts", shape.layers, shape.top_k, shape.experts)
    };
    let (traced, found) = (size(shape), size(found));
    ensure!(traced == found, "{} has {traced}, and {name} has {found}", trace.name());
    terminal::note(&format!("measuring {name} on this machine"));

    let options = ReaderOptions { threads: loaders, ..ReaderOptions::default() };
    let mut probe = DiskProbe::new(checkpoint.experts(), checkpoint.sources(), options)?;
    let disk = probe.speed(DISK_TIME)?;
    ensure!(
        disk.expert_bytes as u64 == trace.expert_bytes(),
        "{} has experts of {} bytes, and the model has {}; \
         name its quantisation with --quant, or write that size as the trace's `expert_bytes`",
        trace.name(),
        trace.expert_bytes(),
        disk.expert_bytes
    );

    let recorded = trace.tokens(trace.sequences()[0].rows.clone());
    let vocabulary = checkpoint.shape.vocabulary;
    let token = |at: usize| recorded.get(at).copied().unwrap_or((at * at % vocabulary) as u32);
    let sequence = runtime.open()?;
    runtime.prefill(&[(sequence, &(0..PROMPT_TOKENS).map(token).collect::<Vec<_>>())])?;
    let [mut predicting, mut resident, mut reading] = [Cost::default(); 3];
    let (mut reads, mut read_time) = (0, Duration::ZERO);
    for at in PROMPT_TOKENS..PROMPT_TOKENS + ROUNDS {
        // A windowed layer cannot go back without this.
        runtime.checkpoint(sequence)?;
        let feed = |runtime: &mut Runtime| runtime.prefill(&[(sequence, &[token(at)])]);
        let decode = |runtime: &mut Runtime| runtime.decode(sequence, token(at)).map(drop);
        // A token that is fed again finds all its experts, even in a model larger than the memory.
        feed(runtime)?;
        predicting.repeat(runtime, (sequence, at), decode)?;
        resident.repeat(runtime, (sequence, at), feed)?;
        let beside = probe.read_beside(|| reading.repeat(runtime, (sequence, at), feed))?;
        reads += beside.count;
        read_time += beside.time;
    }

    let (tokens, layers, reads) = (resident.tokens, f64::from(shape.layers), reads.max(1) as f64);
    // The simulation adds the time of whichever policy it runs.
    let in_layers = resident.busy - resident.logits - resident.cache;
    let displaced = reading.busy - resident.busy / tokens * reading.tokens;
    let read_ms = milliseconds(disk.alone).max(milliseconds(read_time) / reads);
    Ok(Timing {
        layer_ms: in_layers / tokens / layers,
        expert_share: resident.experts / in_layers,
        head_ms: resident.logits / tokens,
        predict_ms: predicting.prefetch / predicting.tokens / layers,
        read_ms,
        transfer_ms: milliseconds(disk.shared.min(disk.alone)),
        read_cpu_ms: (displaced / reads).max(0.0),
        loaders,
    })
}

/// Totals over some tokens, with times in milliseconds.
#[derive(Clone, Copy, Default)]
struct Cost {
    tokens: f64,
    /// The time that was not spent waiting for the disk.
    busy: f64,
    experts: f64,
    logits: f64,
    cache: f64,
    prefetch: f64,
}

impl Cost {
    /// Has `feed` run the token at a position again and again, for `RUN_TIME`.
    fn repeat(
        &mut self,
        runtime: &mut Runtime,
        (sequence, at): (SequenceId, usize),
        feed: impl Fn(&mut Runtime) -> Result<()>,
    ) -> Result<()> {
        let (before, mut elapsed) = (runtime.stats(), Duration::ZERO);
        for _ in 0..MAX_RUN_TOKENS {
            interrupt::check()?;
            runtime.truncate(sequence, at)?;
            let started = Instant::now();
            feed(runtime)?;
            elapsed += started.elapsed();
            self.tokens += 1.0;
            if elapsed >= RUN_TIME {
                break;
            }
        }
        let times = runtime.stats().since(&before).times;
        self.busy += milliseconds(elapsed - times.stall);
        self.experts += milliseconds(times.experts);
        self.logits += milliseconds(times.logits);
        self.cache += milliseconds(times.cache);
        self.prefetch += milliseconds(times.prefetch);
        Ok(())
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
