//! Processes. A handle keeps its `/proc` folder open, so a reused PID cannot mix two processes.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use node53_facts::{IdRange, Unreadable, formats::cgroup::Cgroups, text::file_name};
use procfs::{ProcError, process::Process};
use rustix::fs::{Mode, OFlags, RawDir};

use super::Owner;

/// The inode of the initial user namespace, the same on every kernel.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;
const SAME_NAME_LIMIT: usize = 64;
const PROC_FILE_LIMIT: u64 = 128 << 10;
/// The kernel cuts a process's short name here.
const SHORT_NAME_BYTES: usize = 15;

/// `exec` changes a name without notice, but nearly always in a process's first moments.
const LONGEST_TRUST: Duration = Duration::from_secs(60);

/// Every process's short name, at one small read each.
#[derive(Default)]
pub struct ProcessTable(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    pid: i32,
    /// Of its folder in `/proc`. A reused PID gets another.
    inode: u64,
    name: Box<str>,
    first_seen: Instant,
    /// The name is read again after as long as it has been known.
    trusted_until: Instant,
}

impl ProcessTable {
    pub fn scan() -> Result<Self, Unreadable> {
        Self::default().rescan(Instant::now())
    }

    /// Lists the processes anew, and keeps the names that this table can still vouch for.
    pub fn rescan(&self, now: Instant) -> Result<Self, Unreadable> {
        let failed = |error| Unreadable::new("/proc", error);
        let mut table = Vec::new();
        let folder = File::open("/proc").map_err(failed)?;
        let (mut entries, mut path, mut name) = (Vec::with_capacity(32 << 10), Vec::new(), [0; 64]);
        let mut entries = RawDir::new(&folder, entries.spare_capacity_mut());
        while let Some(entry) = entries.next() {
            let entry = entry.map_err(|errno| failed(errno.into()))?;
            let Some(pid) = entry
                .file_name()
                .to_str()
                .ok()
                .and_then(|pid| pid.parse().ok())
            else {
                continue;
            };
            let known = self.entry(pid).filter(|known| known.inode == entry.ino());
            if let Some(known) = known.filter(|known| now < known.trusted_until) {
                table.push(known.clone());
                continue;
            }
            let first_seen = known.map_or(now, |known| known.first_seen);
            path.clear();
            path.extend_from_slice(entry.file_name().to_bytes());
            path.extend_from_slice(b"/comm");
            let file = rustix::fs::openat(
                &folder,
                path.as_slice(),
                OFlags::RDONLY | OFlags::CLOEXEC,
                Mode::empty(),
            );
            match file
                .and_then(|file| rustix::io::read(file, &mut name))
                .map_err(io::Error::from)
            {
                Ok(size) => table.push(Entry {
                    pid,
                    inode: entry.ino(),
                    name: String::from_utf8_lossy(&name[..size.saturating_sub(1)]).into(),
                    first_seen,
                    trusted_until: now + (now - first_seen).min(LONGEST_TRUST),
                }),
                Err(error) if has_exited(&error) => {}
                Err(error) => return Err(Unreadable::new(format_args!("/proc/{pid}/comm"), error)),
            }
        }
        if table.iter().all(|entry| entry.pid != 1) {
            return Err(Unreadable::new(
                "/proc",
                "other users' processes are hidden",
            ));
        }
        table.sort_unstable_by_key(|entry| entry.pid);
        Ok(Self(table))
    }

    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.0.iter().map(|entry| entry.pid)
    }

    fn entry(&self, pid: i32) -> Option<&Entry> {
        let index = self.0.binary_search_by_key(&pid, |entry| entry.pid);
        Some(&self.0[index.ok()?])
    }

    pub fn pids_in(&self, kind: &str, namespace: u64) -> impl Iterator<Item = i32> {
        let is_in = move |pid: &i32| {
            std::fs::metadata(format!("/proc/{pid}/ns/{kind}"))
                .is_ok_and(|own| own.ino() == namespace)
        };
        self.pids().filter(is_in)
    }

    pub fn short_name(&self, pid: i32) -> Option<&str> {
        self.entry(pid).map(|entry| &*entry.name)
    }

    pub fn name_counts(&self) -> HashMap<&str, usize> {
        let mut counts = HashMap::new();
        self.0
            .iter()
            .for_each(|entry| *counts.entry(&*entry.name).or_default() += 1);
        counts
    }

    pub fn pids_named(&self, names: &[&str]) -> impl Iterator<Item = i32> {
        let matches = |short: &str| {
            names.iter().any(|name| {
                short == *name || (short.len() == SHORT_NAME_BYTES && name.starts_with(short))
            })
        };
        self.0
            .iter()
            .filter(move |entry| matches(&entry.name))
            .map(|entry| entry.pid)
    }

    /// The live processes with one of these names that `wanted` accepts. Each holds a descriptor,
    /// and any user can start thousands, so only the first few of root's and of the other users'
    /// are kept.
    pub fn named(
        &self,
        names: &[&str],
        wanted: impl Fn(&Proc) -> bool,
    ) -> Result<Vec<Proc>, Unreadable> {
        let mut found: Vec<Proc> = Vec::new();
        for pid in self.pids_named(names) {
            let has_room = |process: &Proc| {
                found
                    .iter()
                    .filter(|kept| (kept.owner.uid == 0) == (process.owner.uid == 0))
                    .count()
                    < SAME_NAME_LIMIT
            };
            let process = Proc::open(pid)?.filter(|process| has_room(process) && wanted(process));
            found.extend(process);
        }
        Ok(found)
    }
}

pub fn has_exited(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(nix::libc::ESRCH)
}

fn into_io(error: ProcError) -> io::Error {
    match error {
        ProcError::PermissionDenied(_) => nix::errno::Errno::EACCES.into(),
        ProcError::NotFound(_) => nix::errno::Errno::ENOENT.into(),
        ProcError::Io(error, _) => error,
        other => io::Error::other(other.to_string()),
    }
}

pub struct Proc {
    process: Process,
    pub pid: i32,
    pub parent: i32,
    pub short_name: String,
    /// The letter that `ps` shows.
    pub state: char,
    /// With the real UID, which a set-UID program does not change.
    pub owner: Owner,
    pub start_ticks: u64,
    pub cgroups: Cgroups,
    pub uid_map: Vec<IdRange>,
    pub in_own_pid_namespace: bool,
}

impl Proc {
    /// `None` when the process has exited.
    pub fn open(pid: i32) -> Result<Option<Self>, Unreadable> {
        match Self::read(pid) {
            Err(error) if has_exited(&error) => Ok(None),
            // A dying process answers some reads with EINVAL.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            other => other.map_err(|error| Unreadable::new(format_args!("/proc/{pid}"), error)),
        }
    }

    fn read(pid: i32) -> io::Result<Option<Self>> {
        use procfs::FromRead;
        let process = Process::new(pid).map_err(into_io)?;
        // Read here and not by procfs, which refuses a name that is not UTF-8.
        let stat = procfs::process::Stat::from_read(read_text(&process, "stat")?.as_bytes())
            .map_err(into_io)?;
        if matches!(stat.state, 'Z' | 'X') {
            return Ok(None);
        }
        let status = procfs::process::Status::from_read(read_text(&process, "status")?.as_bytes())
            .map_err(into_io)?;
        let uid_map = match read_text(&process, "uid_map") {
            Ok(text) => parse_id_map(&text),
            // A kernel without user namespaces.
            Err(error) if error.kind() == io::ErrorKind::NotFound && process.is_alive() => {
                vec![IdRange::IDENTITY]
            }
            Err(error) => return Err(error),
        };
        Ok(Some(Self {
            pid,
            parent: stat.ppid,
            short_name: stat.comm,
            state: stat.state,
            owner: Owner {
                uid: status.ruid,
                gid: status.rgid,
                groups: status.groups,
            },
            start_ticks: stat.starttime,
            cgroups: Cgroups::parse(&read_text(&process, "cgroup")?),
            uid_map,
            in_own_pid_namespace: status.nspid.is_some_and(|pids| pids.len() > 1),
            process,
        }))
    }

    pub fn text(&self, file: &str) -> io::Result<String> {
        read_text(&self.process, file)
    }

    pub fn open_file(&self, file: &str) -> io::Result<File> {
        self.process.open_relative(file).map_err(into_io)
    }

    pub fn handle(&self, file: &str) -> io::Result<File> {
        self.process
            .open_relative_flags(file, OFlags::PATH | OFlags::CLOEXEC)
            .map_err(into_io)
    }

    fn metadata(&self, file: &str) -> Option<Metadata> {
        self.handle(file).and_then(|handle| handle.metadata()).ok()
    }

    pub fn arguments(&self) -> io::Result<Vec<String>> {
        Ok(self
            .text("cmdline")?
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }

    /// The command line of a program that has overwritten it with one string.
    pub fn words(&self) -> Vec<String> {
        let line = self.text("cmdline").unwrap_or_default();
        line.split(['\0', ' '])
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn program(&self) -> Option<String> {
        Some(
            self.process
                .exe()
                .ok()?
                .to_string_lossy()
                .trim_end_matches(" (deleted)")
                .to_owned(),
        )
    }

    pub fn working_folder(&self) -> String {
        self.process.cwd().map_or_else(
            |_| "/".to_owned(),
            |path| path.to_string_lossy().into_owned(),
        )
    }

    /// The short name, completed from the program's path where the kernel cut it.
    pub fn full_name(&self) -> String {
        if self.short_name.len() < SHORT_NAME_BYTES {
            return self.short_name.clone();
        }
        let (program, arguments) = (self.program(), self.arguments().unwrap_or_default());
        // A script's name is its interpreter's first argument.
        let mut names = program
            .iter()
            .chain(arguments.iter().take(2))
            .map(|path| file_name(path));
        let name = names
            .find(|name| name.starts_with(&self.short_name))
            .unwrap_or(&self.short_name);
        node53_facts::text::clip(
            name.split(' ')
                .next()
                .filter(|word| word.len() >= SHORT_NAME_BYTES)
                .unwrap_or(name),
            64,
        )
    }

    pub fn namespace(&self, kind: &str) -> Option<u64> {
        self.metadata(&format!("ns/{kind}")).map(|meta| meta.ino())
    }

    /// Tells network namespaces apart without privilege: each has its own `/proc/net` inodes.
    pub fn shares_network_with(&self, other: &Self) -> bool {
        match (self.namespace("net"), other.namespace("net")) {
            (Some(own), Some(others)) => own == others,
            _ => {
                let inode = |process: &Self| process.metadata("net/dev").map(|meta| meta.ino());
                inode(self).is_some() && inode(self) == inode(other)
            }
        }
    }

    pub fn in_user_namespace(&self) -> Option<bool> {
        match self.namespace("user") {
            Some(inode) => Some(inode != INITIAL_USER_NAMESPACE),
            None if self.uid_map != [IdRange::IDENTITY] => Some(true),
            None => None,
        }
    }

    /// A user can start `su` or `sudo` under any name and with any arguments, and it runs as root.
    pub fn is_set_uid_program(&self) -> bool {
        self.metadata("exe")
            .is_some_and(|meta| meta.mode() & 0o4000 != 0)
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        let uptime = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?;
        let uptime = SignedDuration::try_from(std::time::Duration::from(uptime)).ok()?;
        let start = SignedDuration::from_secs_f64(
            self.start_ticks as f64 / procfs::ticks_per_second() as f64,
        );
        Timestamp::now().checked_sub(uptime - start).ok()
    }
}

fn read_text(process: &Process, file: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    process
        .open_relative(file)
        .map_err(into_io)?
        .take(PROC_FILE_LIMIT)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse_id_map(text: &str) -> Vec<IdRange> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
        Some(IdRange {
            inside: numbers.next()??,
            outside: numbers.next()??,
            count: numbers.next()??,
        })
    };
    text.lines().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_name_is_trusted_for_as_long_as_it_has_been_known_and_a_minute_at_most() {
        let mut child = Command::new("sh")
            .args(["-c", "echo; read line; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let start = Instant::now();
        let after = |table: &ProcessTable, seconds| {
            table.rescan(start + Duration::from_secs(seconds)).unwrap()
        };
        output.read_exact(&mut [0]).unwrap();
        let new = after(&ProcessTable::default(), 0);
        let (young, old) = (after(&new, 10), after(&new, 600));
        input.write_all(b"\n\n").unwrap();
        output.read_exact(&mut [0]).unwrap();
        for (table, seconds, name) in [
            (&new, 0, "cat"),
            (&young, 19, "sh"),
            (&young, 20, "cat"),
            (&old, 659, "sh"),
            (&old, 660, "cat"),
        ] {
            assert_eq!(
                after(table, seconds).short_name(child.id() as i32),
                Some(name),
                "{seconds}"
            );
        }
        drop(input);
        child.wait().unwrap();
    }
}
