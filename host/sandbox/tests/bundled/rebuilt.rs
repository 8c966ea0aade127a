//! With `TITAN_REBUILT_PLUGINS` set to a folder from `cargo xtask plugins --out`, the tests run on
//! its components in place of the committed ones. That shows what the sources themselves do.

use std::path::Path;
use std::{env, fs};

use sha2::{Digest, Sha256};
use titan_sandbox::{Plugin, Sandbox};

const PLUGINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins");

/// The rebuilt component with `committed`'s name, parameters and fitted state, if there is one.
pub fn counterpart(sandbox: &Sandbox, committed: &Plugin) -> Option<Plugin> {
    let folder = env::var_os("TITAN_REBUILT_PLUGINS")?;
    let file = format!("{}.wasm", committed.manifest().name);
    let section = fitted_section(committed, &read(&Path::new(PLUGINS).join("dist").join(&file)));

    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join(format!("{}.wasm", committed.label()));
    fs::write(&path, [read(&Path::new(&folder).join(&file)), section].concat()).unwrap();
    let settings = committed.parameters().iter().map(|(name, value)| format!("{name}={value}"));
    let spec = format!("{}:{}", path.display(), settings.collect::<Vec<_>>().join(","));
    let rebuilt = sandbox.load(&spec.parse().unwrap()).unwrap();
    // Every parameter was set above, so a changed default would show only here.
    assert_eq!(rebuilt.manifest(), committed.manifest());
    Some(rebuilt)
}

/// What the host appended to `component` to make this plugin, which its hash reveals.
fn fitted_section(plugin: &Plugin, component: &[u8]) -> Vec<u8> {
    let files = fs::read_dir(Path::new(PLUGINS).join("fitted")).unwrap();
    let sections = files.map(|file| read(&file.unwrap().path()));
    let component = Sha256::new_with_prefix(component);
    let hash = |section: &Vec<u8>| component.clone().chain_update(section).finalize();
    let mut candidates = [Vec::new()].into_iter().chain(sections);
    let found = candidates.find(|section| format!("{:x}", hash(section)) == plugin.sha256());
    found.expect("a bundled plugin is a committed component and at most one fitted section")
}

fn read(path: &Path) -> Vec<u8> {
    fs::read(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}
