//! Answers and scores, against those of transformers.

use titan::{Finish, Message, Passage, Prompt, Role, ScoreOptions};

use crate::support::{Setup, TINY, exactly, expected, expected_ids, tensor};

#[test]
fn the_answer_is_that_of_transformers_under_any_plugins() {
    let (prompt, greedy) = (expected_ids("input_ids"), expected_ids("greedy_ids"));
    for (plugins, names) in
        [(&[][..], ["learned", "lookahead"]), (&["lru", "probe3.wasm"][..], ["lru", "probe3"])]
    {
        let setup = Setup::with(|options| {
            options.capacity = Some(3);
            options.plugins = plugins.iter().map(ToString::to_string).collect();
        });
        let engine = setup.load(TINY).unwrap();
        let mut session = engine.session().unwrap();
        let answer = session.generate(Prompt::Tokens(&prompt), &exactly(greedy.len())).unwrap();
        assert_eq!((&answer.tokens, answer.finish), (&greedy, Finish::Length));
        assert_eq!((answer.prefill.tokens, answer.decode.tokens), (prompt.len(), greedy.len() - 1));

        let [policy, predictor] = answer.stats.plugins() else { panic!("{answer:?}") };
        assert_eq!([policy.name(), predictor.name()], names);
        assert_eq!([policy.roles(), predictor.roles()], [[Role::Policy], [Role::Predictor]]);
        assert!(policy.calls() > 0 && predictor.fuel() > 0 && answer.stats.bytes_read() > 0);
        assert_eq!(engine.faults().unwrap(), []);
    }
}

#[test]
fn the_deltas_add_up_to_the_answer() {
    let setup = Setup::with(|options| options.prefill_chunk = Some(4));
    for model in [TINY, "hnet-1stage"] {
        let mut session = setup.load(model).unwrap().session().unwrap();
        let prompt = Prompt::Tokens(&[70, 71, 72, 73, 74, 75, 76, 77, 78, 79]);
        let mut stream = session.stream(prompt, &exactly(20)).unwrap();
        let deltas: Vec<_> = stream.by_ref().map(Result::unwrap).collect();
        let answer = stream.finish().unwrap();

        let left: Vec<_> = deltas.iter().map(|delta| delta.prompt_left).take(4).collect();
        assert_eq!(left, [10, 6, 2, 0], "{model}");
        assert_eq!(deltas.iter().filter_map(|it| it.token).collect::<Vec<_>>(), answer.tokens);
        assert_eq!(deltas.iter().map(|it| it.text.as_str()).collect::<String>(), answer.text);
        assert_eq!((answer.tokens.len(), answer.chunks.is_some()), (20, model != TINY));
    }
}

#[test]
fn a_seed_repeats_an_answer_and_no_seed_goes_on() {
    let mut session = Setup::new().load(TINY).unwrap().session().unwrap();
    let mut sample = |seed| {
        let mut options = exactly(24);
        (options.temperature, options.seed) = (2.0, seed);
        session.generate(Prompt::Text("The sky"), &options).unwrap().tokens
    };
    let [first, next, again, next_again] = [Some(7), None, Some(7), None].map(&mut sample);
    assert_eq!((&first, &next), (&again, &next_again));
    assert_ne!(first, next);
}

#[test]
fn a_message_is_a_chat_of_the_system_and_the_user() {
    let engine = Setup::new().load(TINY).unwrap();
    let mut session = engine.session().unwrap();
    session.set_system("Be brief.");
    let turn = session.generate(Prompt::Message("Why?"), &exactly(8)).unwrap();

    let messages = [Message::system("Be brief."), Message::user("Why?")];
    let whole = engine.session().unwrap().generate(Prompt::Chat(&messages), &exactly(8)).unwrap();
    assert_eq!((turn.prompt_tokens, &turn.tokens), (whole.prompt_tokens, &whole.tokens));
    let text = engine.tokenizer().decode(&engine.tokenizer().encode_chat(&messages).unwrap());
    assert!(text.as_ref().unwrap().contains("Be brief."), "{text:?}");
}

#[test]
fn the_score_and_the_logits_are_those_of_transformers() {
    let (ids, logits) = (expected_ids("input_ids"), expected::<f32>("logits"));
    let rows = logits.chunks(logits.len() / ids.len());
    let loss = |(row, &next): (&[f32], &u32)| {
        let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
        total.ln() - f64::from(row[next as usize])
    };
    let nll: f64 = rows.zip(&ids[1..]).map(loss).sum();

    let setup = Setup::with(|options| options.skip_tokenizer = true);
    let (file, mut options) = (setup.folder.path().join("logits"), ScoreOptions::default());
    options.logits = Some(file.clone());
    let mut session = setup.load(TINY).unwrap().session().unwrap();
    let score = session.score(Passage::from_tokens(ids.clone()).unwrap(), &options, &mut ());
    let score = score.unwrap();
    assert!((score.nll - nll).abs() < 1e-2, "{} and {nll}", score.nll);
    assert_eq!((score.scored_tokens, score.bits_per_byte()), (ids.len() - 1, None));
    let written = tensor::<f32>(file.to_str().unwrap(), "logits");
    assert_eq!(written.len(), logits.len());
    assert!(written.iter().zip(logits).all(|(ours, theirs)| (ours - theirs).abs() < 1e-3));
}
