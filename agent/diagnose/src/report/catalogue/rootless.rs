//! The reasons of the check `rootless`.

entries! {
    check: super::ROOTLESS;

    RootlessMixed =>
        "Only one of kubelet and the runtime runs without root.",
        "The user namespace and the real host UID of both processes are read.",
        "Run both in one user namespace, and do not treat the node as rootless until then.";
    UserNamespaceMapsRoot =>
        "kubelet or the runtime runs in a user namespace that maps the host's root user. The node is not rootless, even if the Node reports `runningInUserNamespace: true`.",
        "The process's host UID and its UID map are read.",
        "Start the namespace as an unprivileged user.";
    RootlessStatusMismatch =>
        "The Node's `status.nodeInfo.runningInUserNamespace` contradicts kubelet's process.",
        "The field is compared with kubelet's user namespace. A missing field is not a mismatch.",
        "Check that no other kubelet reports under this node's name, and restart kubelet.";
    RootlessPrerequisiteMissing =>
        "A rootless node lacks something that only the host's root can give: the right to make a user namespace, cgroup delegation, subordinate IDs or a kernel module. Or its kubelet lacks the feature gate `KubeletInUserNamespace`.",
        "The user's delegated cgroup controllers, the size of the UID map and the loaded modules are read. While the node is down, so are kubelet's last error, the sysctls that forbid user namespaces, and AppArmor's refusals.",
        "Set it up on the host, and restart the rootless node. For Kubernetes inside a pod with `hostUsers: false`, the host is the node of that pod.",
        "kubelet": "cgroup ... has some missing controllers",
        "kubelet": "failed to create kubelet: open /dev/kmsg",
        "RootlessKit": "failed to start the child: fork/exec /proc/self/exe",
        "RootlessKit": "apparmor_restrict_unprivileged_userns is set to 1",
        "CRI-O, Podman": "potentially insufficient UIDs or GIDs available in user namespace";
}
