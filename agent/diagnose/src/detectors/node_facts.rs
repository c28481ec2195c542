//! The report's `node`: the plain facts, with null for whatever could not be read.

use node53_facts::{
    Component, DnsPod, Fact, Facts, Socket,
    formats::oci::capability_names,
    known::cni::{name_of, provider_of},
    text::escaped,
};

use super::{bind, cni, holders, rootless};
use crate::{
    model::{Model, Server, winner},
    report::{
        CapabilityFacts, CniFacts, ComponentFacts, DnsContainerFacts, DnsPodFacts, HolderFacts,
        LinkFacts, NodeFacts, Port53Socket, ResolverFacts,
    },
};

pub fn describe(model: &Model) -> NodeFacts {
    let facts = model.facts;
    let processes = [
        &facts.kubelet_process,
        &facts.runtime_process,
        &facts.proxy_process,
    ];
    NodeFacts {
        member: exists(&facts.joined_at),
        distribution: facts
            .installation
            .get()
            .map(|installation| installation.distribution),
        kernel: Some(escaped(&facts.kernel)).filter(|release| !release.is_empty()),
        runtime: facts
            .runtime
            .get()
            .map(|runtime| escaped(format!("{} {}", runtime.name, runtime.version))),
        port53: facts.sockets.get().map(|all| {
            all.iter()
                .filter(|held| held.port == 53)
                .map(|held| socket(facts, held))
                .collect()
        }),
        unprivileged_port_start: facts.port_start.get().copied(),
        unprivileged_port_start_supported: exists(&facts.port_start),
        rootless: rootless::state(facts).unwrap_or_default(),
        running_in_user_namespace: (facts.cluster.node.get()).map(|node| {
            node.running_in_user_namespace
                .map_or("absent".to_owned(), |field| field.to_string())
        }),
        components: exists(&facts.kubelet_process)
            .and(exists(&facts.runtime_process))
            .map(|_| {
                processes
                    .into_iter()
                    .filter_map(Fact::get)
                    .map(component)
                    .collect()
            }),
        firewall_backends: facts
            .firewall_backends
            .get()
            .map(|all| all.iter().map(ToString::to_string).collect()),
        cni: cni_facts(model),
        resolver: facts.resolver.get().map(|resolver| ResolverFacts {
            path: escaped(&resolver.path),
            nameservers: resolver.file.get().map(|conf| conf.inherited()),
        }),
        serves_dns: facts.dns_pods.get().map(|_| {
            model
                .endpoints
                .iter()
                .any(|own| own.node.as_ref() == Some(&facts.node_name))
        }),
        dns_pods: exists(&facts.dns_pods).map(|_| {
            facts
                .dns_pods
                .iter()
                .map(|dns| dns_pod(model, dns))
                .collect()
        }),
    }
}

fn exists<T>(fact: &Fact<T>) -> Option<bool> {
    fact.known().ok().map(|value| value.is_some())
}

fn socket(facts: &Facts, socket: &Socket) -> Port53Socket {
    let link = facts
        .network
        .get()
        .zip(socket.device)
        .and_then(|(network, index)| network.link_at(index));
    let holder = |holder: &node53_facts::Holder| HolderFacts {
        pid: holder.pid,
        process: escaped(&holder.name),
        unit: holder.unit.as_ref().map(|unit| escaped(&unit.name)),
        pod: holders::pod_name(facts, holder).map(escaped),
        kind: holders::kind(holder),
    };
    Port53Socket {
        protocol: socket.protocol,
        address: socket.address,
        device: link.map(|link| escaped(&link.name)),
        uid: socket.uid,
        holders: exists(&socket.holders).map(|_| socket.holders.iter().map(holder).collect()),
    }
}

fn component(process: &Component) -> ComponentFacts {
    ComponentFacts {
        name: escaped(&process.name),
        pid: process.pid,
        user_namespace: process.user_namespace,
        host_uid: process.host_uid,
        uid_map: process
            .uid_map
            .iter()
            .map(|range| [range.inside, range.outside, range.count])
            .collect(),
    }
}

fn cni_facts(model: &Model) -> Option<CniFacts> {
    let facts = model.facts;
    let (files, config) = (facts.cni.get()?, facts.runtime_config.get()?);
    let winner = winner(files, config);
    let mut described = CniFacts {
        config_file: winner.map(|file| escaped(&file.path)),
        config_dir: escaped(&config.cni_conf_dir),
        bin_dirs: config.cni_bin_dirs.iter().map(escaped).collect(),
        loaded: facts
            .runtime
            .get()
            .map(|runtime| runtime.network_not_ready.is_none()),
        ..CniFacts::default()
    };
    let Some(setup) = &model.cni else {
        return winner
            .is_none_or(|file| file.network.error().is_none())
            .then_some(described);
    };
    let prefixes = provider_of(setup.network).map_or(&[][..], |provider| provider.links);
    let is_own = |name: &str| {
        setup.bridge().is_some_and(|bridge| bridge.name == name)
            || prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    described.links = facts.network.get().map(|network| {
        let link = |link: &node53_facts::Link| LinkFacts {
            name: escaped(&link.name),
            up: link.up,
            mtu: link.mtu,
            addresses: link.addresses.iter().map(ToString::to_string).collect(),
            routes: network
                .routes
                .iter()
                .filter(|route| route.device == Some(link.index))
                .count(),
        };
        network
            .links
            .iter()
            .filter(|link| is_own(&link.name))
            .map(link)
            .collect()
    });
    let usage = cni::leases::usage(facts, setup);
    Some(CniFacts {
        network: Some(escaped(&setup.network.name)),
        plugins: setup
            .network
            .plugins
            .iter()
            .map(|plugin| escaped(&plugin.kind))
            .collect(),
        provider: Some(escaped(name_of(setup.network))),
        addresses_in_use: usage.as_ref().map(|usage| usage.leased),
        addresses_total: usage.map(|usage| usage.total),
        ..described
    })
}

fn dns_pod(model: &Model, dns: &DnsPod) -> DnsPodFacts {
    let container = |server: Server| {
        let launch = server.container.launch.get();
        let file = launch.and_then(|launch| launch.file_capability.known().ok());
        DnsContainerFacts {
            name: escaped(&server.container.container),
            running: server.container.exit.is_none() && server.container.started_at.is_some(),
            restarts: server.container.attempt,
            uid: launch.map(|launch| launch.uid),
            no_new_privs: launch.map(|launch| launch.no_new_privs),
            capabilities: launch.map(|launch| CapabilityFacts {
                bounding: capability_names(launch.bounding),
                permitted: capability_names(launch.permitted),
                inheritable: capability_names(launch.inheritable),
                ambient: capability_names(launch.ambient),
            }),
            file_capabilities: file
                .map(|file| capability_names(file.map_or(0, |file| file.permitted))),
            may_bind: bind::may_bind(model.facts, server),
        }
    };
    DnsPodFacts {
        pod: escaped(format!("{}/{}", dns.pod.namespace, dns.pod.name)),
        host_network: dns.pod.host_network,
        addresses: dns.pod.addresses.clone(),
        unprivileged_port_start: dns.port_start.get().copied(),
        containers: model
            .servers()
            .filter(|server| server.pod().uid == dns.pod.uid)
            .map(container)
            .collect(),
    }
}
