//! The parts of a runtime's verbose CRI status that matter here, and capabilities in their two
//! spellings.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::facts::FileCapability;

/// The `info` JSON of a runtime's verbose CRI status for a container or a sandbox.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Info {
    pub pid: i32,
    pub snapshotter: String,
    pub snapshot_key: String,
    pub runtime_spec: Option<Spec>,
    /// What kubelet asked containerd for.
    pub config: Request,
    /// Docker names the image's layers itself.
    #[serde(skip)]
    pub layers: Option<Vec<String>>,
}

/// The CRI configuration that kubelet sent to the runtime, of which the Linux part is kept.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    linux: serde_json::Value,
}

impl Info {
    /// `None` for a container that seccomp does not filter.
    pub fn seccomp_profile(&self) -> Option<String> {
        self.runtime_spec.as_ref()?.linux.seccomp.as_ref()?;
        let context = &self.config.linux["security_context"];
        let path = context["seccomp"]["localhost_ref"]
            .as_str()
            .or(context["seccomp_profile_path"].as_str());
        let file = path
            .map(|path| path.trim_start_matches("localhost/"))
            .filter(|path| path.starts_with('/'));
        Some(
            file.unwrap_or(if context.is_object() {
                "RuntimeDefault"
            } else {
                "of the pod's securityContext"
            })
            .to_owned(),
        )
    }
}

/// A container's OCI runtime spec (`config.json`), reduced to the fields that node53 reads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub process: Process,
    pub root: RootFolder,
    pub mounts: Vec<Mount>,
    pub linux: Linux,
}

/// An OCI spec's `process`: the command, its environment and its privileges.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Process {
    pub user: User,
    pub args: Vec<String>,
    pub env: Vec<String>,
    pub cwd: String,
    pub capabilities: BTreeMap<String, Option<Vec<String>>>,
    pub no_new_privileges: bool,
    pub apparmor_profile: String,
    pub selinux_label: String,
}

/// An OCI spec's `process.user`: who the command runs as, inside the container.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub additional_gids: Vec<u32>,
}

/// An OCI spec's `root`: where the container's root filesystem is.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RootFolder {
    pub path: String,
}

/// One of an OCI spec's `mounts`: a path in the container, and what is mounted there.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub destination: String,
    pub source: String,
}

/// An OCI spec's `linux`: namespaces, sysctls, cgroup limits and the seccomp filter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Linux {
    pub namespaces: Vec<Namespace>,
    pub sysctl: BTreeMap<String, String>,
    pub resources: serde_json::Value,
    seccomp: Option<serde::de::IgnoredAny>,
}

/// One of an OCI spec's Linux namespaces, with a path if it joins an existing one.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Namespace {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: String,
}

impl Spec {
    pub fn namespace(&self, kind: &str) -> Option<&Namespace> {
        self.linux
            .namespaces
            .iter()
            .find(|namespace| namespace.kind == kind)
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.process
            .env
            .iter()
            .rev()
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn capability_set(&self, set: &str) -> u64 {
        let names = self
            .process
            .capabilities
            .get(set)
            .into_iter()
            .flatten()
            .flatten();
        names.fold(0, |mask, name| mask | capability(name))
    }

    /// The innermost mount that holds a container path: its source, and the path below it.
    pub fn mount_of<'a>(&'a self, path: &'a str) -> Option<(&'a str, &'a str)> {
        let holding = self.mounts.iter().filter_map(|mount| {
            let below = path.strip_prefix(mount.destination.trim_end_matches('/'))?;
            (below.is_empty() || below.starts_with('/')).then_some((mount.source.as_str(), below))
        });
        holding
            .max_by_key(|(_, below)| std::cmp::Reverse(below.len()))
            .filter(|(source, _)| source.starts_with('/'))
    }
}

/// In the order of their bits.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
     NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO \
     SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME \
     SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG \
     WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

pub const NET_BIND_SERVICE: u64 = 1 << 10;

/// Its bit, or none for a name that is unknown.
pub fn capability(name: &str) -> u64 {
    CAPABILITIES
        .split(' ')
        .position(|known| known == name.trim_start_matches("CAP_"))
        .map_or(0, |bit| 1 << bit)
}

/// The names of the capabilities whose bits are set in `mask`.
pub fn capability_names(mask: u64) -> Vec<String> {
    let set = CAPABILITIES
        .split(' ')
        .enumerate()
        .filter(|(bit, _)| mask & 1 << bit != 0);
    set.map(|(_, name)| name.to_owned()).collect()
}

/// The `security.capability` attribute. `None` when it was set for another user namespace than
/// `root_uid`'s.
pub fn parse_file_capability(attribute: &[u8], root_uid: u32) -> Option<FileCapability> {
    let word = |index: usize| {
        let bytes = attribute
            .get(index * 4..index * 4 + 4)
            .and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0, |bytes| u64::from(u32::from_le_bytes(bytes)))
    };
    [0, u64::from(root_uid)]
        .contains(&word(5))
        .then(|| FileCapability {
            effective: word(0) & 1 != 0,
            permitted: word(1) | word(3) << 32,
            inheritable: word(2) | word(4) << 32,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_holds_a_path() {
        let spec: Spec = serde_json::from_str(
            r#"{"mounts":[{"destination":"/etc","source":"/a"},{"destination":"/etc/core","source":"/b"},
                {"destination":"/etc/coredns/","source":"/c"}],
                "process":{"capabilities":{"bounding":["CAP_NET_BIND_SERVICE"],"ambient":null}}}"#,
        )
        .unwrap();
        assert_eq!(
            spec.mount_of("/etc/coredns/Corefile"),
            Some(("/c", "/Corefile"))
        );
        assert_eq!(spec.mount_of("/Corefile"), None);
        assert_eq!(
            (
                spec.capability_set("bounding"),
                spec.capability_set("ambient")
            ),
            (NET_BIND_SERVICE, 0)
        );
    }
}
