use std::path::PathBuf;

use clap::{Args, ValueEnum};
use titan_replay::{MAX_REPLICAS, MAX_TOKENS, Topology};

use crate::cli::{PluginLimits, up_to};

const MAX_SAMPLES: u64 = 1000;
const MAX_CONVERSATIONS: u64 = 1_000_000;

#[derive(Args)]
#[command(mut_arg("plugin_memory", |flag| flag.help(
    "Memory for each plugin [default: 2K for each slot; from 256M to 2G]"
)))]
pub struct Flags {
    /// GPUs in tensor parallel, and the most requests that run at once
    /// [default: the logged server's, or else tp2_mns16]
    #[arg(long, value_name = "tpN_mnsM,...", value_delimiter = ',')]
    pub topology: Vec<Topology>,
    /// Slots in the pool of KV blocks [default: the logged server's, or else 3 million tokens' worth]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = up_to(u64::MAX >> 11))]
    pub blocks: Vec<usize>,
    /// The share of the conversations to keep; a higher share keeps all that a lower one does
    #[arg(long, value_name = "R,...", value_delimiter = ',', default_value = "1", value_parser = share)]
    pub rho: Vec<f64>,
    /// Seeds which conversations a rho below 1 keeps
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub sample_seed: u64,
    /// How many such seeds to try, counting up, for the range of each figure
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = up_to(MAX_SAMPLES))]
    pub samples: usize,
    /// Servers of that topology, each with its own pool, behind one balancer
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = up_to(MAX_REPLICAS as u64))]
    pub replicas: Vec<usize>,
    /// How the balancer chooses among them
    #[arg(long, value_name = "RULE,...", value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "least-loaded", requires = "replicas")]
    pub routing: Vec<Routing>,
    /// A .wasm file or a bundled name, then optionally :key=value,...; repeat it to compare policies
    /// [default: lru]
    #[arg(long = "plugin", help_heading = "Plugins", value_name = "SPEC")]
    pub specs: Vec<String>,
    /// End each request with its first token
    #[arg(long)]
    pub prefill_only: bool,
    /// The most tokens in a step [default: the logged server's, or else 8192]
    #[arg(long, value_name = "N", value_parser = up_to(u32::MAX.into()))]
    pub token_budget: Option<usize>,
    /// Write the summary to this file, indented, for `report`
    #[arg(long, value_name = "FILE", alias = "output")]
    pub out: Option<PathBuf>,
    /// Print a JSON record, the summary, on one line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub limits: PluginLimits,
    #[command(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    pub requests: RequestFlags,
    #[command(flatten)]
    pub generator: GeneratorFlags,
    #[command(flatten)]
    pub profile: ProfileFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Routing {
    RoundRobin,
    LeastLoaded,
    PrefixAffinity,
}

impl From<Routing> for titan_replay::Routing {
    fn from(routing: Routing) -> Self {
        match routing {
            Routing::RoundRobin => Self::RoundRobin,
            Routing::LeastLoaded => Self::LeastLoaded,
            Routing::PrefixAffinity => Self::PrefixAffinity,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Search")]
pub struct SearchFlags {
    /// Find the highest rho that stays subcritical, for each topology, pool and policy
    #[arg(long, conflicts_with = "rho")]
    pub search: bool,
    /// Search for the highest rho that also keeps the time to the first token within this
    #[arg(long, value_name = "MS", conflicts_with = "rho", value_parser = positive)]
    pub ttft_target: Option<f64>,
    /// What the target applies to
    #[arg(long, value_name = "STATISTIC", default_value = "p99", ignore_case = true)]
    #[arg(requires = "ttft_target")]
    pub ttft_statistic: Statistic,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Statistic {
    Mean,
    P50,
    P90,
    P95,
    P99,
    Max,
}

#[derive(Args)]
#[command(next_help_heading = "Trace")]
pub struct RequestFlags {
    /// A log of `serve`, or requests in Mooncake's, Qwen-Bailian's or Frontier's format
    /// [default: generated ones]
    #[arg(value_name = "TRACE", help_heading = None, conflicts_with = "GeneratorFlags")]
    pub file: Option<PathBuf>,
    /// The same as TRACE, for --config
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "GeneratorFlags"])]
    pub trace: Option<PathBuf>,
    /// The tokens that one of the trace's block ids stands for [default: by the format]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_TOKENS as u64))]
    pub block_size: Option<usize>,
    /// Leave out what arrives before this many seconds after the first request
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub from: Option<f64>,
    /// Leave out what arrives from this many seconds after the first request
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub until: Option<f64>,
    /// Bring the arrivals this many times as fast, for more load than rho 1 gives
    #[arg(long, value_name = "X", default_value = "1", value_parser = positive)]
    pub speed: f64,
    /// The seconds that rates and the drain are measured against [default: the arrivals' span]
    #[arg(long, value_name = "SECONDS", value_parser = positive)]
    pub window: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Generated trace")]
pub struct GeneratorFlags {
    /// Seeds the generator
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// How many conversations start
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = up_to(MAX_CONVERSATIONS))]
    pub conversations: usize,
    /// Over how many seconds
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = positive)]
    pub duration: f64,
    /// Also write the generated trace to this file, in Mooncake's format
    #[arg(long, value_name = "FILE")]
    pub save_trace: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Step times")]
pub struct ProfileFlags {
    /// A folder of operator timings, or a TOML file of coefficients
    /// [default: Qwen3-30B-A3B on A800s, from Frontier]
    #[arg(long, value_name = "FOLDER|FILE.toml")]
    pub profile: Option<PathBuf>,
    /// The layers of the folder's model [default: 48]
    #[arg(long, value_name = "N", requires = "profile", value_parser = up_to(1 << 20))]
    pub layers: Option<usize>,
    /// The hidden size of the folder's model [default: 2048]
    #[arg(long, value_name = "N", requires = "profile", value_parser = up_to(1 << 20))]
    pub hidden_size: Option<usize>,
}

fn number(text: &str, is_valid: impl Fn(f64) -> bool) -> Option<f64> {
    text.trim().parse().ok().filter(|&number| is_valid(number))
}

fn share(text: &str) -> Result<f64, &'static str> {
    number(text, |rho| rho > 0.0 && rho <= 1.0)
        .ok_or("expected a share above 0 and at most 1; for more load, use --speed")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    number(text, |seconds| seconds >= 0.0).ok_or("expected a number, 0 or more")
}

/// Bounded, so that no product or quotient leaves the range of a float.
pub fn positive(text: &str) -> Result<f64, &'static str> {
    number(text, |number| (1e-6..=1e9).contains(&number))
        .ok_or("expected a number from 1e-6 to 1e9")
}
