//! The interfaces that a component imports and exports, and their versions.

use anyhow::{Context, Result, bail, ensure};
use wasm_encoder::ComponentSectionId;
use wasmparser::{BinaryReader, ComponentExportSectionReader, ComponentImportSectionReader};

use crate::binary::Section;
use crate::text::printable;

const PACKAGE: &str = "titan:plugin/";
/// The major and minor version of `wit/`.
const VERSION: (u64, u64) = (1, 1);

/// What a component imports and exports, by full names that are safe to print.
#[derive(Clone, Debug, Default)]
pub struct Interfaces {
    pub imports: Vec<String>,
    exports: Vec<String>,
}

impl Interfaces {
    fn new(imports: &[&str], exports: &[&str]) -> Self {
        let safe = |names: &[&str]| names.iter().copied().map(printable).collect();
        Self { imports: safe(imports), exports: safe(exports) }
    }

    /// A native plugin can pull anything.
    pub(crate) fn of_native(extras: &[String]) -> Self {
        let imports = ["host", "routing", "cache", "chunking", "dataset"].map(export_name).into();
        let exports = extras.iter().map(String::as_str).chain(["plugin"]).map(export_name);
        Self { imports, exports: exports.collect() }
    }

    /// Whether it exports one of the contract's interfaces, such as `state`.
    pub fn exports(&self, interface: &str) -> bool {
        self.version_of(interface).is_some()
    }

    /// Whether it imports one of the contract's interfaces, such as `chunking`.
    pub fn pulls_from(&self, interface: &str) -> bool {
        let mut ours = self.imports.iter().filter_map(|name| split_name(name));
        ours.any(|(name, _)| name == interface)
    }

    /// The version of `wit/` that the component was built against.
    pub fn version(&self) -> &str {
        self.version_of("plugin").unwrap_or_default()
    }

    fn version_of(&self, interface: &str) -> Option<&str> {
        let mut ours = self.exports.iter().filter_map(|name| split_name(name));
        ours.find(|(name, _)| *name == interface).map(|(_, version)| version)
    }
}

/// Splits `titan:plugin/policy@1.0.0` into `policy` and `1.0.0`; none for other packages.
pub fn split_name(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix(PACKAGE)?;
    Some(name.split_once('@').unwrap_or((name, "")))
}

/// The name under which wasmtime finds any 1.x export of an interface.
pub fn export_name(interface: &str) -> String {
    format!("{PACKAGE}{interface}@{}.{}.0", VERSION.0, VERSION.1)
}

/// Checks that the component is a plugin, for a version of the interface that this host has.
pub fn check(bytes: &[u8], sections: &[Section]) -> Result<Interfaces> {
    let (imports, exports) = names(bytes, sections).context("damaged")?;
    for (_, version) in exports.iter().chain(&imports).copied().filter_map(split_name) {
        check_version(version)?;
    }
    let exported =
        |wanted| exports.iter().any(|name| split_name(name).is_some_and(|i| i.0 == wanted));
    ensure!(exported("plugin"), "not a TITAN plugin: it does not export `{PACKAGE}plugin`");
    ensure!(
        ["policy", "predictor", "rerouter", "chunker"].into_iter().any(exported),
        "has no role: it exports no `policy`, `predictor`, `rerouter` or `chunker`"
    );
    for addition in ["prompt-observer", "early-predictor"] {
        ensure!(
            exported("predictor") || !exported(addition),
            "exports `{addition}`, which is for predictors, but no `predictor`"
        );
    }
    Ok(Interfaces::new(&imports, &exports))
}

/// The names of the imports and of the exports.
fn names<'a>(bytes: &'a [u8], sections: &[Section]) -> Result<(Vec<&'a str>, Vec<&'a str>)> {
    let (mut imports, mut exports) = (Vec::new(), Vec::new());
    for Section { id, payload, .. } in sections {
        let reader = BinaryReader::new(&bytes[payload.clone()], payload.start);
        if *id == ComponentSectionId::Import as u8 {
            for import in ComponentImportSectionReader::new(reader)? {
                imports.push(import?.name.name);
            }
        } else if *id == ComponentSectionId::Export as u8 {
            for export in ComponentExportSectionReader::new(reader)? {
                exports.push(export?.name.name);
            }
        }
    }
    Ok((imports, exports))
}

fn check_version(version: &str) -> Result<()> {
    let release = version.split('+').next().unwrap_or_default();
    let numbers: Option<Vec<u64>> = release.split('.').map(|part| part.parse().ok()).collect();
    let (version, (major, minor)) = (printable(version), VERSION);
    match numbers.as_deref() {
        Some(&[a, b, _]) if a == major && b <= minor => Ok(()),
        Some(&[a, b, _]) if (a, b) > VERSION => bail!(
            "built for titan:plugin@{version}, but this host has {major}.{minor}; \
             it needs a newer titan-host"
        ),
        _ => bail!(
            "built for titan:plugin@{version}, which is not a released interface; \
             rebuild it against {major}.{minor}.0"
        ),
    }
}
