//! A long prompt reads each expert once, within the budget, and changes no output.

use std::sync::mpsc;

use titan_cache::Pooling;
use titan_models::Model;
use titan_runtime::{Interrupted, Memory, Options, Runtime};

use crate::counting;
use crate::support::*;
use crate::traffic::{Request, Server};

/// Full attention, windows, a latent, recurrence, and an indexer.
const MODELS: [&str; 6] =
    ["granite-tiny", "gemma4", "gpt-oss-mlx", "glm4-moe-lite-mlx", "qwen3.5-moe", "qwen3.8"];
const PROMPT: usize = 900;

/// With room for one token's picks in each layer.
fn few_slots(name: &str, pooling: Pooling) -> Options {
    let top_k = open(name).expert_shape().unwrap().top_k as usize;
    Options { pooling, long_step: 8192, context: Some(1024), ..capacity(top_k) }
}

fn last_logits(name: &str, prompt: &[u32]) -> Vec<u32> {
    let (mut runtime, id) = start(&open(name), Options::default());
    runtime.prefill(&[(id, prompt)]).unwrap();
    bits(runtime.logits(id).unwrap())
}

fn steps(runtime: &Runtime) -> u64 {
    runtime.activity()[0].passes
}

#[test]
fn each_expert_is_read_at_most_once_and_the_logits_are_those_of_short_steps() {
    for (name, pooling) in MODELS.into_iter().zip([Pooling::Layer, Pooling::Global].repeat(3)) {
        let (model, prompt) = (open(name), text(0, PROMPT));
        let (mut runtime, id) = start(&model, few_slots(name, pooling));
        runtime.prefill(&[(id, &prompt)]).unwrap();
        let experts = model.experts().iter().flatten().count() as u64;
        assert!(steps(&runtime) == 1 && runtime.stats().reads.count <= experts, "{name}");
        assert_eq!(bits(runtime.logits(id).unwrap()), last_logits(name, &prompt), "{name}");

        let longer = [&prompt[..], &[7]].concat();
        assert_eq!(bits(runtime.decode(id, 7).unwrap()), last_logits(name, &longer), "{name}");
    }
}

#[test]
fn a_model_that_is_all_in_memory_takes_steps_of_the_usual_size() {
    let options = Options { long_step: 8192, ..Options::default() };
    let (mut runtime, id) = start(&open("granite-tiny"), options);
    runtime.prefill(&[(id, &text(0, PROMPT))]).unwrap();
    assert_eq!(steps(&runtime), 4);
}

#[test]
fn the_budget_counts_a_long_steps_buffers_which_are_freed_when_it_ends() {
    for name in MODELS {
        let (mut runtime, id) = start(&open(name), few_slots(name, Pooling::Global));
        let mapped = runtime.weight_bytes() + runtime.slots() as u64 * runtime.expert_bytes();
        let ((sender, held), before) = (mpsc::channel(), counting::held_bytes());
        runtime.watch(Some(Box::new(move |_| {
            sender.send(counting::held_bytes()).or(Err(Interrupted))
        })));
        runtime.prefill(&[(id, &text(0, PROMPT))]).unwrap();
        let (most, after) = (held.try_iter().max().unwrap(), counting::held_bytes());
        let counted = (runtime.peak_memory() - mapped) as i64;
        assert!(most - before <= counted, "{name}: {} held, {counted} counted", most - before);
        assert!(after < most, "{name}");
    }
}

/// In a budget that the prompt's KV cache and a long step's buffers must share with the slots.
fn short_of_memory(model: &Model, long_step: usize) -> (Runtime, u64) {
    let within = |budget, long_step| {
        let (memory, pooling) = (Some(Memory { budget, overhead: 0 }), Pooling::Global);
        let options =
            Options { memory, pooling, long_step, prefill_chunk: 4, ..Options::default() };
        load(model, options).ok().filter(|runtime| runtime.room() >= PROMPT)
    };
    let least = (1..).map(|step| step << 16).find(|&it| within(it, 0).is_some()).unwrap();
    let budget = least + (256 << 10);
    (within(budget, long_step).unwrap(), budget)
}

#[test]
fn a_long_step_borrows_slots_and_gives_back_all_that_the_kv_cache_does_not_need() {
    let (model, prompt) = (open("granite-tiny"), text(0, PROMPT));
    let [short, long] = [0, 8192].map(|long_step| {
        let (mut runtime, budget) = short_of_memory(&model, long_step);
        let id = runtime.open().unwrap();
        // From here on, some experts have no slot.
        runtime.prefill(&[(id, &prompt[..800])]).unwrap();
        runtime.prefill(&[(id, &prompt[800..])]).unwrap();
        assert!(runtime.peak_memory() <= budget);
        assert_eq!(bits(runtime.logits(id).unwrap()), last_logits("granite-tiny", &prompt));
        runtime
    });
    assert!(steps(&long) < steps(&short), "{} steps", steps(&long));
    assert_eq!(long.slots(), short.slots());
}

#[test]
fn a_read_that_fails_while_slots_are_borrowed_stops_the_engine() {
    let (dir, prompt) = (copy_of("granite-tiny", &std::env::temp_dir()), text(0, PROMPT));
    let (mut runtime, _) = short_of_memory(&Model::open(dir.path()).unwrap(), 8192);
    let id = runtime.open().unwrap();
    runtime.prefill(&[(id, &prompt[..800])]).unwrap();
    cut_short(&dir.path().join("model.safetensors"));
    let error = runtime.prefill(&[(id, &prompt[800..])]).unwrap_err().to_string();
    assert!(error.contains("ends early"), "{error}");
    let error = runtime.prefill(&[(id, &prompt[..2])]).unwrap_err().to_string();
    assert!(error.contains("stopped at an earlier error"), "{error}");
}

#[test]
fn an_interrupted_step_leaves_what_came_before_it() {
    for name in MODELS {
        let (mut runtime, id) = start(&open(name), few_slots(name, Pooling::Global));
        let prompt = text(0, PROMPT);
        runtime.finish_prompt(id, &prompt[..100], 1).unwrap();
        runtime.watch(Some(Box::new(|it| if it.tokens > 0 { Err(Interrupted) } else { Ok(()) })));
        let error = runtime.prefill(&[(id, &prompt[100..])]).unwrap_err();
        assert!(error.is::<Interrupted>(), "{name}: {error}");

        // A recurrent state goes back to its checkpoint, which is before the last token.
        let kept = runtime.tokens(id).len();
        assert_eq!(kept, 100 - usize::from(runtime.has_recurrent_state()), "{name}");
        runtime.watch(None);
        runtime.prefill(&[(id, &prompt[kept..])]).unwrap();
        assert_eq!(bits(runtime.logits(id).unwrap()), last_logits(name, &prompt), "{name}");
    }
}

#[test]
fn a_window_can_still_replace_the_end_of_a_long_prompt() {
    let (mut runtime, id) = start(&open("gemma4"), few_slots("gemma4", Pooling::Global));
    let mut prompt = text(0, PROMPT);
    runtime.finish_prompt(id, &prompt, 60).unwrap();
    assert_eq!(steps(&runtime), 1);
    prompt.splice(PROMPT - 60.., text(1, 70));
    let kept = runtime.rewind(id, &prompt).unwrap();
    runtime.prefill(&[(id, &prompt[kept..])]).unwrap();
    assert!(kept >= PROMPT - 60);
    assert_eq!(bits(runtime.logits(id).unwrap()), last_logits("gemma4", &prompt));
}

#[test]
fn a_server_that_runs_one_request_at_a_time_takes_long_steps() {
    for name in ["granite-tiny", "gemma4", "qwen3.5-moe"] {
        let (model, options) = (open(name), few_slots(name, Pooling::Global));
        let runtime = load(&model, options.clone()).unwrap();
        let mut server = Server::with(&model, options, false, None, |sizes| {
            assert_eq!(sizes.with_parallel(&runtime, 2).token_budget, 256);
            *sizes = sizes.with_parallel(&runtime, 1);
        });
        server.ask(Request::new(text(0, 700), vec![]));
        assert!(steps(&server.runtime) <= 2, "{name}");
        assert!(server.ask(Request::new(text(0, 1000), vec![])) >= 640, "{name}");
    }
}
