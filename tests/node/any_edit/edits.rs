//! The edits that people make.

#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    /// By a jq filter on the pod's spec.
    Pod,
    /// By a jq filter on the Deployment, so that no pod gets to a node.
    Scheduling,
    /// By a sed script.
    Corefile,
    /// These two by a shell script.
    Service,
    Rbac,
}

pub struct Edit {
    pub object: Object,
    pub change: &'static str,
    /// Succeeds once the edit has taken effect.
    pub shows_as: &'static str,
    /// The edited thing, or the error about it.
    pub names: &'static str,
}

const CRASHES: &str = "dns_has_exited; has_no_endpoints";
const UNREADY: &str = "dns_is_unready";
const NO_IMAGE: &str = "dns_waits_for Image; has_no_endpoints";
const NO_CONTAINER: &str = "dns_waits_for CreateContainer; has_no_endpoints";
const NO_VOLUME: &str = "dns_event FailedMount | grep -v 'timed out'; has_no_endpoints";
const UNSCHEDULED: &str = "dns_event FailedScheduling; has_no_endpoints; ! pgrep -x coredns";
const NOT_CREATED: &str =
    "k get deployment coredns -o json | grep ReplicaFailure; has_no_endpoints";
const SILENT: &str = "! pod_resolves default/client";
const WRONG_ANSWER: &str = "dns_is_ready; in_pod default/client dig +time=1 +tries=1 @10.96.0.10 kubernetes.default.svc.cluster.local | grep -E 'status: [^N]|NXDOMAIN'";
const NO_ADDRESS: &str = "dns_is_ready; ! pod_resolves default/client";
const REFUSED: &str = "dns_logs 'is forbidden'; dns_is_unready";

const POD: &[(&str, &str, &str)] = &[
    (
        r#".containers[0].image = "localhost/coredns:1.8.44""#,
        NO_IMAGE,
        "coredns:1.8.44",
    ),
    (
        r#".containers[0].image = "localhost/CoreDNS:1.8.4""#,
        NO_IMAGE,
        "CoreDNS:1.8.4",
    ),
    (
        r#".containers[0] += {image: "localhost/other:1", imagePullPolicy: "Never"}"#,
        NO_IMAGE,
        "other:1",
    ),
    (
        r#".containers[0].imagePullPolicy = "Always""#,
        NO_IMAGE,
        "connection refused",
    ),
    (r#".containers[0].args[0] = "-config""#, CRASHES, "-config"),
    (
        r#".containers[0].args[1] = "/etc/coredns/corefile""#,
        CRASHES,
        "/etc/coredns/corefile",
    ),
    (
        r#".containers[0].command = ["/usr/bin/coredns"]"#,
        CRASHES,
        "/usr/bin/coredns",
    ),
    (
        r#".containers[0].volumeMounts[0].mountPath = "/etc/dns""#,
        CRASHES,
        "/etc/coredns/Corefile",
    ),
    (
        r#".volumes[0].configMap.name = "core-dns""#,
        NO_VOLUME,
        "core-dns",
    ),
    (
        r#".volumes[0].configMap.items[0].key = "corefile""#,
        NO_VOLUME,
        "corefile",
    ),
    (
        r#".containers[0].env = [{name: "A", valueFrom: {secretKeyRef: {name: "etcd-login", key: "a"}}}]"#,
        NO_CONTAINER,
        "etcd-login",
    ),
    ("sc.runAsNonRoot = true", NO_CONTAINER, "runAsNonRoot"),
    (
        r#"sc.seccompProfile = {type: "Localhost", localhostProfile: "absent.json"}"#,
        NO_CONTAINER,
        "absent.json",
    ),
    (
        ".automountServiceAccountToken = false",
        CRASHES,
        "serviceaccount/token",
    ),
    (
        r#".serviceAccountName = "default" | del(.serviceAccount)"#,
        REFUSED,
        "kube-system:default",
    ),
    (
        ".containers[0].readinessProbe.httpGet.port = 8081",
        UNREADY,
        "8081",
    ),
    (
        r#".containers[0].readinessProbe.httpGet.port = "ready""#,
        UNREADY,
        "port ready",
    ),
    (
        r#".containers[0].readinessProbe.httpGet.path = "/readyz""#,
        UNREADY,
        "/readyz",
    ),
    (
        ".containers[0].readinessProbe.initialDelaySeconds = 3000",
        UNREADY,
        "initialDelaySeconds",
    ),
    (
        ".containers[0].livenessProbe = {httpGet: {port: 8088, path: \"/health\"}, periodSeconds: 1}",
        "dns_waits_for CrashLoopBackOff; has_no_endpoints",
        "8088",
    ),
    (
        r#".readinessGates = [{conditionType: "example.com/warm"}]"#,
        UNREADY,
        "example.com/warm",
    ),
    (
        r#".initContainers = [{name: "wait", image: "localhost/busybox:lab", command: ["cat", "/etc/zones"]}]"#,
        "dns_pod '.status.initContainerStatuses[0].state.waiting.reason' | grep CrashLoopBackOff",
        "/etc/zones",
    ),
    (
        r#".dnsPolicy = "ClusterFirst""#,
        "dns_has_exited || dns_is_ready",
        "ClusterFirst",
    ),
];

const SCHEDULING: &[(&str, &str, &str)] = &[
    (
        ".spec.replicas = 0",
        "has_no_endpoints; ! pgrep -x coredns",
        "scaled to 0",
    ),
    (
        r#".spec.template.spec.nodeSelector.pool = "dns""#,
        UNSCHEDULED,
        "selector",
    ),
    (
        r#".spec.template.spec.containers[0].resources.requests.cpu = "100""#,
        UNSCHEDULED,
        "Insufficient cpu",
    ),
    (
        r#".spec.template.spec |= (.serviceAccountName = "core-dns" | del(.serviceAccount))"#,
        NOT_CREATED,
        "core-dns",
    ),
    (
        r#".spec.template.spec.priorityClassName = "dns-critical""#,
        NOT_CREATED,
        "dns-critical",
    ),
];

const COREFILE: &[(&str, &str, &str)] = &[
    ("s/forward/froward/", CRASHES, "did you mean `forward`"),
    ("s/cache 30/cache 30 {/", CRASHES, "Corefile"),
    ("s/cache 30/cache -30/", CRASHES, "plugin/cache"),
    ("s/pods insecure/pods unsafe/", CRASHES, "unsafe"),
    (
        "s#/etc/resolv.conf#dns.example.com#",
        CRASHES,
        "dns.example.com",
    ),
    (
        "s#/etc/resolv.conf#10.200.0.77#",
        "dns_is_ready",
        "10.200.0.77",
    ),
    ("/^ *ready$/d", UNREADY, "ready plugin"),
    ("s/^ *ready$/ready localhost:8181/", UNREADY, "ready plugin"),
    ("s/^.:53/.:5353/", "dns_is_ready", "5353"),
    ("s/^.:53/example.org:53/", WRONG_ANSWER, "example.org"),
    ("s/^ *loop$/bind 127.0.0.1/", "dns_is_ready", "127.0.0.1"),
    (
        "s/cluster.local/cluster.lokal/",
        WRONG_ANSWER,
        "cluster.lokal",
    ),
    (
        r"s/^ *loop$/hosts {\n192.0.2.7 pinned.test\n}/",
        WRONG_ANSWER,
        "hosts on line",
    ),
    (
        r"s/^ *loop$/acl {\nblock net 10.244.0.0\/16\n}/",
        NO_ADDRESS,
        "acl on line",
    ),
    (
        r"s/^ *loop$/template ANY A {\nrcode NOERROR\n}/",
        NO_ADDRESS,
        "template on line",
    ),
    (
        "s/^ *loop$/rewrite name suffix cluster.local cluster.old/",
        NO_ADDRESS,
        "rewrite on line",
    ),
    (
        "s/pods insecure/namespaces shop/",
        WRONG_ANSWER,
        "namespaces on line",
    ),
    (
        "/kubernetes/,/}/d; s#forward.*#forward example.org 10.200.0.1 {#",
        WRONG_ANSWER,
        "kubernetes plugin",
    ),
];

const SERVICE: &[(&str, &str, &str)] = &[
    (
        r#"edit_object service kube-dns '.spec.selector = {"k8s-app": "coredns"}'"#,
        "has_no_endpoints",
        "k8s-app=coredns",
    ),
    (
        "edit_object service kube-dns '.spec.ports[0].targetPort = 5353'",
        SILENT,
        "5353",
    ),
    (
        r#"edit_object service kube-dns '.spec.ports[0].targetPort = "domain"'"#,
        "has_no_endpoints || ! dns_answers",
        "domain",
    ),
    (
        "edit_object service kube-dns '.spec.ports[0].port = 5353'",
        SILENT,
        "53/UDP",
    ),
    (
        "edit_object service kube-dns 'del(.spec.ports[0])'",
        SILENT,
        "53/UDP",
    ),
    (
        "edit_object service kube-dns 'del(.spec.ports[1])'",
        "! iptables-save -t nat | grep kube-dns:dns-tcp",
        "53/TCP",
    ),
    (
        "edit_object service kube-dns 'del(.spec.clusterIP, .spec.clusterIPs)' anew",
        SILENT,
        "the DNS Service is at",
    ),
    (
        r#"edit_object service kube-dns '.spec.clusterIP = "None" | del(.spec.clusterIPs)' anew"#,
        SILENT,
        "clusterIP",
    ),
    (
        r#"edit_object service kube-dns '.metadata.labels["service.kubernetes.io/service-proxy-name"] = "other"'"#,
        SILENT,
        "service-proxy-name",
    ),
    (
        "edit_object service kube-dns 'del(.spec.selector)'; k delete pods -l k8s-app=kube-dns",
        "dns_pod '.status.containerStatuses[0].ready'; ! pod_resolves default/client",
        "no selector",
    ),
    (
        "edit_object service kube-dns .; k delete service kube-dns",
        SILENT,
        "does not exist",
    ),
];

const RBAC: &[(&str, &str, &str)] = &[
    (
        r#"edit_object clusterrole system:coredns '.rules[0].resources -= ["services"]'"#,
        REFUSED,
        "services",
    ),
    (
        r#"edit_object clusterrole system:coredns '.rules[0].resources -= ["namespaces"]'"#,
        REFUSED,
        "namespaces",
    ),
    (
        r#"edit_object clusterrole system:coredns '.rules[].verbs = ["get"]'"#,
        REFUSED,
        "cannot list",
    ),
    (
        r#"edit_object clusterrolebinding system:coredns '.subjects[0].namespace = "default"'"#,
        REFUSED,
        "forbidden",
    ),
];

pub fn all() -> Vec<Edit> {
    let tables = [
        (Object::Pod, POD),
        (Object::Scheduling, SCHEDULING),
        (Object::Corefile, COREFILE),
        (Object::Service, SERVICE),
        (Object::Rbac, RBAC),
    ];
    let of = |(object, table): (Object, &'static [_])| {
        table.iter().map(move |&(change, shows_as, names)| Edit {
            object,
            change,
            shows_as,
            names,
        })
    };
    tables.into_iter().flat_map(of).collect()
}
