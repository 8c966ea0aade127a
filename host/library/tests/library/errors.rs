//! Each kind of error, and what still works after it.

use titan::{Engine, ErrorKind, Finish, Options, Passage, Prompt, Role};

use crate::support::{Setup, TINY, exactly, path};

#[test]
fn loading_says_what_kind_of_thing_is_wrong() {
    type Change = fn(&mut Options);
    let cases: [(&str, Change, _, _); 8] = [
        (TINY, |it| it.threads = Some(0), ErrorKind::InvalidOptions, "--threads must be from 1"),
        (TINY, |it| it.prefill_chunk = Some(0), ErrorKind::InvalidOptions, "--prefill-chunk"),
        (TINY, |it| it.capacity = Some(0), ErrorKind::InvalidOptions, "below the minimum"),
        ("hnet-1stage", |it| it.capacity = Some(4), ErrorKind::InvalidOptions, "--capacity"),
        (TINY, |it| it.plugins.push("nothing".into()), ErrorKind::Plugin, "no such file"),
        (TINY, |it| it.plugins.push("whitespace".into()), ErrorKind::Plugin, "is a chunker"),
        ("hnet-1stage", |it| it.plugins.push("lru".into()), ErrorKind::Plugin, "is a policy"),
        ("release-1/plugins", |_| {}, ErrorKind::Model, "config.json"),
    ];
    for (model, change, kind, words) in cases {
        let error = Setup::with(change).load(model).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{words}: {error:?}");
    }
}

#[test]
fn too_little_memory_names_a_minimum() {
    for model in [TINY, "hnet-1stage"] {
        let error = Setup::with(|options| options.memory = Some(1 << 20)).load(model).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        let mebibytes = error.minimum_memory().unwrap() >> 20;
        assert!(
            mebibytes > 1 && error.to_string().contains(&format!("{mebibytes} MiB")),
            "{error}"
        );
    }
}

#[test]
fn a_refused_prompt_leaves_the_session_working() {
    let engine = Setup::with(|options| options.context = Some(12)).load(TINY).unwrap();
    let mut session = engine.session().unwrap();
    let outside = [engine.vocabulary() as u32];
    let mut hot = exactly(1);
    hot.temperature = f32::NAN;
    for (prompt, options, kind) in [
        (&[5; 13][..], exactly(1), ErrorKind::ContextFull),
        (&[], exactly(1), ErrorKind::InvalidInput),
        (&outside, exactly(1), ErrorKind::InvalidInput),
        (&[5], hot, ErrorKind::InvalidOptions),
    ] {
        assert_eq!(session.generate(Prompt::Tokens(prompt), &options).unwrap_err().kind(), kind);
    }
    assert_eq!(engine.tokenizer().encode(b"\xff").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(Passage::from_tokens(Vec::new()).unwrap_err().kind(), ErrorKind::InvalidInput);

    // The last token is chosen but not fed, so it may lie just past the context.
    let answer = session.generate(Prompt::Tokens(&[5; 10]), &exactly(9)).unwrap();
    assert_eq!((answer.finish, answer.tokens.len()), (Finish::Context, 3));
    assert_eq!(engine.longest_sequence().unwrap(), 12);
}

#[test]
fn a_fault_is_listed_and_under_strict_is_an_error() {
    let run = |strict| {
        let setup = Setup::with(|options| {
            (options.capacity, options.strict) = (Some(3), strict);
            options.plugins.push(path("faulty-policy.wasm"));
        });
        let engine = setup.load(TINY).unwrap();
        let answer = engine.session().unwrap().generate(Prompt::Text("The sky"), &exactly(30));
        (answer, engine.faults().unwrap())
    };
    let (answer, faults) = run(false);
    assert_eq!(answer.unwrap().tokens.len(), 30);
    assert_eq!((faults[0].plugin.as_str(), faults[0].role), ("faulty-policy", Role::Policy));
    assert_eq!(run(true).0.unwrap_err().kind(), ErrorKind::PluginFault);
}

#[test]
fn a_missing_chat_template_matters_only_to_chats() {
    let setup = Setup::new();
    for file in ["config.json", "model.safetensors", "tokenizer.json"] {
        std::fs::copy(format!("{}/{file}", path(TINY)), setup.folder.path().join(file)).unwrap();
    }
    let engine = Engine::load(setup.folder.path().to_str().unwrap(), &setup.options).unwrap();
    let mut session = engine.session().unwrap();
    let error = session.generate(Prompt::Message("hi"), &exactly(2)).unwrap_err();
    assert!(error.kind() == ErrorKind::Model && error.to_string().contains("no chat template"));
    assert_eq!(session.generate(Prompt::Text("hi"), &exactly(2)).unwrap().tokens.len(), 2);
}
