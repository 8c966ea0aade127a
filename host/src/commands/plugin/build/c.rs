//! C, through zig or clang. The host generates the bindings, so a compiler is all that it takes.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use wit_bindgen_core::Files;
use wit_bindgen_core::wit_parser::{Resolve, WorldKey};

use super::files::{fresh_folder, names_in, wrap, write};
use super::{tool, world};
use crate::commands::plugin::project::Project;

const PACKAGE: &str = "ziglang==0.17.1";
const GLUE: &str = include_str!("../../../../templates/glue/stdout.c");
/// zig would turn `assert` off when optimising.
const FLAGS: [&str; 6] = ["-mexec-model=reactor", "-O2", "-msimd128", "-Wall", "-UNDEBUG", "-s"];

pub fn build(project: &Project, out: &Path) -> Result<()> {
    let (name, mut compiler) = zig(project)
        .map(|zig| ("zig", zig))
        .or_else(|| clang(project).map(|clang| ("clang", clang)))
        .ok_or_else(|| tool::missing_from_pip(project, "a C compiler for WebAssembly", PACKAGE))?;
    let sources = names_in(&project.dir, "c")?;
    ensure!(!sources.is_empty(), "there is no .c file in {}", project.dir.display());

    let bindings = fresh_folder(project, "bindings")?;
    for (file, contents) in generate(&world::write(project)?)?.iter() {
        write(&bindings.join(file), contents)?;
    }
    write(&bindings.join("stdout.c"), GLUE)?;
    let generated = [names_in(&bindings, "c")?, names_in(&bindings, "o")?].concat();

    let module = bindings.join("module.wasm");
    compiler.args(FLAGS).arg("-I").arg(&bindings).arg("-o").arg(&module);
    compiler.args(sources).args(generated.iter().map(|file| bindings.join(file)));
    tool::build(project, name, &mut compiler)?;
    wrap(&module, out)
}

fn zig(project: &Project) -> Option<Command> {
    let mut zig = match tool::find(project, "python-zig").or_else(|| tool::find(project, "zig")) {
        Some(zig) => tool::command(project, &zig),
        None => {
            let mut python = tool::command(project, &tool::python_with(project, "ziglang")?);
            python.args(["-m", "ziglang"]);
            python
        }
    };
    zig.args(["cc", "--target=wasm32-wasi"]);
    Some(zig)
}

/// The WASI SDK's clang, or another that has a C library for WASI.
fn clang(project: &Project) -> Option<Command> {
    let sdk = env::var_os("WASI_SDK_PATH").and_then(|sdk| path::absolute(sdk).ok());
    let program = sdk.map(|sdk| sdk.join("bin/clang")).or_else(|| tool::find(project, "clang"))?;
    let clang = |target: &str| {
        let mut clang = tool::command(project, &program);
        clang.arg(target);
        clang
    };
    let has_library = |target: &&str| {
        let library = tool::answer(clang(target).arg("-print-file-name=crt1-reactor.o"));
        library.map(PathBuf::from).is_some_and(|library| library.is_absolute())
    };
    ["--target=wasm32-wasip1", "--target=wasm32-wasi"].into_iter().find(has_library).map(clang)
}

/// `titan.h` and what implements it, with short names: `host_log`, `exports_policy_step`.
fn generate(wit: &Path) -> Result<Files> {
    let mut resolve = Resolve::default();
    let (package, _) = resolve.push_dir(wit).map_err(|error| anyhow!("bad wit/: {error:#}"))?;
    let world = resolve.select_world(&[package], Some(world::NAME))?;
    let keys = resolve.worlds[world].imports.keys().chain(resolve.worlds[world].exports.keys());
    let shorten = |key: &WorldKey| match key {
        WorldKey::Interface(id) => {
            let name = resolve.interfaces[*id].name.as_ref()?.replace('-', "_");
            Some((resolve.name_world_key(key), name))
        }
        WorldKey::Name(_) => None,
    };
    let options = wit_bindgen_c::Opts {
        rename: keys.filter_map(shorten).collect(),
        rename_world: Some("titan".to_owned()),
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(&mut resolve, world, &mut files)?;
    Ok(files)
}
