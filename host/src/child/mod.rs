//! Running this program again as a child process.

pub mod compiler;
pub mod job;
#[allow(unsafe_code)]
mod limits;
pub mod template;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, io, thread};

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Compiling a plugin or rendering a template.
    Job,
    /// Measuring a cell of `bench`, which may take native plugins.
    Worker,
}

/// For each purpose, the words that start the command, where that is not this process's own file.
static PROGRAMS: Mutex<[Vec<OsString>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

/// For a process whose own file is another program, such as Python.
pub fn set_program(purpose: Purpose, words: Vec<OsString>) {
    PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner)[purpose as usize] = words;
}

/// By default, on Linux, this very build, even if its file has been replaced since it started.
pub fn program(purpose: Purpose) -> io::Result<Command> {
    let programs = PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((program, words)) = programs[purpose as usize].split_first() {
        let mut command = Command::new(program);
        command.args(words);
        return Ok(command);
    }
    let running = PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if running.exists() { running } else { env::current_exe()? });
    command.arg0("titan-host");
    Ok(command)
}

/// For a child: its stdin closes when the parent dies, however it dies.
pub fn exit_when_stdin_closes() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
}

/// Asks Linux to kill this process before any other, should the machine run out of memory.
pub fn die_first_for_memory() {
    // Other systems have no such file.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
}
