//! Sets `TITAN_COMMIT` for records, when the build is from a git checkout.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `plugin new` embeds these folders, and cargo would not notice a file added to one.
    for folder in ["templates", "embedded/wit/", "embedded/sdk/"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    // Otherwise git could answer for some repository that the sources were unpacked in.
    if Path::new("../.git").exists()
        && let Some(commit) = git(&["rev-parse", "--short", "HEAD"])
        && let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"])
    {
        println!("cargo::rustc-env=TITAN_COMMIT={commit}");
        println!("cargo::rerun-if-changed={log}");
    }
}
