//! The handle on the node. Every read goes through here, and so the trust rules live here.

mod deadline;
mod locate;
mod netns;
mod owner;
mod process;
pub mod programs;
mod resolve;
mod root;

use std::sync::{Arc, OnceLock};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use node53_facts::{Mounts, Placement, Unreadable};

pub use self::{
    deadline::{ANSWER_DEADLINE, READ_DEADLINE, Workers, block_on},
    locate::{Choice, Followed, LocateError, locate},
    netns::{Netns, net_folder},
    owner::Owner,
    process::{Proc, ProcessTable, has_exited},
    root::Root,
};

/// kubelet's mount and network namespaces, or the host's when no kubelet runs.
pub struct View {
    pub root: Root,
    /// Set once the runtime is found to see other files than kubelet.
    runtime_root: OnceLock<Root>,
    /// Set once the runtime has missed its deadline, so that a round waits for it only once.
    pub runtime_silence: OnceLock<Unreadable>,
    pub netns: Netns,
    /// The host's files, with the agent's own rights: only for paths that no other user chose.
    pub host: Root,
    pub processes: Arc<ProcessTable>,
    pub init: Proc,
    pub agent: Proc,
    pub kubelet: Option<Proc>,
    /// The user who runs the node; 0 on a rootful one.
    pub owner_uid: u32,
    pub placement: Placement,
}

impl View {
    /// For every path that the runtime names or reads.
    pub fn runtime_root(&self) -> &Root {
        self.runtime_root.get().unwrap_or(&self.root)
    }

    /// Where the node's boot reads its settings. A kubelet on the host's network may see an image's
    /// `/etc`.
    pub fn boot_root(&self) -> &Root {
        if self.placement.own_network || self.owner_uid != 0 {
            &self.root
        } else {
            &self.host
        }
    }

    /// Looks for the runtime behind its socket, and says whose mounts it has if they are not
    /// kubelet's.
    pub fn find_runtime_root(
        &self,
        socket: &str,
        is_runtime: impl Fn(&Proc) -> bool,
    ) -> Option<Mounts> {
        let mounts = |process: &Proc| process.namespace("mnt");
        let kubelets = mounts(self.kubelet.as_ref()?)?;
        let peer = self
            .root
            .connect(socket)
            .ok()
            .and_then(|stream| getsockopt(&stream, PeerCredentials).ok());
        let runtime = peer
            .and_then(|peer| Proc::open(peer.pid()).ok()?)
            .filter(|process| is_runtime(process) && process.owner.uid == self.owner_uid);
        // A runtime that is down would have run on the host, as it does beside a kubelet in a
        // container.
        let runtime = runtime
            .as_ref()
            .or((!self.placement.own_network && self.owner_uid == 0).then_some(&self.init))?;
        let own = mounts(runtime).filter(|&own| own != kubelets)?;
        self.runtime_root
            .set(self.root.elsewhere(runtime.handle("root").ok()?))
            .ok()?;
        Some(if Some(own) == mounts(&self.init) {
            Mounts::Host
        } else {
            Mounts::Of(runtime.pid)
        })
    }

    /// The UID of the pod that holds the process. A pod that holds the whole host does not count.
    pub fn pod_of(&self, process: &Proc) -> Option<String> {
        pod_of(&self.init, process)
    }

    pub fn shares_network(&self, process: &Proc) -> bool {
        process.shares_network_with(self.kubelet.as_ref().unwrap_or(&self.agent))
    }

    /// The processes with these names in the node's network that root, the node's owner or a pod
    /// runs.
    pub fn daemons(&self, names: &[&str]) -> Result<Vec<Proc>, Unreadable> {
        let mut found = self.processes.named(names, |process| {
            let is_privileged =
                [0, self.owner_uid].contains(&process.owner.uid) && !process.is_set_uid_program();
            // A user can make a cgroup with a pod's name, but only in their own slice.
            let is_in_pod = self.pod_of(process).is_some()
                && process
                    .cgroups
                    .systemd_path()
                    .is_none_or(|path| !path.starts_with("/user.slice/"));
            (is_privileged || is_in_pod) && self.shares_network(process)
        })?;
        found.sort_by_key(|process| process.start_ticks);
        Ok(found)
    }
}

fn pod_of(init: &Proc, process: &Proc) -> Option<String> {
    process
        .cgroups
        .pod_uid()
        .filter(|uid| Some(uid) != init.cgroups.pod_uid().as_ref())
}

/// The host name in the process's UTS namespace.
pub fn hostname_of(process: &Proc) -> Option<String> {
    let read = || {
        nix::unistd::gethostname()
            .ok()
            .map(|name| name.to_string_lossy().into_owned())
    };
    let Ok(namespace) = process.open_file("ns/uts") else {
        return read();
    };
    let inside = move || {
        // Without privilege this fails, and the agent's own name is the best there is.
        let _ = nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWUTS);
        read()
    };
    std::thread::Builder::new()
        .spawn(inside)
        .ok()?
        .join()
        .ok()?
}

/// A container sees cgroups relative to its own, which hides the units and pods that other
/// processes belong to. Threads started afterwards see them as PID 1 does. Without the privilege,
/// nothing changes.
pub fn join_host_cgroups() {
    use std::os::unix::fs::MetadataExt;
    let inode = |pid: &str| {
        std::fs::metadata(format!("/proc/{pid}/ns/cgroup"))
            .ok()
            .map(|meta| meta.ino())
    };
    if inode("1") != inode("self")
        && let Ok(namespace) = std::fs::File::open("/proc/1/ns/cgroup")
    {
        let _ = nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWCGROUP);
    }
}
