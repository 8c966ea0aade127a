//! Made-up chat traffic, so that there is something to replay without a download.

use std::f64::consts::TAU;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::json_lines::MOONCAKE_BLOCK_TOKENS;

/// A conversation's first block is one of these, and most often the first.
const SYSTEM_PROMPTS: u64 = 4;
const MAX_PROMPT_TOKENS: usize = 1 << 16;
const MAX_ANSWER_TOKENS: usize = 2000;
/// Log-normal, as a median and the standard deviation of the logarithm.
const OPENING_TOKENS: (f64, f64) = (3500.0, 1.0);
const FOLLOW_UP_TOKENS: (f64, f64) = (120.0, 1.2);
const ANSWER_TOKENS: (f64, f64) = (250.0, 0.8);
const PAUSE_S: (f64, f64) = (90.0, 0.8);
/// The chance of another turn after the first, the second, and any later one.
const GOES_ON: [f64; 3] = [0.35, 0.55, 0.75];

/// Conversations that start at random times. Each prompt holds the turns before it.
#[derive(Clone, Copy)]
pub struct Generator {
    pub seed: u64,
    pub conversations: usize,
    pub seconds: f64,
}

struct Turn {
    arrival_ms: u64,
    prompt: usize,
    outputs: usize,
    ids: Vec<u64>,
}

impl Generator {
    /// A trace in Mooncake's format.
    pub fn text(&self) -> String {
        let (mut random, mut turns) = (ChaCha8Rng::seed_from_u64(self.seed), Vec::new());
        let mut unused_ids = SYSTEM_PROMPTS..;
        for _ in 0..self.conversations {
            let mut time = random.random::<f64>() * self.seconds;
            let mut ids = vec![(random.random::<f64>().powi(2) * SYSTEM_PROMPTS as f64) as u64];
            // The second block is full, since its id is what names the conversation.
            let mut prompt = 2 * MOONCAKE_BLOCK_TOKENS + tokens(&mut random, OPENING_TOKENS);
            prompt = prompt.min(MAX_PROMPT_TOKENS);
            for turn in 0.. {
                let outputs = tokens(&mut random, ANSWER_TOKENS).min(MAX_ANSWER_TOKENS);
                let new_blocks = prompt.div_ceil(MOONCAKE_BLOCK_TOKENS) - ids.len();
                ids.extend(unused_ids.by_ref().take(new_blocks));
                let arrival_ms = (time * 1e3) as u64;
                turns.push(Turn { arrival_ms, prompt, outputs, ids: ids.clone() });

                // A block that was not full will hold other tokens next time.
                ids.truncate(prompt / MOONCAKE_BLOCK_TOKENS);
                prompt += outputs + tokens(&mut random, FOLLOW_UP_TOKENS);
                time += log_normal(&mut random, PAUSE_S);
                let goes_on = random.random_bool(GOES_ON[turn.min(GOES_ON.len() - 1)]);
                if !goes_on || time >= self.seconds || prompt > MAX_PROMPT_TOKENS {
                    break;
                }
            }
        }
        turns.sort_by_key(|turn| turn.arrival_ms);
        turns.iter().map(Turn::line).collect()
    }
}

impl Turn {
    fn line(&self) -> String {
        let Self { arrival_ms, prompt, outputs, ids } = self;
        format!(
            "{{\"timestamp\": {arrival_ms}, \"input_length\": {prompt}, \
             \"output_length\": {outputs}, \"hash_ids\": {ids:?}}}\n"
        )
    }
}

fn tokens(random: &mut ChaCha8Rng, spread: (f64, f64)) -> usize {
    log_normal(random, spread).ceil() as usize
}

/// By the Box-Muller transform.
fn log_normal(random: &mut ChaCha8Rng, (median, sigma): (f64, f64)) -> f64 {
    let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
    median * (sigma * radius * (TAU * random.random::<f64>()).cos()).exp()
}
