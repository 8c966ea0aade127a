use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use tempfile::tempdir;

use crate::{AtomicFile, Kind, check, write, write_as, write_cache};

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn the_old_contents_stay_until_the_commit() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    fs::write(&path, "old").unwrap();
    let start = || {
        let mut file = AtomicFile::create(&path, Kind::Output).unwrap();
        file.append(b"ne").and_then(|()| file.append(b"w")).unwrap();
        file
    };
    drop(start());
    assert_eq!(entries(folder.path()), 1);
    let file = start();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    file.commit().unwrap();
    assert_eq!((fs::read(&path).unwrap(), entries(folder.path())), (b"new".to_vec(), 1));
}

#[test]
fn only_a_cache_is_private() {
    let folder = tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let mode = |name| fs::metadata(path(name)).unwrap().mode() & 0o777;
    fs::write(path("plain"), []).unwrap();
    write(&path("output"), &[]).unwrap();
    write_as(&path("derived"), Kind::Derived, &[]).unwrap();
    write_cache(&path("new/cache"), &[]).unwrap();
    assert_eq!(["output", "derived", "new/cache"].map(mode), [mode("plain"), mode("plain"), 0o600]);
}

#[test]
fn a_file_can_be_staged_in_another_folder() {
    let staging = tempdir().unwrap();
    let folder = staging.path().join("refs");
    fs::create_dir(&folder).unwrap();
    let file = AtomicFile::create_in(staging.path(), &folder.join("main"), Kind::Output).unwrap();
    assert_eq!(entries(&folder), 0);
    file.commit().unwrap();
    assert_eq!((entries(staging.path()), entries(&folder)), (1, 1));
}

#[test]
fn refusals_name_the_file_and_the_cause() {
    let folder = tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("input"), []).unwrap();
    fs::create_dir(path("folder")).unwrap();
    symlink("input", path("link")).unwrap();
    for (name, cause) in [
        ("link", "it is also an input"),
        ("folder", "it is not a regular file"),
        ("missing/out", "its folder does not exist"),
    ] {
        let error = check(&path(name), [path("input")]).unwrap_err();
        assert_eq!(format!("{error:#}"), format!("cannot write {}: {cause}", path(name).display()));
    }
    check(&path("new"), [path("input")]).unwrap();
}
