//! The kernel's settings and counters.

use std::fs;
use std::path::Path;
use std::process::Command;

/// A kernel setting on macOS; none elsewhere.
pub fn sysctl(name: &str) -> Option<String> {
    ask_macos("/usr/sbin/sysctl", &["-n", name])
}

/// The counts of pages on macOS, as `vm_stat` prints them; none elsewhere.
pub(crate) fn vm_stat() -> Option<String> {
    ask_macos("/usr/bin/vm_stat", &[])
}

fn ask_macos(program: &str, arguments: &[&str]) -> Option<String> {
    if !cfg!(target_os = "macos") {
        return None;
    }
    let output = Command::new(program).args(arguments).output().ok()?;
    let value = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| value.trim().to_owned())
}

/// A file's text, without the space around it.
pub fn contents(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The value on a `name: value` or `name value` line of a kernel file.
pub fn field(path: &Path, name: &str) -> Option<String> {
    let separators = [':', ' ', '\t'];
    let text = contents(path)?;
    let mut rests = text.lines().filter_map(|line| line.strip_prefix(name));
    Some(rests.find(|rest| rest.starts_with(separators))?.trim_matches(separators).to_owned())
}

/// A `field` in bytes or kB, as bytes.
pub fn size_field(path: &Path, name: &str) -> Option<u64> {
    let value = field(path, name)?;
    match value.strip_suffix(" kB") {
        Some(kilobytes) => kilobytes.parse::<u64>().ok()?.checked_mul(1024),
        None => value.parse().ok(),
    }
}
