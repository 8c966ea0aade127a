//! What the standard library does not offer.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null_mut;

/// A new terminal: its keyboard, and the end that a program reads.
pub fn terminal() -> (File, File) {
    let (mut keyboard, mut input) = (0, 0);
    // SAFETY: the last three pointers may be null, and nothing else owns the new descriptors.
    unsafe {
        assert_eq!(libc::openpty(&mut keyboard, &mut input, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(keyboard), File::from_raw_fd(input))
    }
}

/// Makes the command's stdin its controlling terminal, so that Ctrl-C there is a signal to it.
pub fn control_by_stdin(command: &mut Command) {
    // SAFETY: both calls are safe between fork and exec, and touch no memory.
    unsafe {
        command.pre_exec(|| {
            match libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY as _, 0) < 0 {
                true => Err(std::io::Error::last_os_error()),
                false => Ok(()),
            }
        });
    }
}

/// Waits for `child`, and returns the most bytes that it had resident. It is sampled, since Linux
/// starts a child's `rusage` at what its parent held.
#[cfg(target_os = "linux")]
pub fn peak_memory(mut child: Child) -> u64 {
    let (path, mut peak) = (format!("/proc/{}/status", child.id()), None);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(&path).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.and_then(|it| it.trim_end_matches("kB").trim().parse::<u64>().ok()).or(peak);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    1024 * peak.expect("the child ended before it was sampled")
}

#[cfg(target_os = "macos")]
pub fn peak_memory(child: Child) -> u64 {
    // SAFETY: `rusage` is plain integers, for which zero is valid, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert!(libc::wait4(child.id() as libc::pid_t, null_mut(), 0, &mut usage) > 0);
        usage
    };
    usage.ru_maxrss as u64
}
