//! Log probabilities against transformers' logits, and what changes the choice of a token.

use std::collections::HashSet;

use titan::{Finish, Logprob, Passage, Prompt, ScoreOptions};

use crate::support::{Setup, TINY, exactly, expected, expected_ids};

/// Checks a token against one row of transformers' logits.
fn check(ours: &Logprob, logits: &[f32]) {
    let total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
    let mut ranked: Vec<_> = (0..logits.len() as u32).collect();
    ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    assert_eq!(ours.top.iter().map(|it| it.0).collect::<Vec<_>>(), ranked[..3]);
    for &(token, logprob) in ours.top.iter().chain([&(ours.token, ours.logprob)]) {
        assert!((logprob - (logits[token as usize] - total)).abs() < 1e-3, "{ours:?}");
    }
}

#[test]
fn log_probabilities_are_those_of_transformers_whatever_the_sampling() {
    let engine = Setup::with(|options| options.prefill_chunk = Some(5)).load(TINY).unwrap();
    let (prompt, logits) = (expected_ids("input_ids"), expected::<f32>("logits"));
    let rows: Vec<_> = logits.chunks(engine.vocabulary()).collect();
    let mut session = engine.session().unwrap();
    for max_tokens in [1, 0] {
        let mut options = exactly(max_tokens);
        (options.logprobs, options.prompt_logprobs) = (Some(3), true);
        (options.temperature, options.logit_bias) = (0.5, [(9, 100.0)].into());
        let mut stream = session.stream(Prompt::Tokens(&prompt), &options).unwrap();
        let deltas = stream.by_ref().map(Result::unwrap);
        let streamed: Vec<_> =
            deltas.flat_map(|it| it.prompt_logprobs.into_iter().chain(it.logprob)).collect();
        let answer = stream.finish().unwrap();
        assert_eq!(streamed, [answer.prompt_logprobs, answer.logprobs].concat());
        let tokens: Vec<_> = streamed.iter().map(|it| it.token).collect();
        assert_eq!(tokens, [&prompt[1..], &[9][..max_tokens]].concat());
        streamed.iter().zip(&rows).for_each(|(ours, logits)| check(ours, logits));
        assert_eq!((answer.cached_tokens, answer.finish), (0, Finish::Length));
    }
}

#[test]
fn a_scored_prompt_adds_up_to_its_score_and_gets_the_same_answer() {
    let setup = Setup::with(|options| options.prefill_chunk = Some(4));
    for model in [TINY, "hnet-1stage", "bolmo"] {
        let engine = setup.load(model).unwrap();
        let prompt = engine.tokenizer().encode("The sky is blue.").unwrap();
        let (mut session, mut options) = (engine.session().unwrap(), exactly(6));
        let plain = session.generate(Prompt::Tokens(&prompt), &options).unwrap();
        options.prompt_logprobs = true;
        let scored = session.generate(Prompt::Tokens(&prompt), &options).unwrap();
        assert_eq!((scored.tokens, scored.logprobs), (plain.tokens, Vec::new()), "{model}");

        let passage = Passage::from_tokens(prompt).unwrap();
        let score = session.score(passage, &ScoreOptions::default(), &mut ()).unwrap();
        let sum: f32 = scored.prompt_logprobs.iter().map(|it| it.logprob).sum();
        assert!((f64::from(sum) + score.nll).abs() < 1e-3, "{model}: {sum}, {}", score.nll);
    }
}

#[test]
fn a_bias_bans_a_token_and_a_penalty_keeps_one_from_coming_again() {
    let mut session = Setup::new().load(TINY).unwrap().session().unwrap();
    let (prompt, greedy) = (expected_ids("input_ids"), expected_ids("greedy_ids"));
    let mut answer = |options| session.generate(Prompt::Tokens(&prompt), options).unwrap().tokens;
    let (mut banned, mut favoured) = (exactly(8), exactly(40));
    banned.logit_bias = [(greedy[0], f32::NEG_INFINITY)].into();
    assert!(!answer(&banned).contains(&greedy[0]));

    favoured.logit_bias = [(9, 40.0)].into();
    let mut penalised = favoured.clone();
    penalised.frequency_penalty = 2.0;
    let distinct = |tokens: Vec<u32>| tokens.into_iter().collect::<HashSet<_>>().len();
    assert_eq!(distinct(answer(&favoured)), 1);
    assert!(distinct(answer(&penalised)) > 1);
}
