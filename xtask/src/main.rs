//! Repository chores.

mod files;
mod fitted_stamp;
mod plugins;
mod refit;
mod stamp;
mod toolchain;

use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask plugins [OPTION]
       cargo xtask refit TRACE|--keep

`refit` fits the bundled plugins that learn, on a trace or on docs/, and writes plugins/fitted.
With --keep it only records that the state there still suits their sources.

`plugins` rebuilds the bundled plugins into plugins/dist, or with an option:
  --out FOLDER  builds them into another folder, and leaves plugins/dist alone
  --check       fails if plugins/dist or plugins/fitted is stale; needs no wasm toolchain
  --lint        runs rustfmt and clippy over the plugins
  --test        runs the plugins' unit tests

Set TITAN_WASM_TOOLCHAIN to a folder with bin/cargo and bin/rustc to use another Rust toolchain.";

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the repository");
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or("")).collect();
    let outcome = match arguments[..] {
        ["plugins"] => plugins::build(root),
        ["plugins", "--check"] => stamp::check(root).and_then(|()| fitted_stamp::check(root)),
        ["plugins", "--out", out] if !out.starts_with('-') => {
            plugins::build_into(root, Path::new(out)).map(drop)
        }
        ["plugins", "--lint"] => plugins::lint(root),
        ["plugins", "--test"] => plugins::test(root),
        ["refit", "--keep"] => fitted_stamp::write(root),
        ["refit", trace] if !trace.starts_with('-') => refit::run(root, Path::new(trace)),
        [.., "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
