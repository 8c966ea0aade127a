//! `plugin new`: writes a working project from `host/templates/`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use include_dir::{Dir, DirEntry, include_dir};

use super::project::{Lang, Role, check_name};
use crate::terminal;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/wit");
static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/sdk");

#[derive(Args)]
pub struct Flags {
    /// The plugin's name, and that of its new folder
    name: String,
    /// What it decides
    #[arg(long, ignore_case = true)]
    role: Role,
    /// What it is written in
    #[arg(long, ignore_case = true)]
    lang: Lang,
}

pub fn execute(flags: &Flags) -> Result<()> {
    let Flags { name, role, lang } = flags;
    check_name(name)?;
    ensure!(fs::symlink_metadata(name).is_err(), "{name} already exists; choose another name");
    write(flags).with_context(|| format!("cannot create {name}"))?;
    terminal::note(&format!(
        "Made a {role} in {name}/{}. Next:\n  cd {name}\n  titan-host plugin build",
        lang.source()
    ));
    Ok(())
}

/// The folder appears whole or not at all.
fn write(flags: &Flags) -> Result<()> {
    let scratch = tempfile::tempdir_in(".")?;
    let root = scratch.path().join(&flags.name);
    for (path, contents) in files(flags)? {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        fs::write(path, contents)?;
    }
    Ok(fs::rename(root, &flags.name)?)
}

fn files(Flags { name, role, lang }: &Flags) -> Result<Vec<(PathBuf, String)>> {
    let source = Path::new(lang.source());
    let example = Path::new(&lang.to_string())
        .join(role.to_string())
        .with_extension(source.extension().unwrap_or_default());
    let example = TEMPLATES.get_file(example).context("there is no such template")?;

    let mut files = vec![(source.to_owned(), example.contents())];
    for folder in ["project", &format!("{lang}/project")] {
        gather(TEMPLATES.get_dir(folder).context("there is no such template")?, "", &mut files);
    }
    gather(&WIT, "wit", &mut files);
    if *lang == Lang::Rust {
        gather(&SDK, "vendor/titan-plugin/src", &mut files);
    }

    let filled = |contents| {
        String::from_utf8_lossy(contents)
            .replace("{{name}}", name)
            .replace("{{role}}", &role.to_string())
            .replace("{{lang}}", &lang.to_string())
            .replace("{{source}}", lang.source())
    };
    Ok(files.into_iter().map(|(path, contents)| (path, filled(contents))).collect())
}

/// Adds the files under `dir`, placed under `to`. A name loses its `.in`, which keeps git and cargo
/// from taking a template for their own.
fn gather<'a>(dir: &Dir<'a>, to: impl AsRef<Path>, files: &mut Vec<(PathBuf, &'a [u8])>) {
    for entry in dir.entries() {
        let name = entry.path().file_name().unwrap_or_default().to_string_lossy();
        let path = to.as_ref().join(name.trim_end_matches(".in"));
        match entry {
            DirEntry::Dir(inner) => gather(inner, path, files),
            DirEntry::File(file) => files.push((path, file.contents())),
        }
    }
}
