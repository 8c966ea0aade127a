//! Which ranks may start together.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use anyhow::Result;
use titan_checkpoint::{NoProgress, Progress};
use titan_models::Model;
use titan_ranks::{Introduction, Terms, fingerprint, introduce};

use crate::{TINY, copy_of_tiny, fixture, job};

fn terms(path: &Path) -> Terms {
    let (model, kept) = (Model::open(path).unwrap(), tempfile::tempdir().unwrap());
    Terms {
        build: "1.0".to_owned(),
        quant: "none".to_owned(),
        in_f32: true,
        configuration: Terms::configuration_of(&model),
        weights: fingerprint(&model, kept.path(), &mut NoProgress).unwrap(),
        instructions: "avx2".to_owned(),
        prefill_chunk: 256,
    }
}

/// The hosts that rank 0 hears of, when the last of three has these terms.
fn meet(last: Terms) -> Result<Vec<String>> {
    let usual = terms(&fixture(TINY));
    let ranks = job::links(3).into_iter().zip([("a", usual.clone()), ("b", usual), ("c", last)]);
    let threads = ranks.map(|(mut link, (host, terms))| {
        let own = Introduction { terms, host: host.to_owned(), setup: ().into() };
        thread::spawn(move || introduce(&mut link, own))
    });
    let heard = Vec::from_iter(threads).remove(0).join().unwrap()?;
    Ok(heard.into_iter().map(|rank| rank.host).collect())
}

#[test]
fn copies_of_a_model_agree_and_each_difference_is_named() {
    let copy = copy_of_tiny();
    let same = terms(copy.path());
    assert_eq!(meet(same.clone()).unwrap(), ["a", "b", "c"]);

    let config = copy.path().join("config.json");
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(&config).unwrap()).unwrap();
    json["rms_norm_eps"] = 0.5.into();
    fs::write(config, json.to_string()).unwrap();
    for (other, words) in [
        (terms(copy.path()), "different model configurations"),
        (Terms { build: "1.1".into(), ..same.clone() }, "1.0 on rank 0 (a) and 1.1 on rank 2 (c)"),
        (Terms { quant: "q8".into(), weights: "0".into(), ..same.clone() }, "quantisations"),
        (Terms { in_f32: false, ..same.clone() }, "--quant"),
        (Terms { weights: "0".into(), ..same.clone() }, "different weights"),
        (Terms { instructions: "scalar".into(), ..same.clone() }, "TITAN_SIMD"),
        (Terms { prefill_chunk: 4, ..same.clone() }, "--prefill-chunk"),
    ] {
        let error = meet(other).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[derive(Default)]
struct BytesRead(u64);

impl Progress for BytesRead {
    fn start(&mut self, _label: &str, _total_bytes: u64) {}

    fn advance(&mut self, bytes: u64) -> Result<()> {
        self.0 += bytes;
        Ok(())
    }

    fn finish(&mut self) {}
}

#[test]
fn a_fingerprint_is_kept_until_one_bit_of_one_expert_changes() {
    let (copy, kept) = (copy_of_tiny(), tempfile::tempdir().unwrap());
    let model = Model::open(copy.path()).unwrap();
    let take = || {
        let mut read = BytesRead::default();
        (fingerprint(&model, kept.path(), &mut read).unwrap(), read.0)
    };
    let (first, read) = take();
    assert!(read > 0);
    assert_eq!(take(), (first.clone(), 0));

    // File times tick coarsely.
    thread::sleep(std::time::Duration::from_millis(20));
    let file = File::options().read(true).write(true).open(&model.manifest.files()[0]).unwrap();
    let data = model.experts()[2][5].down.weight.data;
    let (at, mut byte) = (data.offset + data.len / 2, [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at).unwrap();
    assert_ne!(take().0, first);
}
