//! The reasons of the check `cluster-dns`.

entries! {
    check: super::CLUSTER_DNS;

    RuntimeDown =>
        "The container runtime does not answer, so no pod can start here.",
        "Nothing listens on kubelet's CRI socket, or the process that listens does not serve CRI.",
        "Enable and start the runtime, and read its log if it stops again.",
        "kubelet": "validate CRI v1 runtime API for endpoint",
        "Node condition": "container runtime is down";
    KubeletDown =>
        "This host has joined a cluster, but kubelet is not running, so no pod can start here.",
        "kubelet's kubeconfig is on disk, and no kubelet process of this node is running. The unit's last error is read from the journal.",
        "Enable and start kubelet, and read its log if it stops again. If it refuses cgroup v1 or swap, set `failCgroupV1` or `failSwapOn` to false, or change the host.",
        "Node condition": "Kubelet stopped posting node status",
        "kubelet": "kubelet is configured to not run on a host using cgroup v1",
        "kubelet": "running with swap on is not supported";
    ClusterDnsUnset =>
        "kubelet has no `clusterDNS`, so pods get the node's nameservers and cannot resolve cluster names.",
        "kubelet's effective settings are read.",
        "Set `clusterDNS` to the DNS Service's address, restart kubelet and recreate the pods.",
        "pod event": "kubelet does not have ClusterDNS IP configured and cannot create Pod using";
    NodeLocalDnsDown =>
        "NodeLocal DNSCache is not running on this node, but pods' queries still go to its address.",
        "The pods' nameserver address is on the cache's interface, or in its pod's settings. Nothing listens on that address, and no query is answered.",
        "Recreate the cache's pod, or remove the interface and the NOTRACK rules that it left behind.";
    ClusterDnsMismatch =>
        "kubelet's `clusterDNS` is not the DNS Service's cluster IP, so pods get the wrong nameserver. A second entry that resolves no cluster names is a warning.",
        "The two addresses are compared. An address that resolves cluster names, or belongs to a node-local cache, is not reported.",
        "Set `clusterDNS` to the Service's address, restart kubelet and recreate the pods.";
    ClusterDomainMismatch =>
        "kubelet's `clusterDomain` is not a zone that cluster DNS serves, so short names do not resolve.",
        "It is compared with the zones of the Corefile's `kubernetes` plugin, and a name in that domain is queried.",
        "Set `clusterDomain` to the Corefile's zone, restart kubelet and recreate the pods.";
    DnsBackendDown =>
        "In a kube-dns pod, dnsmasq forwards cluster names to a local port that nothing listens on.",
        "dnsmasq's `--server` flags are compared with the sockets in the pod.",
        "Read the backend container's log.";
    PodSandboxFailed =>
        "The runtime cannot create pod sandboxes, so pods stay in ContainerCreating with `FailedCreatePodSandBox`.",
        "kubelet's log has the error, and no pod has started since. It is `failing` if runc cannot run, if the pause image cannot be pulled, or if pods fail both in a system namespace and in another. Errors that a pod's own spec can cause are ignored.",
        "Fix the cause in the quoted error. kubelet retries automatically.",
        "pod event": "Failed to create pod sandbox",
        "pod event": "failed to get sandbox image",
        "pod event": "OCI runtime create failed";
    DnsPodNotStarting =>
        "A DNS pod on this node is stuck before its containers start: `FailedMount`, `FailedCreatePodSandBox`, `CreateContainerConfigError`, or kubelet has rejected it.",
        "The error comes from the pod's status and from kubelet's log. The volumes that it declares are compared with those on the disk.",
        "Create the missing ConfigMap, Secret or other object, or roll back the last change to the pod's spec.",
        "pod event": "MountVolume.SetUp failed for volume",
        "pod status": "CreateContainerConfigError";
    DnsImagePullFailed =>
        "A DNS pod on this node cannot pull its image: `ErrImagePull`, `ImagePullBackOff`, `InvalidImageName` or `ErrImageNeverPull`.",
        "The image and the runtime's error come from the pod's status and from kubelet's log.",
        "Correct the image's name, or let the node reach the registry.",
        "pod event": "Failed to pull image",
        "pod status": "ImagePullBackOff",
        "pod status": "ErrImagePull";
    DnsPodHung =>
        "A process in a DNS pod on this node is stopped, frozen or stuck on I/O.",
        "The process state and its cgroup's freezer state are read several times, and do not change.",
        "Resume the process with SIGCONT, thaw its cgroup, or fix the disk.";
    ApiAccessDenied =>
        "The API server rejects requests from a DNS pod or kube-proxy, or they reject its certificate: `is forbidden`, `Unauthorized` or `x509`.",
        "The error keeps repeating in the component's log.",
        "Add the missing RBAC permission, renew the credentials or the certificate, or correct the clock.",
        "CoreDNS, kube-proxy": "is forbidden: User ... cannot list resource",
        "CoreDNS, kube-proxy": "x509: certificate has expired or is not yet valid",
        "CoreDNS, kube-proxy": "x509: certificate signed by unknown authority";
    DnsPodCrashing =>
        "A container of a DNS pod keeps exiting: `CrashLoopBackOff`.",
        "The exit code comes from the runtime, the last error from the container's log, and seccomp, AppArmor and SELinux denials from the audit log. The liveness probe is repeated, or compared with the Corefile.",
        "If the report names a cause, fix that. Otherwise start from the quoted log line or exit reason.",
        "pod status": "CrashLoopBackOff",
        "pod event": "Back-off restarting failed container",
        "CoreDNS": "Error during parsing: Unknown directive";
    DnsPodNotReady =>
        "A DNS pod on this node runs, and is not ready: `Readiness probe failed`.",
        "kubelet's readiness probe is repeated from the node. If the port is closed, it is compared with the Corefile. If the probe times out, the firewall rules are checked.",
        "Use the same port in the probe and the Corefile, or fix the plugin that the log says it is waiting on.",
        "pod event": "Readiness probe failed: HTTP probe failed with statuscode: 503",
        "CoreDNS": "plugin/ready: Still waiting on",
        "CoreDNS": "plugin/ready: Plugins not ready";
    DnsServiceMisconfigured =>
        "The DNS Service is missing, or does not route to the DNS pods.",
        "Probes of the Service fail. Its cluster IP, ports, selector, `service-proxy-name` label and traffic policy are compared with a DNS pod on this node.",
        "Correct the Service.";
    ClusterZoneNotServed =>
        "Queries for cluster names do not reach the Corefile's `kubernetes` plugin.",
        "A query for a cluster name returns an error. No server block matches the name, the block has no `kubernetes` plugin, or a plugin such as `hosts`, `template`, `acl` or `rewrite` answers first.",
        "Put the plugin back in the block for `.`, or correct the line in the finding.";
    CorefileReloadFailed =>
        "CoreDNS could not load an edited Corefile. It keeps running with the old one, but a pod that starts with the new one is likely to crash.",
        "The end of a running DNS pod's log has the `reload` plugin's error, and no later reload that succeeded.",
        "Correct the Corefile before any DNS pod restarts.",
        "CoreDNS": "Corefile changed but reload failed";
    KubeProxyFailing =>
        "kube-proxy does not work on this node, so its rules will go stale.",
        "Its pod or systemd unit is checked for start errors, crashes and hangs. If a Service already fails because of it, the error appears under `ServiceRulesMissing` instead.",
        "Fix the cause in the quoted error.",
        "kube-proxy": "Failed to execute iptables-restore";
    CniAgentFailing =>
        "The CNI's agent does not work on this node, so its routes and rules will go stale.",
        "Its pod or systemd unit is checked for start errors, crashes and hangs. If a route, file or rule is already missing because of it, the error appears in that finding instead.",
        "Fix the cause in the quoted error.",
        "flannel": "Error registering network: failed to acquire lease";
    DnsNoEndpoints =>
        "No DNS pod in the cluster is ready.",
        "The DNS Service has no ready endpoint, and does not answer probes. `fleet` adds the Deployment's status and any scheduling error.",
        "Run node53 on the DNS pods' nodes, or check the Deployment's replicas and why its pods are Pending.",
        "iptables-save": "kube-system/kube-dns:dns has no endpoints",
        "dig": "communications error to ...#53: connection refused";
}
