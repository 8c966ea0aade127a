//! Repositories that hold only a `.pt` file, or only a tokenizer.

use std::fs;

use anyhow::ensure;
use titan_checkpoint::{NoProgress, Tensors};

use crate::mock_hub::{COMMIT, MockHub};
use crate::support::*;

fn repository(files: &[&str]) -> MockHub {
    let mock = MockHub::serving(tempfile::tempdir().unwrap().path());
    let contents = fs::read(fixture("torch/views.pt")).unwrap();
    mock.state().files = files.iter().map(|&name| (name.into(), contents.clone())).collect();
    mock
}

#[test]
fn a_repository_of_one_torch_file_is_fetched_and_then_needs_no_network() {
    for model in ["org/tiny", "org/tiny/tiny.pt", "org/tiny@refs/pr/1"] {
        let mut mock = repository(&["README.md", "optimiser.pt", "tiny.pt"]);
        let mut watcher = watch(|task| {
            ensure!(task.done == 0, "cancelled");
            Ok(())
        });
        assert_fails(mock.hub.resolve(model, &mut watcher), &["cancelled"]);
        mock.hub.offline = true;
        assert_fails(mock.get(model), &["HF_HUB_OFFLINE"]);
        mock.hub.offline = false;

        let path = mock.get(model).unwrap();
        let snapshot = mock.hub.cache.join("models--org--tiny/snapshots").join(COMMIT);
        assert_eq!(path, snapshot.join("tiny.pt"));
        assert_eq!(names(&snapshot), ["tiny.pt"]);
        assert!(Tensors::open_torch(&path).unwrap().contains("plain"));

        mock.state().requests.clear();
        assert_eq!(mock.get(model).unwrap(), path);
        // huggingface_hub leaves the same, but without `.no_exist`.
        fs::remove_dir_all(snapshot.join("../../.no_exist")).unwrap();
        mock.hub.offline = true;
        assert_eq!(mock.get(model).unwrap(), path);
        assert_eq!(mock.state().requests.len(), 0);
    }
}

#[test]
fn a_torch_file_of_another_name_comes_with_its_config() {
    for config in ["config.json", "model.json"] {
        let mut mock = repository(&[config, "model.pt"]);
        let path = mock.get("org/tiny").unwrap();
        assert!(path.ends_with("model.pt"));
        assert_eq!(names(path.parent().unwrap()), [config, "model.pt"]);
        mock.hub.offline = true;
        assert_eq!(mock.get("org/tiny").unwrap(), path);
        assert_eq!(mock.downloads(), [0]);
    }
}

#[test]
fn one_of_several_torch_files_must_be_named() {
    let mock = repository(&["a.pt", "steps/b.pt"]);
    assert!(mock.get("org/tiny/steps/b.pt").unwrap().ends_with("steps/b.pt"));
    assert_fails(mock.get("org/tiny"), &["org/tiny/a.pt", "steps/b.pt"]);
    assert_fails(mock.get("org/tiny/c.pt"), &["has no c.pt"]);

    mock.state().requests.clear();
    for path in ["absent.pt", "models/absent.pt", "./a/absent.pt", "org/tiny/../a.pt"] {
        assert_fails(mock.get(path), &["there is no file"]);
    }
    let local = fixture("torch/views.pt");
    assert_eq!(mock.get(local.to_str().unwrap()).unwrap(), local);
    assert_eq!(mock.state().requests.len(), 0);
}

/// As in Pythia's repositories.
#[test]
fn safetensors_win_over_pickled_weights() {
    let mock = MockHub::serving(&tiny());
    for name in ["pytorch_model.bin", "tiny.pt"] {
        mock.state().files.insert(name.into(), vec![0; 8]);
    }
    assert_eq!(names(&mock.get("org/tiny").unwrap()).len(), 5);
    assert_eq!(mock.downloads(), [0]);
}

#[test]
fn a_tokenizer_comes_without_weights_and_then_needs_no_network() {
    let mock = MockHub::serving(&tiny());
    mock.state().files.remove("config.json");
    let get = |name| mock.hub.resolve_tokenizer(name, &mut NoProgress);
    let dir = get("org/tiny").unwrap();
    assert_eq!(names(&dir), ["tokenizer.json", "tokenizer_config.json"]);
    assert_eq!(read_json(&dir.join("tokenizer.json")), read_json(&tiny().join("tokenizer.json")));

    mock.state().requests.clear();
    assert_eq!(get("org/tiny").unwrap(), dir);
    assert_eq!(mock.state().requests.len(), 0);
    mock.state().files.remove("tokenizer.json");
    assert_fails(get("org/tiny@refs/pr/1"), &["tokenizer org/tiny", "has no tokenizer.json"]);
}
