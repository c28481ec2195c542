//! Recognises who holds a port, and knows how each kind of holder lets go of it.

use std::net::IpAddr;

use node53_facts::{
    Facts, Holder, Socket, Unit,
    known::layout::RESOLVED_UPSTREAMS,
    text::{list, quote},
};

use super::{
    commands::{in_node, system_unit, systemctl},
    steps::{Placed, cluster::by_hand as in_editor, files, units},
};
use crate::report::{Affects, Edit, Fix, HolderKind, Step};

pub fn kind(holder: &Holder) -> HolderKind {
    let unit = holder.unit.as_ref().map_or("", |unit| unit.name.as_str());
    let config = holder.config_file.as_deref().unwrap_or_default();
    match holder.name.as_str() {
        _ if holder.pid == 1 && ["systemd", "init"].contains(&holder.name.as_str()) => {
            HolderKind::SocketActivation
        }
        "systemd-resolved" | "systemd-resolve" => HolderKind::SystemdResolved,
        "dnsmasq" if unit == "NetworkManager.service" => HolderKind::NetworkmanagerDnsmasq,
        "dnsmasq"
            if config.contains("/libvirt/")
                || unit.starts_with("libvirtd")
                || unit.starts_with("virtnetworkd") =>
        {
            HolderKind::LibvirtDnsmasq
        }
        "dnsmasq" => HolderKind::Dnsmasq,
        "unbound" => HolderKind::Unbound,
        "named" => HolderKind::Bind,
        "node-cache" => HolderKind::NodeLocalDns,
        _ => HolderKind::Other,
    }
}

/// The service, where PID 1 holds a copy of its socket too.
pub fn main_holder(socket: &Socket) -> Option<&Holder> {
    socket.holders.iter().min_by_key(|holder| {
        (
            kind(holder) == HolderKind::SocketActivation,
            !holder.leads_unit,
        )
    })
}

pub fn pod_name(facts: &Facts, holder: &Holder) -> Option<String> {
    let uid = holder.pod_uid.as_ref()?;
    let pod = facts.pods.iter().find(|pod| pod.uid == *uid);
    Some(pod.map_or_else(
        || uid.clone(),
        |pod| format!("{}/{}", pod.namespace, pod.name),
    ))
}

pub fn label(socket: &Socket) -> String {
    match main_holder(socket).map(|holder| (kind(holder), holder)) {
        Some((HolderKind::NetworkmanagerDnsmasq, _)) => "NetworkManager's dnsmasq".to_owned(),
        Some((HolderKind::LibvirtDnsmasq, _)) => "libvirt's dnsmasq".to_owned(),
        Some((HolderKind::Bind, _)) => "BIND (named)".to_owned(),
        Some((HolderKind::NodeLocalDns, _)) => "node-local-dns".to_owned(),
        Some((HolderKind::SocketActivation, _)) => "a systemd socket unit".to_owned(),
        Some((_, holder)) => holder.name.clone(),
        None => format!("an unseen process of uid {}", socket.uid),
    }
}

/// "systemd-resolved on 127.0.0.53 and 127.0.0.54; dnsmasq on 10.0.0.1"
pub fn overview<'a>(sockets: impl IntoIterator<Item = &'a Socket>) -> String {
    let mut groups: Vec<(String, Vec<IpAddr>)> = Vec::new();
    for socket in sockets {
        let label = label(socket);
        match groups.iter_mut().find(|group| group.0 == label) {
            Some(group) => group.1.push(socket.address),
            None => groups.push((label, vec![socket.address])),
        }
    }
    groups
        .into_iter()
        .take(8)
        .map(|(label, addresses)| format!("{label} on {}", list(addresses)))
        .collect::<Vec<_>>()
        .join("; ")
}

/// "pid 412, systemd-resolved.service"
pub fn location(facts: &Facts, holder: &Holder) -> String {
    let place = pod_name(facts, holder)
        .map(|pod| format!("pod {pod}"))
        .or(holder.unit.as_ref().map(|unit| unit.name.clone()));
    place.map_or_else(
        || format!("pid {}", holder.pid),
        |place| format!("pid {}, {place}", holder.pid),
    )
}

const LOSES_RESOLVER: &str = "Whatever asks this server for names must be pointed elsewhere first.";

/// How to free `socket` for a pod that wants `wanted`; an empty list stands for every address.
pub fn fixes(facts: &Facts, socket: &Socket, wanted: &[IpAddr]) -> Vec<Fix> {
    let Some(holder) = main_holder(socket) else {
        let find = in_node(facts, format!("ss -lntupe sport = :{}", socket.port));
        return vec![
            Fix::new(
                Affects::Node,
                "find the holder, which is the kernel or in another PID namespace",
            )
            .read(find),
        ];
    };
    if let Some(pod) = pod_name(facts, holder) {
        return vec![Fix::new(
            Affects::Pod,
            format!("move pod {pod} to another node, or to another address or port"),
        )];
    }
    if socket
        .holders
        .iter()
        .any(|holder| kind(holder) == HolderKind::SocketActivation)
    {
        return vec![socket_unit_fix(facts, socket, holder)];
    }
    let service = holder.unit.as_ref().filter(|_| holder.leads_unit);
    let by_hand = |summary: &str| Some(Fix::new(Affects::Node, summary));
    let narrow = match kind(holder) {
        _ if socket.port != 53 => None,
        HolderKind::SystemdResolved => return vec![resolved_fix(facts)],
        HolderKind::NetworkmanagerDnsmasq => {
            let setting = files::create(
                "/etc/NetworkManager/conf.d/zz-no-dnsmasq.conf",
                &["[main]", "dns=default"],
            );
            let fix = Fix::new(
                Affects::Node,
                "let NetworkManager write the upstream servers to resolv.conf, without dnsmasq",
            );
            return vec![
                fix.run(setting.on_system_files(facts))
                    .run(Step::reload(systemctl(
                        facts,
                        "reload",
                        &system_unit("NetworkManager"),
                    )))
                    .risk("Split DNS for VPNs stops working."),
            ];
        }
        HolderKind::LibvirtDnsmasq => {
            let network = holder.config_file.as_deref().map_or("default", |path| {
                node53_facts::text::file_name(path).trim_end_matches(".conf")
            });
            let fix = Fix::new(
                Affects::Node,
                format!("add <dns enable='no'/> to libvirt's network {network}, and restart it"),
            );
            let [edit, stop, start] = ["net-edit", "net-destroy", "net-start"]
                .map(|verb| in_node(facts, format!("virsh {verb} {}", quote(network))));
            return vec![
                fix.run_all([in_editor(edit), Step::reload(stop), Step::reload(start)])
                    .risk(
                        "Its guests lose their network for a moment, and need another DNS server.",
                    ),
            ];
        }
        HolderKind::Dnsmasq => {
            service.and_then(|unit| dnsmasq_fix(facts, holder, unit, socket, wanted))
        }
        HolderKind::Unbound if !wanted.is_empty() => by_hand(
            "list only other addresses under `interface:` in unbound.conf, and restart unbound",
        ),
        HolderKind::Bind if !wanted.is_empty() => by_hand(
            "list only other addresses in BIND's listen-on and listen-on-v6, and restart it",
        ),
        _ => None,
    };
    let stop = match service {
        Some(unit) => {
            let step = if holder.transient_unit {
                units::stop_transient(facts, unit)
            } else {
                units::disable(facts, unit)
            };
            Fix::new(Affects::Node, format!("stop {}", unit.name)).run(step)
        }
        None => {
            let kill = socket
                .holders
                .iter()
                .map(|holder| units::kill_holder(holder.pid, socket));
            Fix::new(
                Affects::Node,
                format!("stop {}, and whatever starts it", holder.name),
            )
            .run_all(kill)
        }
    };
    narrow
        .into_iter()
        .chain([stop.risk(if socket.port == 53 {
            LOSES_RESOLVER
        } else {
            "Its clients lose it."
        })])
        .collect()
}

fn resolved_fix(facts: &Facts) -> Fix {
    let settings = ["[Resolve]", "DNSStubListener=no", "DNSStubListenerExtra="];
    let fix = Fix::new(
        Affects::Node,
        "turn systemd-resolved's stub listener off; the host then asks its upstream servers \
         directly",
    )
    .run(
        files::create("/etc/systemd/resolved.conf.d/zz-no-stub.conf", &settings)
            .on_system_files(facts),
    );
    let hosts_own = facts
        .resolver
        .get()
        .and_then(|resolver| resolver.hosts_own());
    let names_the_stub =
        hosts_own.is_none_or(|conf| conf.inherited().iter().any(IpAddr::is_loopback));
    fix.run_all(names_the_stub.then(|| {
        files::replace_with_link("/etc/resolv.conf", RESOLVED_UPSTREAMS).on_system_files(facts)
    }))
    .run(units::restart(facts, &system_unit("systemd-resolved")))
}

fn dnsmasq_fix(
    facts: &Facts,
    holder: &Holder,
    unit: &Unit,
    socket: &Socket,
    wanted: &[IpAddr],
) -> Option<Fix> {
    let file = holder.config_file.as_ref()?;
    let fix = if !wanted.is_empty() && socket.address.is_unspecified() {
        let links = facts.network.each(|network| &network.links);
        let link = links.into_iter().find(|link| {
            link.addresses
                .iter()
                .any(|own| wanted.contains(&own.addr()))
        });
        let except = format!(
            "except-interface={}",
            link.map_or("nodelocaldns", |link| &link.name)
        );
        Fix::new(
            Affects::Node,
            "make dnsmasq bind single addresses, and leave out the pod's",
        )
        .run(
            files::append(
                file,
                &["bind-interfaces", &except],
                &format!("^{}$", files::pattern(&except)),
            )
            .in_node(facts),
        )
    } else {
        let edit = |old: &str, new: &str| {
            format!(
                "grep -rls '^{old}' {} /etc/dnsmasq.d | xargs -r sed -i --follow-symlinks \
                 's/^{old}/{new}/'",
                quote(file)
            )
        };
        Fix::new(
            Affects::Node,
            "turn dnsmasq's DNS off; its DHCP and TFTP go on",
        )
        // dnsmasq refuses to start with two `port` lines.
        .run(
            files::edit(
                Edit::adding(
                    format_args!("{file} and /etc/dnsmasq.d"),
                    ["#node53 port=..."],
                )
                .replacing(["port=..."]),
                edit("port=[^0]", "#node53 &"),
                edit("#node53 ", ""),
            )
            .in_node(facts),
        )
        .run(files::append(file, &["port=0"], "^port=0").in_node(facts))
        .risk(LOSES_RESOLVER)
    };
    Some(fix.run(units::restart(facts, unit)))
}

fn socket_unit_fix(facts: &Facts, socket: &Socket, holder: &Holder) -> Fix {
    let service = holder
        .unit
        .as_ref()
        .filter(|_| kind(holder) != HolderKind::SocketActivation);
    Fix::new(
        Affects::Node,
        "stop the socket unit, which holds the port even while its service is down",
    )
    .run(units::disable_socket_units(socket.port).in_node(facts))
    .run_all(service.map(|unit| Step::renew(systemctl(facts, "stop", unit))))
    .risk(LOSES_RESOLVER)
}
