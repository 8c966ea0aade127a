//! Records which sources the committed fitted state was learned by. Refitting and comparing would
//! not do, since it needs the real model, whose routing differs slightly between machines.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{files, stamp};

pub const FITTED: &str = "plugins/fitted";
const STAMP: &str = "plugins/fitted/hashes.txt";

/// The crates that decide what is learned, and how it is saved.
const SOURCES: [&str; 5] = [
    "plugins/chunkers/entropy",
    "plugins/learning",
    "plugins/policies/learned",
    "plugins/predictors/probe",
    "plugins/predictors/transition",
];

pub fn write(root: &Path) -> Result<()> {
    files::write(&root.join(STAMP), render(root)?.as_bytes())
}

pub fn check(root: &Path) -> Result<()> {
    ensure!(
        stamp::holds(&root.join(STAMP), &render(root)?),
        "{FITTED} does not match the plugins that learn; run `cargo xtask refit TRACE`, or \
         `cargo xtask refit --keep` if they learn and save as before, and commit the result"
    );
    Ok(())
}

fn render(root: &Path) -> Result<String> {
    let sources = stamp::hash_folders(root, &SOURCES)?;
    let mut text = format!("# Written by `cargo xtask refit`; format 1.\n{sources}  sources\n");
    for path in files::with_extension(&root.join(FITTED), "bin")? {
        text += &stamp::line(&path)?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stamp::tests::put;

    fn is_fresh_after_changing(file: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        SOURCES.iter().for_each(|source| put(root, &format!("{source}/src/lib.rs"), "one"));
        put(root, "plugins/fitted/probe.bin", "one");
        write(root).unwrap();
        put(root, file, "two");
        check(root).is_ok()
    }

    #[test]
    fn changed_state_or_a_changed_learner_is_stale() {
        for file in [
            "plugins/learning/src/lib.rs",
            "plugins/predictors/probe/src/new.rs",
            "plugins/fitted/probe.bin",
            "plugins/fitted/new.bin",
            STAMP,
        ] {
            assert!(!is_fresh_after_changing(file), "{file}");
        }
    }

    #[test]
    fn other_plugins_do_not_count() {
        assert!(is_fresh_after_changing("plugins/policies/lru/src/lib.rs"));
    }
}
