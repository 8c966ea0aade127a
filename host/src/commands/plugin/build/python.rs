//! Python, through componentize-py. WASI is not stubbed, since prints and tracebacks need it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::files::{fresh_folder, write};
use super::{tool, world};
use crate::commands::plugin::project::Project;

const TOOL: &str = "componentize-py";
const PACKAGE: &str = "componentize-py==0.25.1";
const GLUE: &str = include_str!("../../../../templates/glue/titan_entry.py");
/// For a plugin that is a class of the Python package's.
const CLASSES: &str = include_str!("../../../../embedded/plugins.py");
const CLASS_GLUE: &str = include_str!("../../../../templates/glue/titan_exports.py");

pub fn build(project: &Project, out: &Path) -> Result<()> {
    // The package has no `__main__`.
    let script: &[_] = &["-c", "import componentize_py; componentize_py.script()"];
    let (program, prefix) = tool::find(project, TOOL)
        .map(|program| (program, &[][..]))
        .or_else(|| Some((tool::python_with(project, "componentize_py")?, script)))
        .ok_or_else(|| tool::missing_from_pip(project, TOOL, PACKAGE))?;
    let wit = world::write(project)?;
    let venv = project.dir.join(".venv");
    let subcommand = |name| -> Command {
        let mut command = tool::command(project, &program);
        command.args(prefix).args(["--quiet", "--world", world::NAME, "--wit-path"]).arg(&wit);
        // That is where it looks for the packages that the plugin imports.
        command.envs(venv.is_dir().then_some(("VIRTUAL_ENV", &venv))).arg(name);
        command
    };

    // These are only for editors and type checkers.
    tool::run(TOOL, subcommand("bindings").arg(fresh_folder(project, "bindings")?))?;

    let glue = fresh_folder(project, "glue")?;
    write(&glue.join("titan_entry.py"), GLUE)?;
    write(&glue.join("titan_host.py"), CLASSES)?;
    write(&glue.join("titan_exports.py"), CLASS_GLUE)?;
    let mut componentize = subcommand("componentize");
    componentize.args(["titan_entry", "--python-path", ".", "--python-path"]).arg(glue);
    tool::build(project, TOOL, componentize.arg("--output").arg(out)).map(drop)
}
