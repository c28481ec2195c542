//! The facts of a healthy kubeadm node before any probe: a bridge, kube-proxy on iptables, and one
//! CoreDNS pod.

use std::net::{IpAddr, Ipv4Addr};

use node53_facts::{
    formats::{self, corefile::Nowhere, oci::NET_BIND_SERVICE},
    *,
};

pub const CLUSTER_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10));
pub const DNS_POD: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 244, 0, 2));
pub const UPSTREAM: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 53));
pub(super) const NODE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 200, 0, 2));
pub(super) const UPLINK: u32 = 2;
const POD_BRIDGE: u32 = 3;

pub const COREFILE: &str = ".:53 {\n kubernetes cluster.local\n forward . /etc/resolv.conf\n}";
pub const BRIDGE: &str = r#"{"name":"pods","type":"bridge","isGateway":true,"ipam":{"type":"host-local","subnet":"10.244.0.0/24","routes":[{"dst":"0.0.0.0/0"}]}}"#;

pub fn socket(protocol: Protocol, address: &str, holder: Option<Holder>) -> Socket {
    let holders = holder.map_or(Fact::Absent, |holder| Fact::Read(vec![holder]));
    Socket {
        protocol,
        address: address.parse().unwrap(),
        port: 53,
        v6_only: Some(false),
        device: Some(0),
        uid: 0,
        inode: 1,
        cgroup_id: None,
        holders,
    }
}

pub fn root_process(name: &str) -> Fact<Component> {
    Fact::Read(Component {
        name: name.into(),
        pid: 7,
        user_namespace: Some(false),
        uid_map: vec![IdRange::IDENTITY],
        ..Default::default()
    })
}

fn coredns() -> DnsPod {
    let launch = Launch {
        executable: "/coredns".into(),
        bounding: NET_BIND_SERVICE,
        permitted: NET_BIND_SERVICE,
        no_new_privs: true,
        file_capability: Fact::Absent,
        ..Default::default()
    };
    DnsPod {
        pod: Pod {
            namespace: "kube-system".into(),
            name: "coredns-1".into(),
            uid: "uid".into(),
            sandbox: "sandbox".into(),
            addresses: vec![DNS_POD],
            workload: Workload::Deployment("coredns".into()),
            dns_role: Some(DnsRole::Cluster),
            ..Default::default()
        },
        port_start: Fact::Read(1024),
        resolv_conf: resolv_conf(&format!("nameserver {UPSTREAM}")),
        sockets: Fact::Read(vec![socket(Protocol::Tcp, "::", None)]),
        servers: vec![DnsServer {
            container: "coredns".into(),
            started_at: Some(jiff::Timestamp::UNIX_EPOCH),
            launch: Fact::Read(launch),
            corefile: corefile(COREFILE),
            api: Some(([10, 96, 0, 1], 443).into()),
            listeners: vec![Listener {
                address: None,
                port: 53,
            }],
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub fn cni_config(json: &str) -> Fact<Result<CniNetwork, String>> {
    Fact::Read(Ok(formats::cni::parse("a.conf", json.as_bytes()).unwrap()))
}

pub fn corefile(text: &str) -> Fact<Corefile> {
    Fact::Read(formats::corefile::parse(text, 53, &Nowhere).unwrap())
}

pub fn resolv_conf(text: &str) -> Fact<ResolvConf> {
    Fact::Read(formats::resolv_conf::parse(text))
}

pub fn link(index: u32, name: &str, address: &str) -> Link {
    Link {
        index,
        name: name.into(),
        up: true,
        mtu: 1500,
        addresses: vec![address.parse().unwrap()],
        ..Default::default()
    }
}

pub(super) fn route(destination: &str, gateway: Option<&str>, device: u32) -> Route {
    Route {
        destination: destination.parse().unwrap(),
        gateway: gateway.map(|address| address.parse().unwrap()),
        device: Some(device),
        table: MAIN_TABLE,
        discards_as: None,
    }
}

fn network() -> Network {
    Network {
        links: vec![
            link(UPLINK, "eth0", &format!("{NODE}/24")),
            Link {
                kind: Some("bridge".into()),
                ..link(POD_BRIDGE, "cni0", "10.244.0.1/24")
            },
        ],
        routes: vec![
            route("0.0.0.0/0", Some("10.200.0.1"), UPLINK),
            route("10.200.0.0/24", None, UPLINK),
            route("10.244.0.0/24", None, POD_BRIDGE),
        ],
    }
}

/// At 10.96.0.`last`.
pub fn service(namespace: &str, name: &str, last: u8) -> ServiceRecord {
    ServiceRecord {
        namespace: namespace.into(),
        name: name.into(),
        addresses: vec![[10, 96, 0, last].into()],
        created_at: None,
    }
}

fn cluster() -> Cluster {
    Cluster {
        node: Fact::Read(NodeObject {
            pod_ranges: vec!["10.244.0.0/24".parse().unwrap()],
            ..Default::default()
        }),
        dns_service: Fact::Read(DnsService {
            namespace: "kube-system".into(),
            name: "kube-dns".into(),
            addresses: vec![CLUSTER_DNS],
            spec: Fact::NotCollected,
        }),
        endpoints: Fact::Read(vec![Endpoint {
            address: (DNS_POD, 53).into(),
            ready: true,
            pod: Some("coredns-1".into()),
            node: Some("worker".into()),
            hints: Default::default(),
        }]),
        api_service: Fact::Read(service("default", "kubernetes", 1)),
        ..Default::default()
    }
}

pub fn healthy() -> Facts {
    Facts {
        collected_at: "2026-01-01T00:00:00Z".parse().unwrap(),
        node_name: "worker".into(),
        agent_is_root: true,
        joined_at: Fact::Read(Default::default()),
        kubelet_process: root_process("kubelet"),
        runtime_process: root_process("containerd"),
        kubelet: Fact::Read(Kubelet {
            configured: true,
            cluster_dns: Setting {
                value: vec![CLUSTER_DNS],
                origin: Origin::Default,
            },
            cluster_domain: Setting {
                value: "cluster.local".into(),
                origin: Origin::Default,
            },
            ..Default::default()
        }),
        runtime: Fact::Read(Runtime {
            name: "containerd".into(),
            ..Default::default()
        }),
        runtime_config: Fact::Read(formats::runtime_config::defaults(RuntimeKind::Containerd)),
        pods: Fact::Read(vec![coredns().pod]),
        dns_pods: Fact::Read(vec![coredns()]),
        sockets: Fact::Read(Vec::new()),
        port_start: Fact::Read(1024),
        network: Fact::Read(network()),
        cluster: cluster(),
        sysctls: Fact::Read(Sysctls {
            now: [
                (IPV4_FORWARDING, 1),
                (IPV6_FORWARDING, 1),
                (IPV4_BRIDGE_FILTER, 1),
                (IPV6_BRIDGE_FILTER, 1),
            ]
            .map(|(key, value)| (key.to_owned(), Fact::Read(value)))
            .into(),
            ..Default::default()
        }),
        proxy_process: root_process("kube-proxy"),
        proxy: Fact::Read(Proxy {
            cluster_ranges: vec!["10.244.0.0/16".parse().unwrap()],
        }),
        firewall_backends: Fact::Read(vec![Backend::IptablesNft]),
        cni: Fact::Read(Cni {
            files: vec![CniFile {
                path: "/etc/cni/net.d/a.conf".into(),
                network: cni_config(BRIDGE),
            }],
            agents: Fact::Read(Vec::new()),
            ..Default::default()
        }),
        resolver: Fact::Read(Resolver {
            path: "/etc/resolv.conf".into(),
            file: coredns().resolv_conf,
            ..Default::default()
        }),
        ..Default::default()
    }
}
