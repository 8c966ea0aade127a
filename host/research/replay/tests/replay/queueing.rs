//! With one request at a time and no reuse, the server is the queue of the textbooks.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use titan_replay::{Bracket, highest_load};

use crate::support::{BLOCK, Request, Run, assert_near, server};

const REQUESTS: usize = 40_000;

/// Poisson arrivals at `utilisation`. A prompt of n tokens is served in 10 + n ms.
fn poisson(utilisation: f64, prompts: &[usize]) -> (Vec<Request>, Run) {
    let mean_service = 10.0 + prompts.iter().sum::<usize>() as f64 / prompts.len() as f64;
    let (mut random, mut now, mut ids) = (ChaCha8Rng::seed_from_u64(1), 0.0, 0..);
    let request = |_| {
        let (arrival_ms, prompt) = (now, prompts[random.random_range(0..prompts.len())]);
        now -= (1.0 - random.random::<f64>()).ln() * mean_service / utilisation;
        Request { arrival_ms, prompt, outputs: 1, ids: ids.by_ref().take(prompt / BLOCK).collect() }
    };
    let requests: Vec<_> = (0..REQUESTS).map(request).collect();
    let run = Run::of(&requests, server(1, 16, 64));
    (requests, run)
}

#[test]
fn the_mean_wait_is_pollaczek_and_khinchines() {
    // Services of 20 ms; then of 12 or 48 ms, whose mean is 30 and mean square 1224.
    for (u, prompts, mean_wait) in [
        (0.5, &[10][..], 0.5 * 20.0 / (2.0 * 0.5)),
        (0.6, &[2, 38], (0.6 / 30.0) * 1224.0 / (2.0 * 0.4)),
    ] {
        let (_, run) = poisson(u, prompts);
        assert_near(run.number("waiting_ms.mean"), mean_wait, 0.05 * mean_wait);
        let at_once = run.waiting().iter().filter(|&&wait| wait == 0.0).count();
        assert_near(at_once as f64 / REQUESTS as f64, 1.0 - u, 0.01);
        assert_eq!(run.cell["subcritical_gate"], true);
    }
}

#[test]
fn each_wait_follows_from_the_last_by_lindleys_recursion() {
    let (requests, run) = poisson(0.9, &[1, 7, 40]);
    for (pair, waits) in requests.windows(2).zip(run.waiting().windows(2)) {
        let (service, gap) =
            (10.0 + pair[0].prompt as f64, pair[1].arrival_ms - pair[0].arrival_ms);
        assert_near(waits[1], (waits[0] + service - gap).max(0.0), 1e-6);
    }
}

#[test]
fn overload_drains_for_the_excess() {
    let (_, run) = poisson(1.4, &[10]);
    assert_near(run.number("drain_fraction"), 0.4, 0.02);
    assert_eq!(run.cell["subcritical_gate"], false);
}

#[test]
fn the_search_brackets_a_limit_within_a_percent() {
    for limit in [0.999, 0.5, 0.3, 0.0032] {
        let Bracket { passes, fails } = highest_load(|rho| Ok(rho <= limit)).unwrap();
        let (passes, fails) = (passes.unwrap(), fails.unwrap());
        assert!(passes <= limit && limit < fails && fails < 1.01 * passes, "{limit}");
        assert!(passes.to_string().trim_start_matches(['0', '.']).len() <= 4, "{passes}");
    }
    assert_eq!(highest_load(|_| Ok(true)).unwrap(), Bracket { passes: Some(1.0), fails: None });
    assert_eq!(highest_load(|_| Ok(false)).unwrap().passes, None);
    let fails_when_sparse = highest_load(|rho| Ok((0.1..0.4).contains(&rho))).unwrap();
    assert_near(fails_when_sparse.passes.unwrap(), 0.4, 0.004);
}
