//! The reasons of the check `network`.

entries! {
    check: super::NETWORK;

    ForwardingDisabled =>
        "IP forwarding is off, so pods' packets cannot leave the node.",
        "The forwarding sysctls are read, globally and for each interface on the path. The finding names the sysctl.d file that sets them.",
        "Turn forwarding on, now and in that file.";
    BridgeNetfilterDisabled =>
        "Traffic between pods on the same bridge bypasses netfilter. Replies then come from the DNS pod's IP instead of the Service's, and clients discard them.",
        "A probe is answered from the wrong address, and `bridge-nf-call-iptables` is 0 or missing.",
        "Load br_netfilter and set the sysctl, now and at boot.",
        "dig, nslookup": "reply from unexpected source";
    FirewallBlocks =>
        "A firewall rule or chain policy on this node drops or rejects packets that cluster DNS needs.",
        "The failed probe and its reply are evaluated against the nftables, iptables-nft and iptables-legacy rules. If a match cannot be evaluated, the finding lists the candidate rules, with scope `undetermined`.",
        "Accept the pods' traffic ahead of that rule, in the tool that owns it.",
        "CoreDNS": "read udp ...:53: read: no route to host",
        "CoreDNS": "dial tcp ...:443: connect: no route to host";
    LinkDown =>
        "A network interface between a pod and DNS is down, or a bridge port is not forwarding.",
        "A probe is lost, and an interface or bridge port on its path is down, has no carrier, is blocked, locked or isolated, or is detached from its bridge. If all DNS pods run on this node, the tunnel to the other nodes is checked too.",
        "Bring the interface up, or set the bridge port to forwarding.";
    RouteDrops =>
        "An `ip rule` or a route drops pods' packets or sends them the wrong way. VPN clients often add such rules, and Docker's subnets often overlap others.",
        "A probe is lost, and the kernel's route lookup for its source, interface and mark fails or picks the wrong next hop.",
        "Send the pods' traffic to the main table ahead of that rule, or delete the route. If it is the CNI's, restart the CNI's agent. If it leads into an encrypted tunnel, repair the tunnel or change its ranges.";
    ReversePathFilterDrops =>
        "`rp_filter` drops pods' packets, because they arrive on one interface and the route back uses another.",
        "A probe is lost, the kernel's route lookup rejects it, and the route to its source uses another interface.",
        "Set `rp_filter` to loose mode (2), or turn it off for interfaces that have no address.",
        "kernel, with log_martians on": "IPv4: martian source";
    NeighborEntryWrong =>
        "An ARP or FDB entry sends pods' packets to the wrong place, or a VXLAN interface has no entry for another node.",
        "A probe is lost, and the entry for its next hop is missing, or differs from the pod's own MAC address or port.",
        "Delete the entry, or restart the CNI's agent.";
    TrafficControlDrops =>
        "A tc filter, a qdisc or an XDP program on an interface drops pods' packets.",
        "A probe is lost at that interface, and the kernel's drop reason or the interface's counters confirm it.",
        "Remove it, or change it in the tool that installed it. Never remove a CNI's program: change the policy that it enforces.";
    ServiceRulesMissing =>
        "This node has no kube-proxy rule that translates a Service's cluster IP to a current endpoint.",
        "A probe of the cluster IP fails. No iptables, nftables or IPVS rule matches it, or the rules point only at deleted pods. With IPVS, the cluster IP must also be on an interface.",
        "Get kube-proxy running on this node.";
    PodRangeOverlap =>
        "An upstream DNS server's address is inside the pod CIDR, so queries to it never leave the pod network.",
        "A probe of the server fails, and its address is in the pod CIDR but belongs to no pod.",
        "Use another upstream, or change the pod CIDR.";
    PodRouteMissing =>
        "This node has no route to a DNS pod, back to its own pods, or back to another node's pods that ask its DNS pod.",
        "A probe fails or such a query comes in, and only the default route, or a blackhole or unreachable route, covers the address.",
        "Restart the CNI's agent. Add the route yourself only if no agent writes routes.";
    MasqueradeMissing =>
        "A DNS pod's queries leave the node without source NAT, and the upstream has no route back to the pod's IP.",
        "The upstream answers the node but not the pod, and no rule masquerades the pod's packets.",
        "Correct the CIDR that the CNI masquerades. If the CNI has no agent, masquerade the pod CIDR yourself.";
    ConntrackFull =>
        "The connection tracking table is full, or nearly, and the kernel then drops new connections.",
        "`nf_conntrack_count` is compared with `nf_conntrack_max`.",
        "Raise the limit, also in kube-proxy's settings, and find what opens so many connections.",
        "kernel": "nf_conntrack: table full, dropping packet";
    MtuMismatch =>
        "Small packets reach a DNS pod on another node, but full-size ones are dropped with no ICMP error: a path-MTU black hole.",
        "A query that is padded to the pod's MTU times out twice, where a small one is answered.",
        "Lower the MTU in the CNI's settings and recreate the pods, or raise it on the network.";
    DnsAddressClaimed =>
        "A Service's `externalIPs` or a pod's `hostPort` intercepts packets for cluster DNS, the API server or an upstream.",
        "A probe fails, and the rule that translates or rejects it belongs to another Service or to a pod.",
        "Remove the address from that Service, or the `hostPort` from that pod.";
    PacketDropped =>
        "Pods' packets are dropped on this node, and no more specific reason applies.",
        "A lost probe is captured on every interface. The finding gives the last interface that saw it, and the kernel's drop reason.",
        "Check what handles the packet after that interface.";
    DnsEndpointStale =>
        "A DNS pod on another node is down, but is still a Service endpoint because the control plane is down too.",
        "Neither the API server nor one of the endpoints in the Service's rules answers.",
        "Bring the control plane back.";
    ConntrackStale =>
        "Stale conntrack entries still send a client's queries to a deleted DNS pod.",
        "The UDP flows to the DNS Service are compared with its endpoints.",
        "Delete those entries.";
    BreaksAtReboot =>
        "DNS works now, but the next reboot will revert a sysctl or kernel module that pods need.",
        "sysctl.d and modules-load.d are evaluated as at boot, and compared with the running kernel.",
        "Correct the file in the finding.";
}
