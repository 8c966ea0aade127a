//! A program that embeds the library does not build a command line or a server with it.

use std::collections::BTreeSet;

/// The lock file lists the dependencies of every feature and of tests, so this errs on the safe side.
#[test]
fn the_library_needs_no_command_line_and_no_http_server() {
    let lock: toml::Table = include_str!("../../../../Cargo.lock").parse().unwrap();
    let packages = lock["package"].as_array().unwrap();
    let (mut found, mut left) = (BTreeSet::new(), vec!["titan"]);
    while let Some(name) = left.pop() {
        if found.insert(name) {
            let versions = packages.iter().filter(|it| it["name"].as_str() == Some(name));
            let needs = versions.filter_map(|it| it.get("dependencies")?.as_array()).flatten();
            left.extend(needs.filter_map(|need| need.as_str()?.split(' ').next()));
        }
    }
    assert!(found.contains("wasmtime"), "{found:?}");
    for name in ["clap", "axum", "hyper", "tokio", "indicatif", "ctrlc", "titan-server"] {
        assert!(!found.contains(name), "{name}");
    }
}
