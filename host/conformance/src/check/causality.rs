//! Checks that a chunker's decisions depend on nothing that `wit/chunker.wit` forbids.
//!
//! Given one position at a time, a fresh instance has not been shown anything else. So its answers
//! are honest, and every other way of feeding it the same text must give the same ones.

use anyhow::{Result, bail};
use titan_hooks::{Decision, Refusal, Signal};

use super::cases::{INVALID_UTF8, ONE_BATCH, PROSE, UNEVEN};
use super::finding::Verdict;
use crate::Subject;
use crate::journal::{Journal, Precision};
use crate::scenario::{Answers, Scenario, Text};

pub fn no_peeking(subject: &dyn Subject) -> Result<Verdict> {
    let hint = match subject.needs().contains(&Signal::NextByte) {
        true => "a decision may use the byte at its offset, and nothing later",
        false => "a decision may use the bytes before its offset; the one at it takes `next-byte`",
    };
    let texts = &[&[PROSE, INVALID_UTF8].concat()[..]];
    let variants = [
        ("in one batch", Text::new(texts, ONE_BATCH)),
        ("in uneven batches", Text::new(texts, UNEVEN)),
    ];
    compare(subject, Text::new(texts, &[1]), "one position at a time", &variants, hint)
}

pub fn independent_sequences(subject: &dyn Subject) -> Result<Verdict> {
    let after = Text::new(&[INVALID_UTF8, PROSE], UNEVEN);
    let variants =
        [("after another text", after), ("beside another text", Text { rows: 2, ..after })];
    let hint = "keep each sequence's state apart, and forget it in `begin-sequence`";
    compare(subject, Text::new(&[PROSE], UNEVEN), "alone", &variants, hint)
}

/// Compares the answers for the last text, at both stages, with and without a model.
fn compare(
    subject: &dyn Subject,
    baseline: Text<'_>,
    baseline_name: &str,
    variants: &[(&str, Text<'_>)],
    hint: &str,
) -> Result<Verdict> {
    for (stage, has_model) in [(0, true), (1, true), (0, false)] {
        let baseline = Text { stage, has_model, ..baseline };
        if baseline.missing_signal(subject.needs()).is_some() {
            continue;
        }
        let expected = match answers(subject, baseline) {
            Err(error) if error.is::<Refusal>() => continue,
            expected => expected?,
        };
        for &(how, variant) in variants {
            let found = answers(subject, Text { stage, has_model, ..variant })?;
            let mut pairs = expected.iter().zip(found);
            if let Some((&(offset, a), (_, b))) = pairs.find(|(a, b)| show(a.1) != show(b.1)) {
                let model = if has_model { "" } else { ", without a model," };
                let (a, b) = (show(a), show(b));
                bail!(
                    "offset {offset} of stage {stage}{model} {a} {baseline_name}, but {b} {how}\n{hint}"
                );
            }
        }
    }
    Ok(Verdict::Pass)
}

fn answers(subject: &dyn Subject, text: Text<'_>) -> Result<Answers> {
    let signals = text.signals(subject.needs());
    let (instance, journal) = (subject.start(&signals)?, Journal::new(Precision::Exact));
    let mut chunker = instance.chunker()?;
    text.init(&mut *chunker)?;
    let answers = text.decide(&mut *chunker, &signals, &journal);
    Ok(answers.map_err(|error| journal.locate(error))?.pop().unwrap_or_default())
}

/// A weight means nothing where no chunk starts.
fn show(Decision { starts_chunk, weight }: Decision) -> String {
    match starts_chunk {
        true => format!("starts a chunk of weight {weight}"),
        false => "starts no chunk".to_owned(),
    }
}
