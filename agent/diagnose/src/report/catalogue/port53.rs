//! The reasons of the check `port53`.

entries! {
    check: super::PORT53;

    PortInUse =>
        "A `hostNetwork` DNS pod needs an address and port that another process is listening on. A pod with its own network namespace never conflicts with the host.",
        "The node's listening sockets are compared with the addresses that the pod binds. The log is searched for `address already in use`.",
        "Move the other process to another address or turn off its DNS listener, or bind the pod to other addresses.",
        "CoreDNS": "listen tcp ...:53: bind: address already in use";
    HealthPortInUse =>
        "A `hostNetwork` DNS pod cannot bind its health, readiness or metrics port, because another process is listening on it.",
        "The Corefile's `health`, `ready` and `prometheus` addresses are compared with the node's sockets.",
        "Change the port in the Corefile and in the pod's probes, or stop the other process.",
        "CoreDNS": "listen tcp ...:8080: bind: address already in use";
    PortCapturedByNat =>
        "A `hostPort` or LoadBalancer NAT rule for port 53 redirects the host's queries away from its local resolver. Such a rule has no socket, so `ss` does not show it.",
        "A query is sent to the host's resolver, and conntrack says which address received it.",
        "Give the hostPort a `hostIP`, or the Service another port.";
}
