//! The reasons of the check `bind`.

entries! {
    check: super::BIND;

    ExecDenied =>
        "The kernel refuses to execute the DNS server: the binary has a file capability that the pod drops.",
        "The file's capabilities are compared with the container's bounding set, and the log is searched for `exec ...: operation not permitted`.",
        "Add the capability to the container. Running as root does not help.",
        "pod log": "exec /coredns: operation not permitted";
    BindDenied =>
        "A DNS pod lacks the privilege to bind its port. This never means that the port is taken.",
        "The kernel's bind rules are applied to the container's UID, capability sets, no_new_privs, file capability and the pod's own `ip_unprivileged_port_start`. The log is searched for `bind: permission denied`.",
        "Set `net.ipv4.ip_unprivileged_port_start` for the pod (kubelet 1.22 or later), or let the runtime do so (containerd 1.6 or later). With older ones, use an image whose binary has the file capability. The host's value matters only to a host-network pod.",
        "CoreDNS": "listen tcp ...:53: bind: permission denied";
    SysctlUnsupported =>
        "The runtime is configured to set `ip_unprivileged_port_start` in every pod, but this kernel has no such sysctl, so no pod sandbox starts.",
        "The runtime's setting is compared with `/proc/sys/net/ipv4`. The sysctl dates from Linux 4.11.",
        "Turn the runtime's setting off, or upgrade the kernel.",
        "pod event": "open /proc/sys/net/ipv4/ip_unprivileged_port_start: no such file or directory";
    BindWouldBeDenied =>
        "A DNS server will get `permission denied` for its port the next time it starts here.",
        "The kernel's bind rules are applied to a running server with today's settings. Before any DNS pod runs, it is also reported if the kernel lacks `ip_unprivileged_port_start` and Docker drops all capabilities of non-root users.",
        "Restore the sysctl, or upgrade the runtime or the OS.";
}
