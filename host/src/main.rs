//! The `titan-host` command.

fn main() -> std::process::ExitCode {
    titan_host::main(std::env::args_os().collect()).into()
}
