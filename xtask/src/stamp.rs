//! Records which sources the committed components came from. Their bytes differ between toolchains,
//! so CI compares a rebuilt component with the committed one by its decisions instead.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::files;

pub const DIST: &str = "plugins/dist";
const STAMP: &str = "plugins/dist/hashes.txt";

pub fn write(root: &Path, sources: &str) -> Result<()> {
    files::write(&root.join(STAMP), render(root, sources)?.as_bytes())
}

pub fn check(root: &Path) -> Result<()> {
    ensure!(
        holds(&root.join(STAMP), &render(root, &hash_sources(root)?)?),
        "{DIST} does not match plugins/ and wit/; run `cargo xtask plugins` and commit the result"
    );
    Ok(())
}

/// Whether the stamp at `path` has this text, whatever its line endings.
pub fn holds(path: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&files::read(path).unwrap_or_default()).lines().eq(text.lines())
}

pub fn components(root: &Path) -> Result<Vec<PathBuf>> {
    files::with_extension(&root.join(DIST), "wasm")
}

/// One hash over the names and contents of the code, the WIT, the settings and the lock file.
pub fn hash_sources(root: &Path) -> Result<String> {
    hash_folders(root, &["plugins", "wit"])
}

pub fn hash_folders(root: &Path, folders: &[&str]) -> Result<String> {
    let mut hash = Sha256::new();
    for folder in folders {
        hash_folder(&root.join(folder), folder, &mut hash)?;
    }
    Ok(format!("{:x}", hash.finalize()))
}

fn hash_folder(folder: &Path, label: &str, hash: &mut Sha256) -> Result<()> {
    for path in files::list(folder)? {
        let label = format!("{label}/{}", files::name(&path));
        let extension = path.extension().and_then(|extension| extension.to_str());
        if path.is_dir() && !path.ends_with("target") {
            hash_folder(&path, &label, hash)?;
        } else if matches!(extension, Some("rs" | "toml" | "lock" | "wit")) {
            // Git may check text out with CRLF.
            let mut text = files::read(&path)?;
            text.retain(|&byte| byte != b'\r');
            hash.update(format!("{label} {}\n", text.len()));
            hash.update(text);
        }
    }
    Ok(())
}

fn render(root: &Path, sources: &str) -> Result<String> {
    let mut text = format!("# Written by `cargo xtask plugins`; format 1.\n{sources}  sources\n");
    for path in components(root)? {
        text += &line(&path)?;
    }
    Ok(text)
}

/// A file's hash and name, as `sha256sum` prints them.
pub fn line(path: &Path) -> Result<String> {
    Ok(format!("{:x}  {}\n", Sha256::digest(files::read(path)?), files::name(path)))
}

#[cfg(test)]
pub mod tests {
    use std::fs;

    use super::*;

    pub fn put(root: &Path, file: &str, contents: &str) {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn is_fresh_after(file: &str, contents: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        for file in ["wit/a.wit", "plugins/Cargo.lock", "plugins/a/lib.rs", "plugins/dist/a.wasm"] {
            put(folder.path(), file, "one\n");
        }
        write(folder.path(), &hash_sources(folder.path()).unwrap()).unwrap();
        put(folder.path(), file, contents);
        check(folder.path()).is_ok()
    }

    #[test]
    fn a_changed_source_or_component_is_stale() {
        for file in [
            "wit/a.wit",
            "plugins/Cargo.lock",
            "plugins/.cargo/config.toml",
            "plugins/a/lib.rs",
            "plugins/a/new.rs",
            "plugins/dist/a.wasm",
            "plugins/dist/new.wasm",
            STAMP,
        ] {
            assert!(!is_fresh_after(file, "two\n"), "{file}");
        }
    }

    #[test]
    fn line_endings_and_stray_files_do_not_count() {
        assert!(is_fresh_after("plugins/a/lib.rs", "one\r\n"));
        assert!(is_fresh_after("plugins/.DS_Store", "two\n"));
        assert!(is_fresh_after("plugins/target/generated.rs", "two\n"));
    }
}
