//! With the `cuda` feature, compiles `kernels/` to PTX.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=NVCC");
    let nvcc = env::var_os("NVCC").unwrap_or("nvcc".into());
    let ptx = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("kernels.ptx");
    let mut command = Command::new(&nvcc);
    command.args(["--ptx", "--gpu-architecture=compute_80", "kernels/all.cu", "-o"]).arg(ptx);
    match command.status() {
        Ok(status) if status.success() => {}
        Ok(_) => println!("cargo::error=nvcc could not compile the kernels"),
        Err(error) => println!("cargo::error=cannot run {nvcc:?}: {error}; see docs/cuda.md"),
    }
}
