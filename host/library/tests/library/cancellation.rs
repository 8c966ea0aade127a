//! Stopping an answer, a score and a load, and going on afterwards.

use std::thread::{self, ThreadId};

use titan::{
    ErrorKind, Finish, Loader, Passage, Progress, Prompt, Quant, ScoreOptions, Task, Unit,
};

use crate::support::{Setup, TINY, exactly, path};

/// Keeps what it hears, and cancels once `limit` units are done.
struct Listener {
    limit: u64,
    done: u64,
    tasks: Vec<Task>,
    finished: usize,
    thread: ThreadId,
}

impl Listener {
    fn until(limit: u64) -> Self {
        Self { limit, done: 0, tasks: Vec::new(), finished: 0, thread: thread::current().id() }
    }
}

impl Progress for Listener {
    fn start(&mut self, task: &Task) {
        self.tasks.push(task.clone());
    }

    fn advance(&mut self, amount: u64) {
        self.done += amount;
    }

    fn finish(&mut self) {
        self.finished += 1;
    }

    fn is_cancelled(&mut self) -> bool {
        assert_eq!(thread::current().id(), self.thread);
        self.done >= self.limit
    }
}

#[test]
fn a_cancelled_answer_stops_at_that_token() {
    let mut session = Setup::new().load(TINY).unwrap().session().unwrap();
    let whole = session.generate(Prompt::Text("The sky"), &exactly(9)).unwrap();

    let mut stream = session.stream(Prompt::Text("The sky"), &exactly(9)).unwrap();
    stream.by_ref().filter_map(|delta| delta.unwrap().token).nth(2).unwrap();
    stream.cancel();
    let cut = stream.finish().unwrap();
    assert_eq!((cut.finish, &cut.tokens[..]), (Finish::Cancelled, &whole.tokens[..3]));
    assert_eq!(cut.decode.tokens, 2);
}

#[test]
fn a_prompt_can_be_cancelled_between_chunks_and_taken_up_again() {
    let setup = Setup::with(|options| options.prefill_chunk = Some(4));
    let (prompt, load) =
        (Prompt::Tokens(&[9; 14]), || setup.load(TINY).unwrap().session().unwrap());
    let mut session = load();
    let mut stream = session.stream(prompt, &exactly(5)).unwrap();
    assert_eq!(stream.nth(2).unwrap().unwrap().prompt_left, 6);
    stream.cancel();
    let cut = stream.finish().unwrap();
    assert_eq!((cut.finish, cut.prefill.tokens, cut.tokens.len()), (Finish::Cancelled, 8, 0));

    let resumed = session.generate(prompt, &exactly(5)).unwrap();
    assert_eq!(resumed.cached_tokens, 8);
    assert_eq!(resumed.tokens, load().generate(prompt, &exactly(5)).unwrap().tokens);
}

#[test]
fn a_long_chunk_reports_each_layer_and_can_be_cancelled_or_dropped() {
    let setup = Setup::with(|options| options.capacity = Some(2));
    let (prompt, mut session) =
        (Prompt::Tokens(&[9; 900]), setup.load(TINY).unwrap().session().unwrap());
    let mut stream = session.stream(prompt, &exactly(5)).unwrap();
    let mut left: Vec<_> = stream.by_ref().map(|delta| delta.unwrap().prompt_left).collect();
    let whole = stream.finish().unwrap();
    left.dedup();
    let layers = left.len() - 1;
    assert!(layers > 1 && left.iter().copied().eq((0..=layers).map(|it| 900 - 900 * it / layers)));

    for is_dropped in [false, true] {
        let mut stream = session.stream(Prompt::Tokens(&[8; 900]), &exactly(5)).unwrap();
        stream.nth(1).unwrap().unwrap();
        if is_dropped {
            drop(stream);
        } else {
            stream.cancel();
            assert_eq!(stream.finish().unwrap().finish, Finish::Cancelled);
        }
        assert_eq!(session.generate(prompt, &exactly(5)).unwrap().tokens, whole.tokens);
    }
}

#[test]
fn a_dropped_answer_is_no_part_of_the_conversation() {
    let engine = Setup::new().load(TINY).unwrap();
    let [mut session, mut fresh] = [(); 2].map(|()| engine.session().unwrap());
    assert_eq!(
        session.stream(Prompt::Message("never mind"), &exactly(9)).unwrap().take(4).count(),
        4
    );
    let [after, expected] = [&mut session, &mut fresh]
        .map(|session| session.generate(Prompt::Message("one"), &exactly(9)).unwrap());
    assert_eq!((after.prompt_tokens, after.tokens), (expected.prompt_tokens, expected.tokens));
}

#[test]
fn a_cancelled_score_leaves_no_file_and_a_working_session() {
    let setup = Setup::with(|options| options.prefill_chunk = Some(4));
    let mut session = setup.load(TINY).unwrap().session().unwrap();
    let (file, mut options) = (setup.folder.path().join("logits"), ScoreOptions::default());
    options.logits = Some(file.clone());
    let passage = Passage::from_tokens((10..50).collect()).unwrap();

    let mut listener = Listener::until(8);
    let error = session.score(passage.clone(), &options, &mut listener).unwrap_err();
    assert_eq!((error.kind(), listener.done, listener.finished), (ErrorKind::Cancelled, 8, 1));
    assert_eq!((listener.tasks[0].total, listener.tasks[0].unit), (40, Unit::Tokens));
    assert!(!file.exists());

    let mut listener = Listener::until(u64::MAX);
    assert_eq!(session.score(passage, &options, &mut listener).unwrap().scored_tokens, 39);
    assert!(listener.done == 40 && file.exists());
}

#[test]
fn quantising_reports_its_progress_and_can_be_cancelled() {
    let setup = Setup::with(|options| options.quant = Some(Quant::Q8));
    let load = |listener: &mut Listener| {
        Loader::open(&path(TINY), &setup.options, &mut ())?.load(listener)
    };

    let mut listener = Listener::until(1);
    assert_eq!(load(&mut listener).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((listener.tasks.len(), listener.finished), (1, 1));

    let mut listener = Listener::until(u64::MAX);
    load(&mut listener).unwrap();
    assert_eq!((listener.tasks[0].unit, listener.tasks[0].total), (Unit::FileBytes, listener.done));
}
