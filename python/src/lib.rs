//! `titan_host._native`: the commands, a loaded model, and Python objects as plugins.
//!
//! All work runs on threads of its own as a [`job::Job`], which Python waits for without the GIL.
//! `_native.pyi` documents each function.

mod imports;
mod job;
mod model;
mod object;
mod roles;

use std::ffi::OsString;

use pyo3::prelude::*;
use titan_host::embed::{self, Purpose};

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<job::Job>()?;
    module.add_class::<model::Model>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(start, module)?)?;
    module.add_function(wrap_pyfunction!(set_worker, module)?)?;
    module.add_function(wrap_pyfunction!(job::run, module)?)?;
    module.add_function(wrap_pyfunction!(job::messages, module)?)?;
    module.add_function(wrap_pyfunction!(job::progress, module)?)?;
    module.add_function(wrap_pyfunction!(object::offer, module)?)?;
    module.add_function(wrap_pyfunction!(imports::pull, module)?)
}

#[pyfunction(pass_module)]
fn main(module: &Bound<'_, PyModule>, arguments: Vec<OsString>) -> PyResult<u8> {
    set_programs(module)?;
    let arguments = ["titan-host".into()].into_iter().chain(arguments).collect();
    Ok(module.py().detach(|| titan_host::main(arguments)))
}

#[pyfunction(pass_module)]
fn start(module: &Bound<'_, PyModule>) -> PyResult<()> {
    embed::start(&job::Mailbox);
    set_programs(module)
}

#[pyfunction]
fn set_worker(words: Vec<OsString>) {
    embed::set_program(Purpose::Worker, words);
}

/// A child is this module alone, in a Python that loads nothing else and so starts at once.
fn set_programs(module: &Bound<'_, PyModule>) -> PyResult<()> {
    const SCRIPT: &str = "import sys; sys.path.append(sys.argv[1].rpartition('/')[0]); \
                          import _native; sys.exit(_native.main(sys.argv[2:]))";
    let python: OsString = module.py().import("sys")?.getattr("executable")?.extract()?;
    let flags = ["-I", "-S", "-c", SCRIPT].map(OsString::from);
    let words: Vec<_> =
        [python].into_iter().chain(flags).chain([module.filename()?.extract()?]).collect();
    embed::set_program(Purpose::Job, words.clone());
    embed::set_program(Purpose::Worker, words);
    Ok(())
}
