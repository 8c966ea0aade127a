use serde_json::{Value, json};
use titan_cache::StandIn;
use titan_hooks::Policy;
use titan_replay::{Outcome, Profile, Server, Step, Summary, Topology, Trace};

pub const BLOCK: usize = 4;

#[derive(Clone, Debug)]
pub struct Request {
    pub arrival_ms: f64,
    pub prompt: usize,
    pub outputs: usize,
    pub ids: Vec<u64>,
}

pub fn request(arrival_ms: f64, prompt: usize, outputs: usize, ids: &[u64]) -> Request {
    Request { arrival_ms, prompt, outputs, ids: ids.to_vec() }
}

pub fn mooncake(requests: &[Request]) -> String {
    let line = |request: &Request| {
        let line = json!({
            "timestamp": request.arrival_ms, "input_length": request.prompt,
            "output_length": request.outputs, "hash_ids": request.ids,
        });
        format!("{line}\n")
    };
    requests.iter().map(line).collect()
}

pub fn server(max_running: u32, blocks: usize, token_budget: usize) -> Server {
    Server {
        topology: Topology { gpus: 1, max_running },
        blocks,
        token_budget,
        prefill_only: false,
    }
}

pub struct Run {
    pub outcome: Outcome,
    pub steps: Vec<Step>,
    pub cell: Value,
}

impl Run {
    /// With blocks of 4 tokens, and LRU.
    pub fn of(requests: &[Request], server: Server) -> Self {
        Self::with_policy(requests, server, Box::new(StandIn::default()))
    }

    pub fn with_policy(requests: &[Request], server: Server, policy: Box<dyn Policy>) -> Self {
        Self::of_trace(
            &Trace::parse(&mooncake(requests), Some(BLOCK)).unwrap(),
            1.0,
            server,
            policy,
        )
    }

    /// A step takes 10 ms, and 1 ms for each token.
    pub fn of_trace(trace: &Trace, rho: f64, server: Server, policy: Box<dyn Policy>) -> Self {
        let profile = Profile::from_toml("step_ms = 10\ntoken_ms = 1").unwrap();
        let (workload, mut steps) = (trace.sample(rho), Vec::new());
        let mut watch = |step: &Step| {
            steps.push(*step);
            Ok(())
        };
        let times = profile.step_times(1).unwrap();
        let outcome = server.simulate(&workload, times, policy, &mut watch).unwrap();
        let Server { token_budget, prefill_only, .. } = server;
        let window_s = trace.window_s();
        let summary = Summary { trace, profile: &profile, window_s, token_budget, prefill_only };
        Self { cell: summary.cell(&workload, &server, &outcome), outcome, steps }
    }

    pub fn step_ends(&self) -> Vec<f64> {
        self.steps.iter().map(|step| step.end_ms).collect()
    }

    pub fn ttft(&self) -> Vec<f64> {
        self.outcome.served.iter().map(|it| it.first_token_ms - it.arrival_ms).collect()
    }

    pub fn waiting(&self) -> Vec<f64> {
        self.outcome.served.iter().map(|served| served.waiting_ms).collect()
    }

    pub fn hits(&self) -> Vec<usize> {
        self.outcome.served.iter().map(|served| served.hit_blocks).collect()
    }

    /// A path is field names joined by dots.
    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        path.split('.').fold(&self.cell, |value, name| &value[name]).as_f64().expect(path)
    }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
}

#[track_caller]
pub fn assert_fails<T>(outcome: anyhow::Result<T>, cause: &str) {
    let message = format!("{:#}", outcome.err().expect(cause));
    assert!(message.contains(cause), "`{message}` should contain `{cause}`");
}
