//! This process's own memory.

/// Hands freed heap back to the system, then measures what stays resident, in bytes.
pub fn settled_memory() -> u64 {
    titan_offload::release_freed_memory();
    usage().now
}

/// The most bytes that were ever resident.
pub fn peak_memory() -> u64 {
    usage().peak
}

struct Usage {
    now: u64,
    peak: u64,
}

/// The physical footprint, which unlike the resident size counts what Metal maps.
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn usage() -> Usage {
    // SAFETY: the struct is plain integers, for which zero is valid, and the call only fills it.
    let info = unsafe {
        let mut info: libc::rusage_info_v4 = std::mem::zeroed();
        libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V4, (&raw mut info).cast());
        info
    };
    Usage { now: info.ri_phys_footprint, peak: info.ri_lifetime_max_phys_footprint }
}

#[cfg(not(target_os = "macos"))]
#[allow(unsafe_code)]
fn usage() -> Usage {
    let status = |name| titan_system::kernel::size_field("/proc/self/status".as_ref(), name);
    let peak = status("VmHWM").unwrap_or_else(|| {
        // SAFETY: `rusage` is plain integers, for which zero is valid, and the call only fills it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        usage.ru_maxrss as u64 * 1024
    });
    Usage { now: status("VmRSS").unwrap_or(peak), peak }
}
