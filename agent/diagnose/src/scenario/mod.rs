//! The facts of a healthy node, for unit tests to change.

use node53_facts::{
    formats,
    formats::{corefile::Nowhere, oci::NET_BIND_SERVICE},
    *,
};

use crate::{
    diagnose,
    report::{Report, Selection},
};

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
    let corefile = ".:53 {\n kubernetes cluster.local\n forward . /etc/resolv.conf\n}";
    DnsPod {
        pod: Pod {
            namespace: "kube-system".into(),
            name: "coredns-1".into(),
            uid: "uid".into(),
            addresses: vec!["10.244.0.2".parse().unwrap()],
            workload: Workload::Deployment("coredns".into()),
            dns_role: Some(DnsRole::Cluster),
            ..Default::default()
        },
        port_start: Fact::Read(1024),
        resolv_conf: Fact::Read(formats::resolv_conf::parse("nameserver 192.0.2.53")),
        sockets: Fact::Read(vec![socket(Protocol::Tcp, "::", None)]),
        servers: vec![DnsServer {
            container: "coredns".into(),
            started_at: Some(jiff::Timestamp::UNIX_EPOCH),
            launch: Fact::Read(launch),
            corefile: Fact::Read(formats::corefile::parse(corefile, 53, &Nowhere).unwrap()),
            listeners: vec![Listener { address: None, port: 53 }],
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub fn cni_config(json: &str) -> Fact<Result<CniNetwork, String>> {
    Fact::Read(Ok(formats::cni::parse("a.conf", json.as_bytes()).unwrap()))
}

pub fn healthy() -> Facts {
    let network = cni_config(BRIDGE);
    Facts {
        collected_at: "2026-01-01T00:00:00Z".parse().unwrap(),
        node_name: "worker".into(),
        agent_is_root: true,
        joined_at: Fact::Read(Default::default()),
        kubelet_process: root_process("kubelet"),
        runtime_process: root_process("containerd"),
        kubelet: Fact::Read(Kubelet {
            configured: true,
            cluster_dns: Setting { value: vec!["10.96.0.10".parse().unwrap()], origin: Origin::Default },
            cluster_domain: Setting { value: "cluster.local".into(), origin: Origin::Default },
            ..Default::default()
        }),
        runtime: Fact::Read(Runtime { name: "containerd".into(), ..Default::default() }),
        runtime_config: Fact::Read(formats::runtime_config::defaults(RuntimeKind::Containerd)),
        pods: Fact::Read(vec![coredns().pod]),
        dns_pods: Fact::Read(vec![coredns()]),
        sockets: Fact::Read(Vec::new()),
        port_start: Fact::Read(1024),
        network: Fact::Read(Network::default()),
        sysctls: Fact::Read(Sysctls {
            now: [(IPV4_FORWARDING, 1), (IPV6_FORWARDING, 1), (IPV4_BRIDGE_FILTER, 1), (IPV6_BRIDGE_FILTER, 1)]
                .map(|(key, value)| (key.to_owned(), Fact::Read(value)))
                .into(),
            ..Default::default()
        }),
        proxy_process: Fact::Absent,
        cni: Fact::Read(Cni {
            files: vec![CniFile { path: "/etc/cni/net.d/a.conf".into(), network }],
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

pub fn report_of(facts: &Facts) -> Report {
    diagnose(facts, &Selection::default())
}

pub fn read<T>(fact: &mut Fact<T>) -> &mut T {
    let Fact::Read(value) = fact else { panic!("the fact was not read") };
    value
}
