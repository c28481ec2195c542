//! A network namespace, held open for one round.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    sync::Arc,
    thread,
};

use nix::sched::{CloneFlags, setns};
use node53_facts::{Fact, Unreadable};

#[derive(Clone)]
pub struct Netns {
    name: String,
    /// `None` for the agent's own, which takes no privilege to look at.
    handle: Option<Arc<File>>,
}

impl Netns {
    pub fn own() -> Self {
        Self {
            name: "/proc/self/ns/net".to_owned(),
            handle: None,
        }
    }

    pub fn new(name: String, handle: File) -> Self {
        let own = fs::metadata("/proc/self/ns/net")
            .ok()
            .map(|meta| (meta.dev(), meta.ino()));
        let is_own =
            own.is_some() && own == handle.metadata().ok().map(|meta| (meta.dev(), meta.ino()));
        Self {
            name,
            handle: (!is_own).then(|| Arc::new(handle)),
        }
    }

    /// `None` for the agent's own.
    pub fn inode(&self) -> Option<u64> {
        Some(self.handle.as_ref()?.metadata().ok()?.ino())
    }

    /// The inode by which the kernel knows it, for the agent's own too.
    pub fn identity(&self) -> Option<u32> {
        self.inode()
            .or_else(|| Some(fs::metadata("/proc/self/ns/net").ok()?.ino()))?
            .try_into()
            .ok()
    }

    /// The host's UID for root of the user namespace that owns this one, whom Linux 4.8 and later
    /// give its sysctl files.
    pub fn root_uid(&self) -> Option<u32> {
        self.enter(|| {
            fs::metadata("/proc/sys/net/ipv4/ip_forward")
                .ok()
                .map(|meta| meta.uid())
        })
        .ok()?
    }

    /// Runs `work` on a thread that ends with it, so that no thread is left inside.
    /// Sockets that it opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Unreadable> {
        let Some(handle) = &self.handle else {
            return Ok(work());
        };
        let inside = || {
            setns(handle, CloneFlags::CLONE_NEWNET)
                .map(|()| work())
                .map_err(io::Error::from)
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, inside)?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
        .map_err(|error| {
            Unreadable::new(format_args!("the network namespace {}", self.name), error)
        })
    }

    /// A numeric sysctl, such as `net.ipv4.ip_forward`. Absent when this kernel has no such
    /// setting.
    pub fn sysctl<T: std::str::FromStr + Send>(&self, name: &str) -> Fact<T> {
        // In a sysctl's name, a slash stands for a dot in a link's name.
        let parts: Vec<String> = name.split('.').map(|part| part.replace('/', ".")).collect();
        let path = format!("/proc/sys/{}", parts.join("/"));
        let read = || match Fact::from_io(&path, fs::read_to_string(&path)) {
            Fact::Absent if fs::metadata("/proc/sys/net/ipv4").is_err() => {
                Fact::unreadable(&path, "/proc/sys/net is hidden from the agent")
            }
            other => other.and_then(|text| {
                text.trim().parse().map_or_else(
                    |_| Fact::unreadable(&path, "it holds no number"),
                    Fact::Read,
                )
            }),
        };
        self.enter(read).unwrap_or_else(Fact::Unreadable)
    }
}

/// `/proc/net` of the calling thread's namespace. `/proc/thread-self` needs Linux 3.17.
pub fn net_folder() -> String {
    format!("/proc/self/task/{}/net", nix::unistd::gettid())
}
