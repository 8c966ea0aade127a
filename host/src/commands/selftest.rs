//! `selftest`: check each engine on this machine, and measure its disk and memory.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use titan::internal::system::{self, Cache};
use titan_backends::BackendKind;
use titan_backends::selftest::{self, Check};

use crate::cli::{MAX_THREADS, up_to};
use crate::jsonl;
use crate::terminal::{self, interrupt};

/// How long each of the two passes over the disk lasts.
const DISK_TIME: Duration = Duration::from_secs(1);

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Threads that compute [default: one for each core]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_THREADS))]
    threads: Option<usize>,
    /// Print a JSON record
    #[arg(long)]
    json: bool,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let threads = flags.threads.unwrap_or_else(system::default_threads);
    // Packs are read from here, so this is the disk to measure.
    let scratch = Cache::Packs.folder()?;
    let say = |line: String| if flags.json { Ok(()) } else { terminal::print(&(line + "\n")) };

    let (mut checks, mut failures) = (Vec::new(), 0);
    let mut note = |engine: &str, device: &str, outcomes: Vec<Check>| {
        say(format!("{engine} engine ({device})"))?;
        for Check { name, outcome } in outcomes {
            let passed = outcome.is_ok();
            let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
            say(format!("  {:4}  {name}: {detail}", if passed { "ok" } else { "FAIL" }))?;
            failures += usize::from(!passed);
            checks.push(json!({
                "engine": engine,
                "device": device,
                "name": name,
                "passed": passed,
                "detail": detail,
            }));
        }
        interrupt::check()
    };
    for engine in BackendKind::for_experts() {
        note(engine.name(), engine.device(), selftest::check(engine, threads, &scratch)?)?;
    }
    if BackendKind::Cuda.is_compiled() {
        let (device, outcomes) = check_cuda(threads, &scratch)?;
        note("cuda", &device, outcomes)?;
    }

    let disk = selftest::disk_speed(&scratch, DISK_TIME)?;
    let [alone, shared] =
        [disk.alone, disk.shared].map(|time| disk.expert_bytes as f64 / time.as_secs_f64() / 1e9);
    say(format!("disk: {shared:.2} GB/s, and {alone:.2} GB/s one read at a time"))?;
    let memory = selftest::memory_rate(threads)? / 1e9;
    say(format!("memory: {memory:.1} GB/s on {threads} threads"))?;
    if flags.json {
        terminal::print_json(&json!({
            "version": jsonl::VERSION,
            "kind": "selftest",
            "passed": failures == 0,
            "checks": checks,
            "disk_gb_s": shared,
            "disk_one_reader_gb_s": alone,
            "memory_gb_s": memory,
            "threads": threads,
            "env": jsonl::environment(),
        }))?;
    }
    ensure!(failures == 0, "{failures} of {} checks failed", checks.len());
    Ok(())
}

/// The GPU's name, and each kernel against its CPU twin. A missing GPU is one failed check.
fn check_cuda(threads: usize, scratch: &Path) -> Result<(String, Vec<Check>)> {
    Ok(match selftest::gpu_name() {
        Ok(gpu) => (gpu, selftest::check(BackendKind::Cuda, threads, scratch)?),
        Err(error) => ("none".into(), vec![Check { name: "device".into(), outcome: Err(error) }]),
    })
}
