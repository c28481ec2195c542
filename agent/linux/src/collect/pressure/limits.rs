//! A process's use of CPU and memory against its limits, on cgroup v1 and v2.

use node53_facts::{CpuUsage, Fact, MemoryUsage, formats::cgroup::Cgroups, text::parent};

use crate::view::Root;

/// cgroup v1 writes "no limit" as a number near 2⁶³.
const NO_LIMIT: u64 = 1 << 60;

/// The process's own cgroup and the one above, which is the container's under CRI-O and else the
/// pod's.
fn folders(cgroups: &Cgroups, controller: &str) -> (Vec<String>, bool) {
    let (mount, path, is_unified) = match cgroups.path(controller) {
        Some(path) => (format!("/sys/fs/cgroup/{controller}"), Some(path), false),
        None => ("/sys/fs/cgroup".to_owned(), cgroups.path(""), true),
    };
    (
        path.into_iter()
            .flat_map(|path| [path, parent(path)])
            .map(|path| format!("{mount}{path}"))
            .collect(),
        is_unified,
    )
}

fn first_limited<T>(folders: &[String], read: impl Fn(&str) -> Fact<T>) -> Fact<T> {
    folders
        .iter()
        .map(|folder| read(folder))
        .find(|usage| !usage.is_absent())
        .unwrap_or(Fact::Absent)
}

fn present<T>(value: Option<T>) -> Fact<T> {
    value.map_or(Fact::Absent, Fact::Read)
}

fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(' ')?
            .trim()
            .parse()
            .ok()
    })
}

pub fn cpu(host: &Root, cgroups: &Cgroups) -> Fact<CpuUsage> {
    let (folders, is_unified) = folders(cgroups, "cpu");
    first_limited(&folders, |folder| {
        let file = |name: &str| host.text(&format!("{folder}/{name}"));
        file(if is_unified {
            "cpu.max"
        } else {
            "cpu.cfs_quota_us"
        })
        .and_then(|limit| {
            let mut words = limit.split_whitespace();
            let Some(quota_microseconds) = words.next().and_then(|quota| quota.parse().ok()) else {
                return Fact::Absent;
            };
            let period = words
                .next()
                .map(str::to_owned)
                .or_else(|| file("cpu.cfs_period_us").ok());
            let usage = |stat: String| {
                Some(CpuUsage {
                    quota_microseconds,
                    period_microseconds: period?.trim().parse().ok()?,
                    periods: field(&stat, "nr_periods")?,
                    throttled_periods: field(&stat, "nr_throttled")?,
                })
            };
            file("cpu.stat").and_then(|stat| present(usage(stat)))
        })
    })
}

pub fn memory(host: &Root, cgroups: &Cgroups) -> Fact<MemoryUsage> {
    let (folders, is_unified) = folders(cgroups, "memory");
    let (limit_file, own_pages) = if is_unified {
        ("memory.max", "anon")
    } else {
        ("memory.limit_in_bytes", "total_rss")
    };
    first_limited(&folders, |folder| {
        let file = |name: &str| host.text(&format!("{folder}/{name}"));
        file(limit_file)
            .and_then(|limit| present(limit.trim().parse().ok().filter(|&limit| limit < NO_LIMIT)))
            .and_then(|limit| {
                file("memory.stat")
                    .and_then(|stat| present(field(&stat, own_pages)))
                    .map(|used| MemoryUsage { used, limit })
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cgroups: &str, files: &[(&str, &str)]) -> (Fact<CpuUsage>, Fact<MemoryUsage>) {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = folder.path().join("sys/fs/cgroup").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let (host, cgroups) = (
            Root::new(std::fs::File::open(folder.path()).unwrap()),
            Cgroups::parse(cgroups),
        );
        (cpu(&host, &cgroups), memory(&host, &cgroups))
    }

    #[test]
    fn both_versions_give_the_same_figures_and_a_limit_may_stand_one_level_up() {
        let stat = "usage_usec 5\nnr_periods 186\nnr_throttled 184\n";
        let cpu = CpuUsage {
            quota_microseconds: 1000,
            period_microseconds: 100_000,
            periods: 186,
            throttled_periods: 184,
        };
        let wanted = (
            Fact::Read(cpu),
            Fact::Read(MemoryUsage {
                used: 70,
                limit: 100,
            }),
        );
        let unified = [
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/cpu.max", "1000 100000\n"),
            ("a/cpu.stat", stat),
            ("a/memory.max", "100\n"),
            ("a/memory.stat", "anon_thp 1\nanon 70\nfile 29\n"),
        ];
        assert_eq!(read("0::/a/b\n", &unified), wanted);
        let split = [
            ("cpu/a/cpu.cfs_quota_us", "1000\n"),
            ("cpu/a/cpu.cfs_period_us", "100000\n"),
            ("cpu/a/cpu.stat", stat),
            ("memory/a/memory.limit_in_bytes", "100\n"),
            (
                "memory/a/memory.stat",
                "total_cache 29\ntotal_rss_huge 1\ntotal_rss 70\n",
            ),
        ];
        assert_eq!(
            read("2:cpu,cpuacct:/a\n1:memory:/a\n0::/\n", &split),
            wanted
        );
        let unlimited = [
            ("cpu/a/cpu.cfs_quota_us", "-1\n"),
            ("memory/a/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(
            read("2:cpu:/a\n1:memory:/a\n", &unlimited),
            (Fact::Absent, Fact::Absent)
        );
    }
}
