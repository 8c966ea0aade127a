use std::fs;

use crate::mock_hub::{COMMIT, MockHub};
use crate::support::{SHARDS, assert_fails, gguf_fixture, names};

#[test]
fn one_file_is_fetched_by_name_or_tag_and_then_needs_no_network() {
    for model in ["org/tiny/tiny.F16.gguf", "org/tiny:f16", "org/tiny:F16@refs/pr/1"] {
        let mut mock = MockHub::serving_gguf();
        let path = mock.get(model).unwrap();
        let snapshot = mock.hub.cache.join("models--org--tiny/snapshots").join(COMMIT);
        assert_eq!(path, snapshot.join("tiny.F16.gguf"));
        assert_eq!(names(&snapshot), ["tiny.F16.gguf"]);
        assert!(fs::read(&path).unwrap() == fs::read(gguf_fixture("olmoe.gguf")).unwrap());

        mock.state().requests.clear();
        assert_eq!(mock.get(model).unwrap(), path);
        mock.hub.offline = true;
        assert_eq!(mock.get(&format!("org/tiny:F16@{COMMIT}")).unwrap(), path);
        assert_fails(mock.get("org/tiny:BF16"), &["HF_HUB_OFFLINE"]);
        assert_eq!(mock.state().requests.len(), 0);
    }
}

#[test]
fn a_wrong_choice_or_none_lists_the_models_and_fetches_no_weights() {
    let mock = MockHub::serving_gguf();
    mock.state().files.insert("../escape-Q8_0.gguf".into(), vec![0]);
    let models = format!(": split/{}, tiny-BF16.gguf, tiny.F16.gguf", SHARDS[0]);
    assert_fails(mock.get("org/tiny"), &["name one of its GGUF files", &models]);
    assert_fails(mock.get("org/tiny:Q8_0"), &["no file has that tag", &models]);
    assert_fails(mock.get("org/tiny:Q4"), &["no file has that tag"]);
    assert_fails(mock.get("org/tiny:tiny"), &["several files", "tiny-BF16.gguf, tiny.F16.gguf"]);
    assert_fails(mock.get("org/tiny/absent.gguf"), &["has no absent.gguf", &models]);
    assert_fails(mock.get("org/tiny:F16@v9"), &["no revision v9"]);
    mock.state().files.insert("config.json".into(), b"{}".into());
    assert_fails(mock.get("org/tiny"), &[&models]);
    mock.state().files.remove(&format!("split/{}", SHARDS[1]));
    assert_fails(mock.get("org/tiny:Q4_K_M"), &["lacks its shard", SHARDS[1]]);
    assert_eq!(mock.downloads(), [0; 0]);
}

#[test]
fn mistyped_paths_never_reach_the_hub() {
    let mock = MockHub::serving_gguf();
    for path in ["x.gguf", "models/x.gguf", "./a/b/x.gguf", "/a/b/x.gguf", "org/tiny/../x.gguf"] {
        assert_fails(mock.get(path), &["there is no file", path]);
    }
    assert_eq!(mock.state().requests.len(), 0);
}

#[test]
fn a_cached_file_still_opens_after_its_repository_has_moved_on() {
    let mut mock = MockHub::serving_gguf();
    let path = mock.get("org/tiny:F16").unwrap();
    let refs = mock.hub.cache.join("models--org--tiny/refs");
    fs::write(refs.join("main"), "f".repeat(40)).unwrap();
    mock.state().files.remove("tiny.F16.gguf");
    for offline in [false, true] {
        mock.hub.offline = offline;
        assert_eq!(mock.get("org/tiny:F16").unwrap(), path);
    }
    // The file is not taken for that of another commit or branch.
    assert_fails(mock.get(&format!("org/tiny:F16@{}", "f".repeat(40))), &["HF_HUB_OFFLINE"]);
    fs::write(refs.join("other"), COMMIT).unwrap();
    assert_fails(mock.get("org/tiny:F16"), &["HF_HUB_OFFLINE"]);
}
