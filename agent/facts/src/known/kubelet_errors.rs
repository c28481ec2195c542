//! What the errors of kubelet and the runtimes say about whose fault they are.

fn has_any(text: &str, parts: &[&str]) -> bool {
    let text = text.to_lowercase();
    parts.iter().any(|part| text.contains(part))
}

/// A property of the host over which kubelet exits, unless a setting says otherwise.
pub struct HostCheck {
    pub key: &'static str,
    pub flag: &'static str,
    error: &'static str,
    /// Follows "a host with".
    pub property: &'static str,
    pub default: &'static str,
    pub risk: &'static str,
    /// How to change the host instead.
    pub remedy: &'static str,
}

pub const HOST_CHECKS: &[HostCheck] = &[
    HostCheck {
        key: "failCgroupV1",
        flag: "fail-cgroupv1",
        error: "not run on a host using cgroup v1",
        property: "cgroup v1",
        default: "true from Kubernetes 1.35",
        risk: "Kubernetes plans to remove cgroup v1, so this only buys time.",
        remedy: "drain the node, and boot it with cgroup v2 (systemd.unified_cgroup_hierarchy=1 \
                 on the kernel's command line)",
    },
    HostCheck {
        key: "failSwapOn",
        flag: "fail-swap-on",
        error: "running with swap on is not supported",
        property: "swap",
        default: "true",
        risk: "The node's own daemons can then be swapped out.",
        remedy: "turn swap off with `swapoff -a`, and remove it from /etc/fstab",
    },
];

/// The host requirement that this error of kubelet's says is not met.
pub fn failed_host_check(error: &str) -> Option<&'static HostCheck> {
    HOST_CHECKS
        .iter()
        .find(|check| has_any(error, &[check.error]))
}

/// Whether kubelet was refused something that it does without under the feature gate
/// KubeletInUserNamespace.
pub fn needs_user_namespace_gate(error: &str) -> bool {
    has_any(
        error,
        &[
            "open /dev/kmsg",
            "open /proc/sys/vm/",
            "open /proc/sys/kernel/",
        ],
    )
}

/// Whether the CNI has failed to take a sandbox's network away, in containerd's, CRI-O's or
/// dockershim's words.
pub fn is_network_teardown(error: &str) -> bool {
    has_any(
        error,
        &["failed to destroy network", "failed to teardown pod"],
    )
}

/// The reasons for which a container waits for its image.
pub fn is_about_image(reason: &str) -> bool {
    reason.contains("Image")
        || ["RegistryUnavailable", "SignatureValidationFailed"].contains(&reason)
}

/// A container waits for these on a healthy node too, or for a cause that its last run shows.
pub fn is_ordinary_wait(reason: &str) -> bool {
    [
        "",
        "ContainerCreating",
        "PodInitializing",
        "CrashLoopBackOff",
    ]
    .contains(&reason)
}

/// Whether a registry, or kubelet's own parser, has said that there is no such image.
pub fn is_unknown_image(error: &str) -> bool {
    has_any(
        error,
        &[
            ": not found",
            "manifest unknown",
            "does not exist",
            "invalid reference format",
        ],
    )
}

/// Whether the pod's own spec is what is refused, so that any node would do the same.
pub fn is_about_spec(error: &str) -> bool {
    if error.contains("unable to retrieve OCI runtime error") {
        return false;
    }
    let objects = has_any(
        error,
        &["configmap", "secret", "serviceaccount", "runtimeclass"],
    ) && has_any(error, &["not found", "non-existent", "couldn't find key"]);
    objects
        || has_any(
            error,
            &[
                "executable file not found",
                "unable to start container process: exec: ",
                "error during container init: exec: ",
                "runasnonroot",
                "non-root policy",
                "memory limit too low",
                "forbidden sysctl",
                "flag provided but not defined",
                "unknown flag",
                "extra command line arguments",
            ],
        )
}

/// Whether the node has run out of something.
pub fn is_exhaustion(error: &str) -> bool {
    has_any(
        error,
        &[
            "no space left on device",
            "disk quota exceeded",
            "input/output error",
        ],
    )
}

/// Whether a pod's own settings can make its sandbox fail in this way, on a healthy node.
pub fn may_be_pods_own(error: &str) -> bool {
    let settings = [
        "sysctl",
        "/proc/sys/",
        "oom-killed",
        "memory limit",
        "memory.",
        "cpu.",
        "seccomp",
        "apparmor",
        "selinux",
        "no runtime for",
        "runtime handler",
        "binary not installed",
        "user namespace",
        "hostname",
        "fqdn",
        "hostport",
        "host port",
        "network-attachment",
        "bandwidth",
        "is reserved for",
    ];
    // runc says only this of a sandbox that a tiny memory limit kills.
    let dies_at_once = [
        "signal: killed",
        "read init-p",
        "final child's pid",
        "procready not received",
    ];
    is_about_spec(error) || has_any(error, &settings) || has_any(error, &dies_at_once)
}

/// Whether no pod's sandbox can be made, whatever it asks for. A pod's own text can get into an
/// error, so this goes by how the error begins.
pub fn stops_every_sandbox(error: &str) -> bool {
    const WRAPPERS: &[&str] = &[
        "failed to start sandbox",
        "failed to create containerd task",
        "failed to create shim",
        "OCI runtime create failed",
    ];
    let mut causes = error
        .split(": ")
        .skip_while(|part| WRAPPERS.iter().any(|wrapper| part.starts_with(wrapper)));
    let Some(first) = causes.next() else {
        return false;
    };
    let names_default_runtime = || {
        let mut words = error.split([' ', '"', ':']).map(crate::text::file_name);
        words.any(|word| ["runc", "crun"].contains(&word))
    };
    let lacks_pause_image = ["failed to get sandbox image", "failed pulling image"];
    lacks_pause_image
        .iter()
        .any(|start| first.starts_with(start))
        || (first.starts_with("unable to retrieve OCI runtime error")
            && names_default_runtime()
            && !has_any(error, &["signal: killed", "exit status 137"]))
}

/// Whether the sandbox failed at its network, which a host-network pod does not need.
pub fn is_about_network(error: &str) -> bool {
    has_any(
        error,
        &[
            "failed to setup network",
            "failed to set up sandbox container",
            "failed to create pod network",
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIM: &str =
        "failed to create containerd task: failed to create shim task: OCI runtime create failed";

    #[test]
    fn only_the_runtimes_own_failure_stops_every_sandbox() {
        let silent = "unable to retrieve OCI runtime error (open /run/x/log.json: no such file or \
                      directory)";
        assert!(stops_every_sandbox(&format!(
            "{SHIM}: {silent}: fork/exec /usr/sbin/runc: exec format error"
        )));
        assert!(!is_about_spec(&format!(
            "{SHIM}: {silent}: exec: \"runc\": executable file not found in $PATH"
        )));
        assert!(stops_every_sandbox(
            "failed to get sandbox image \"pause:3.10\": failed to pull image"
        ));
        assert!(!stops_every_sandbox(&format!(
            "{SHIM}: {silent}: fork/exec /usr/bin/nvidia-container-runtime: gone"
        )));
        assert!(!stops_every_sandbox(&format!(
            "{SHIM}: runc create failed: sysctl \"{silent}: runc\""
        )));
        assert!(!stops_every_sandbox(
            "failed to setup network: bad annotation: failed to get sandbox image"
        ));
    }
}
