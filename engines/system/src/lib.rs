//! What the operating system says of the machine and its memory.

#[cfg(not(unix))]
compile_error!("TITAN runs on Linux and macOS. On Windows, build it inside WSL 2.");

mod cgroup;
pub mod kernel;
pub mod memory;
