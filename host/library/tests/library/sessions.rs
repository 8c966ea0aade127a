//! Several sessions of one engine, on one thread and on several.

use std::thread;

use titan::{Engine, Error, Generation, GenerationOptions, Loader, Prompt, Session, Stream};

use crate::support::{Setup, TINY, exactly};

const MODELS: [&str; 4] = [TINY, "gpt-oss", "hnet-2stage", "gpt-neox"];
const PROMPTS: [&[u32]; 3] = [&[72, 69, 76, 76, 79], &[87, 72, 89], &[65; 9]];

fn setup() -> Setup {
    Setup::with(|options| (options.prefill_chunk, options.skip_tokenizer) = (Some(2), true))
}

fn sampled() -> GenerationOptions {
    let mut options = exactly(12);
    (options.temperature, options.seed) = (1.0, Some(3));
    options
}

/// Each prompt's answer from an engine that has run nothing else.
fn alone(setup: &Setup, model: &str) -> [Vec<u32>; 3] {
    PROMPTS.map(|prompt| {
        let mut session = setup.load(model).unwrap().session().unwrap();
        session.generate(Prompt::Tokens(prompt), &sampled()).unwrap().tokens
    })
}

#[test]
fn the_types_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Engine, Session, Error, Generation, titan::Tokenizer)>();
    fn sent<T: Send>() {}
    sent::<(Loader, Stream)>();
}

#[test]
fn threads_get_the_answers_that_they_get_alone() {
    let setup = setup();
    for model in MODELS {
        let engine = thread::scope(|scope| scope.spawn(|| setup.load(model)).join().unwrap());
        let sessions = PROMPTS.map(|prompt| (engine.as_ref().unwrap().session().unwrap(), prompt));
        // The sessions keep the model loaded.
        drop(engine);
        let threads = sessions.map(|(mut session, prompt)| {
            thread::spawn(move || session.generate(Prompt::Tokens(prompt), &sampled()))
        });
        let answers = threads.map(|thread| thread.join().unwrap().unwrap().tokens);
        assert_eq!(answers, alone(&setup, model), "{model}");
    }
}

#[test]
fn streams_can_be_read_in_turn_on_one_thread() {
    let setup = setup();
    for model in MODELS {
        let engine = setup.load(model).unwrap();
        let mut sessions = PROMPTS.map(|_| engine.session().unwrap());
        let start =
            |(session, prompt)| Session::stream(session, Prompt::Tokens(prompt), &sampled());
        let mut streams: Vec<_> =
            sessions.iter_mut().zip(PROMPTS).map(start).map(Result::unwrap).collect();
        while streams.iter_mut().filter_map(Iterator::next).count() > 0 {}

        let answers: Vec<_> = streams.into_iter().map(|it| it.finish().unwrap()).collect();
        let tokens: Vec<_> = answers.iter().map(|answer| answer.tokens.clone()).collect();
        assert_eq!(tokens, alone(&setup, model), "{model}");
        // Each answer counts its own steps and no others.
        let hits: u64 = answers.iter().map(|answer| answer.stats.cache_hits()).sum();
        assert_eq!(hits, engine.stats().unwrap().cache_hits(), "{model}");
    }
}

#[test]
fn each_session_has_its_own_conversation() {
    let setup = Setup::new();
    let say = |session: &mut Session, text| {
        let answer = session.generate(Prompt::Message(text), &exactly(6)).unwrap();
        (answer.prompt_tokens, answer.tokens, answer.cached_tokens)
    };
    let apart = [["one", "two"], ["a longer question", "three"]].map(|turns| {
        let mut session = setup.load(TINY).unwrap().session().unwrap();
        turns.map(|text| say(&mut session, text))
    });

    let engine = setup.load(TINY).unwrap();
    let [mut a, mut b] = [(); 2].map(|()| engine.session().unwrap());
    let (a1, b1) = (say(&mut a, "one"), say(&mut b, "a longer question"));
    let (a2, b2) = (say(&mut a, "two"), say(&mut b, "three"));
    assert!(a2.0 > a1.0 + 6, "the second prompt holds the first turn");
    assert_eq!(a2.2, a1.0 + 5, "the other session took nothing from the KV cache");
    assert_eq!([[a1.clone(), a2], [b1, b2]], apart);

    a.clear().unwrap();
    assert_eq!(say(&mut a, "one"), a1);
}
