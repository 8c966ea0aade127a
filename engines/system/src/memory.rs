//! How much memory the process may take.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::cgroup;
use crate::kernel::{field, size_field, sysctl, vm_stat};

const MIB: u64 = 1 << 20;
/// What [`check_room`] leaves for stacks, buffers and the error itself.
const MARGIN: u64 = 16 * MIB;

/// The machine's memory in bytes.
pub fn total() -> Option<u64> {
    let linux = size_field(Path::new("/proc/meminfo"), "MemTotal");
    linux.or_else(|| sysctl("hw.memsize")?.parse().ok())
}

/// Bytes that the whole process may hold, those that it holds now included.
pub fn available() -> Option<u64> {
    let macos = || reclaimable(&vm_stat()?).map(our_share);
    available_under(Path::new("/")).or_else(macos)
}

/// The bytes that macOS can give without compressing or swapping other programs' active pages.
fn reclaimable(vm_stat: &str) -> Option<u64> {
    let number_after = |words: &str| {
        let rest = vm_stat.split_once(words)?.1.trim_start();
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let kinds = ["Pages free:", "Pages inactive:", "Pages speculative:", "Pages purgeable:"];
    let pages: Option<u64> = kinds.into_iter().map(number_after).sum();
    pages?.checked_mul(number_after("page size of")?)
}

fn available_under(root: &Path) -> Option<u64> {
    let machine = size_field(&root.join("proc/meminfo"), "MemAvailable").map(our_share);
    let free = machine.into_iter().chain(cgroup::headroom(root)).min()?;
    Some(free + held(root))
}

/// The bytes past which the process's cgroup would have it killed, those that it holds included.
pub fn hard_limit() -> Option<u64> {
    let root = Path::new("/");
    Some(cgroup::headroom(root)? + held(root))
}

/// Refuses to take `bytes` more where Linux would kill the process for it, or fail an allocation.
/// Other systems swap instead.
pub fn check_room(bytes: u64) -> Result<()> {
    // Looking costs more than so little is worth.
    let Some(room) = (bytes >= MIB).then(|| room_under(Path::new("/"))).flatten() else {
        return Ok(());
    };
    let needed = bytes.saturating_add(MARGIN);
    ensure!(
        needed <= room,
        "there is too little memory for it: at least {} MiB more is needed, and {} MiB is left",
        needed.div_ceil(MIB),
        room / MIB
    );
    Ok(())
}

fn room_under(root: &Path) -> Option<u64> {
    // What `ulimit -d` or `ulimit -v` leaves.
    let left = |(limit, used)| {
        let limits = field(&root.join("proc/self/limits"), limit)?;
        let soft: u64 = limits.split_whitespace().next()?.parse().ok()?;
        Some(soft.saturating_sub(size_field(&root.join("proc/self/status"), used)?))
    };
    let ulimits = [("Max data size", "VmData"), ("Max address space", "VmSize")].map(left);
    let machine = size_field(&root.join("proc/meminfo"), "MemAvailable");
    [machine, cgroup::headroom(root)].into_iter().chain(ulimits).flatten().min()
}

fn held(root: &Path) -> u64 {
    size_field(&root.join("proc/self/status"), "RssAnon").unwrap_or(0)
}

/// Other programs need room to grow, and the machine's own page cache some to live in.
fn our_share(free: u64) -> u64 {
    free - free / 10
}

#[cfg(test)]
mod tests {
    use std::fs;

    const MACHINE: (&str, &str) = ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    1000 kB\n");

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        super::available_under(root.path())
    }

    #[test]
    fn without_a_limit_it_is_most_of_the_free_memory_and_our_own() {
        assert_eq!(available(&[]), None);
        let status = ("proc/self/status", "VmRSS:\t 9 kB\nRssAnon:\t 2 kB\n");
        assert_eq!(available(&[MACHINE, status]), Some(902 * 1024));
    }

    #[test]
    fn a_mac_does_not_count_the_active_pages_of_other_programs() {
        let vm_stat = "Mach Virtual Memory Statistics: (page size of 16384 bytes)\n\
                       Pages free:      1000.\nPages active:   90000.\nPages inactive:   200.\n\
                       Pages speculative: 30.\nPages wired down: 5000.\nPages purgeable:    4.\n";
        assert_eq!(super::reclaimable(vm_stat), Some(1234 * 16384));
        assert_eq!(super::reclaimable("Pages free: 1."), None);
    }

    #[test]
    fn the_tightest_ancestor_counts_and_its_page_cache_does_not() {
        let mut files = vec![
            MACHINE,
            ("proc/self/cgroup", "0::/job/step\n"),
            (
                "proc/self/mountinfo",
                "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
            ),
            ("cg/job/step/memory.max", "max\n"),
            ("cg/job/step/memory.current", "100\n"),
            ("cg/job/memory.max", "5000\n"),
            ("cg/job/memory.current", "4900\n"),
            ("cg/job/memory.stat", "file 4500\nshmem 500\ninactive_file 3000\nactive_file 1000\n"),
        ];
        assert_eq!(available(&files), Some(4100));
        files.push(("cg/job/step/memory.high", "2000\n"));
        assert_eq!(available(&files), Some(1900));
    }

    #[test]
    fn version_1_is_found_in_a_container_that_sees_a_subtree() {
        let mounts = "7 1 0:2 /box /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      8 1 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n";
        let mut files = vec![
            MACHINE,
            ("proc/self/cgroup", "5:cpu:/box\n4:memory:/box/job\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("cg/memory/job/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/job/memory.usage_in_bytes", "700\n"),
        ];
        assert_eq!(available(&files), Some(900 * 1024));
        let stat = "active_file 1\nhierarchical_memory_limit 3000\ntotal_active_file 200\n";
        files.push(("cg/memory/job/memory.stat", stat));
        assert_eq!(available(&files), Some(2500));
    }
}
