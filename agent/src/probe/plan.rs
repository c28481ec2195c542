//! Which probes to send. Pure.
//!
//! A round has two waves and at most twelve probes. The second wave repeats what failed, from another pod
//! where there is one; if nothing failed, it has room for the rare probes.

use std::net::{IpAddr, SocketAddr};

use crate::{
    diagnose::{Selection, hops},
    facts::{DnsPod, DnsRole, Facts, Hop, Outcome, Pod, Protocol, Question, Upstream},
    known::dns::PLAIN_HANDLERS,
    report::CheckId,
};

pub const ROUND_LIMIT: usize = 12;
const FIRST_WAVE: usize = 8;

fn question(hop: Hop, pod: Option<&Pod>, target: SocketAddr, protocol: Protocol, name: &str) -> Question {
    Question { hop, pod_uid: pod.map(|pod| pod.uid.clone()), target, protocol, name: name.to_owned() }
}

fn has_family(pod: &Pod, address: IpAddr) -> bool {
    pod.host_network || pod.addresses.iter().any(|own| own.is_ipv4() == address.is_ipv4())
}

/// `count` of the items, starting further on in each round.
fn in_turn<T: Clone>(items: &[T], count: usize, turn: usize) -> Vec<T> {
    items.iter().cycle().skip(turn % items.len().max(1)).take(count.min(items.len())).cloned().collect()
}

/// The pods to ask from, best first: each from another namespace where possible, since a NetworkPolicy covers
/// a namespace. A DNS pod comes late, because its queries may only turn round and come back to it.
pub fn witnesses(facts: &Facts) -> Vec<&Pod> {
    let is_fit = |pod: &&Pod| {
        !pod.host_network
            && !pod.addresses.is_empty()
            && !pod.meshed
            && PLAIN_HANDLERS.contains(&pod.runtime_handler.as_str())
    };
    let mut pods: Vec<&Pod> = facts.pods.items().iter().filter(is_fit).collect();
    pods.sort_by_key(|pod| (pod.dns_role.is_some(), pod.namespace != "kube-system", pod.created_at));
    let mut chosen: Vec<&Pod> = Vec::new();
    while chosen.len() < 3 && !pods.is_empty() {
        let rank = |pod: &Pod| {
            (
                chosen.iter().any(|other| other.namespace == pod.namespace),
                !chosen.is_empty() && pod.namespace != "kube-system",
            )
        };
        let best = (0..pods.len()).min_by_key(|&index| rank(pods[index])).unwrap_or_default();
        chosen.push(pods.remove(best));
    }
    chosen
}

fn cluster_name(facts: &Facts) -> String {
    let served = facts.cluster.corefile.get().and_then(|corefile| corefile.cluster_domains().next());
    let configured = facts.kubelet.get().map(|kubelet| kubelet.cluster_domain.value.trim_matches('.'));
    let configured = served.filter(|_| !settings_are_in_force(facts)).or(configured);
    format!("kubernetes.default.svc.{}", configured.filter(|domain| !domain.is_empty()).unwrap_or("cluster.local"))
}

/// A file that kubelet has not read yet says nothing about running pods, so then the cluster's own word is taken.
fn settings_are_in_force(facts: &Facts) -> bool {
    facts.kubelet.get().is_some_and(|kubelet| kubelet.changed_since_start.is_none())
}

pub fn cluster_dns(facts: &Facts) -> &[IpAddr] {
    let configured = facts.kubelet.get().map_or(&[][..], |kubelet| &kubelet.cluster_dns.value);
    let is_cache = |address: &IpAddr| facts.network.get().is_some_and(|network| network.is_local(*address));
    match facts.cluster.dns_service.get() {
        Some(service) if !settings_are_in_force(facts) && !configured.iter().any(is_cache) => &service.addresses,
        _ => configured,
    }
}

/// The servers that a DNS pod asks about outside names. Those that cannot work are the resolver check's.
fn upstreams(facts: &Facts, dns: &DnsPod) -> Vec<SocketAddr> {
    let forwards = dns.servers.iter().flat_map(|server| server.forwards()).filter(|forward| forward.zone == ".");
    let inherited = dns.resolv_conf.get().map(|conf| conf.inherited()).unwrap_or_default();
    let mut found = Vec::new();
    for upstream in forwards.flat_map(|forward| &forward.to) {
        match upstream {
            Upstream::Address(address, port) => found.push(SocketAddr::new(*address, *port)),
            Upstream::File(path) if path == "/etc/resolv.conf" => {
                found.extend(inherited.iter().map(|&address| SocketAddr::new(address, 53)))
            }
            _ => {}
        }
    }
    let is_elsewhere = |ip: IpAddr| !ip.is_loopback() && !ip.is_unspecified() && !cluster_dns(facts).contains(&ip);
    let needs_no_zone = |ip: IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    found.retain(|server| is_elsewhere(server.ip()) && needs_no_zone(server.ip()) && has_family(&dns.pod, server.ip()));
    found.dedup();
    found
}

/// A local resolver that NAT could rob of its queries: the one that the host names, else any on loopback.
fn host_resolver(facts: &Facts) -> Option<IpAddr> {
    let named =
        facts.resolver.get().and_then(|resolver| resolver.hosts_own()).map(|conf| conf.inherited()).unwrap_or_default();
    let held = || {
        facts
            .sockets
            .items()
            .iter()
            .filter(|socket| socket.port == 53 && socket.protocol == Protocol::Udp)
            .map(|socket| socket.address)
    };
    let is_held = |address: &IpAddr| address.is_loopback() && held().any(|own| own == *address || own.is_unspecified());
    named.into_iter().chain(held()).chain([IpAddr::from([127, 0, 0, 1])]).find(is_held)
}

fn follows_path(selection: &Selection) -> bool {
    [CheckId::ClusterDns, CheckId::Path, CheckId::Network].into_iter().any(|check| selection.includes(check))
}

pub fn first_wave(facts: &Facts, selection: &Selection, turn: usize) -> Vec<Question> {
    let (mut urgent, mut further) = (Vec::new(), Vec::new());
    let name = cluster_name(facts);
    let witnesses = witnesses(facts);
    let from_witness = |hop, target: SocketAddr, protocol| {
        let pod = witnesses.iter().find(|pod| has_family(pod, target.ip()))?;
        Some(question(hop, Some(pod), target, protocol, &name))
    };
    if follows_path(selection) {
        for (index, &address) in cluster_dns(facts).iter().take(2).enumerate() {
            let target = SocketAddr::new(address, 53);
            // If no pod has the address's family, that is the fault.
            let anyway = || {
                Some(question(
                    Hop::Service,
                    Some(witnesses.first().filter(|_| index == 0)?),
                    target,
                    Protocol::Udp,
                    &name,
                ))
            };
            urgent.extend(from_witness(Hop::Service, target, Protocol::Udp).or_else(anyway));
            if index == 0 { &mut urgent } else { &mut further }.extend(from_witness(
                Hop::Service,
                target,
                Protocol::Tcp,
            ));
        }
        let endpoints: Vec<SocketAddr> = hops::endpoints(facts).into_iter().map(|endpoint| endpoint.address).collect();
        urgent.extend(
            in_turn(&endpoints, 2, turn)
                .into_iter()
                .filter_map(|target| from_witness(Hop::Endpoint, target, Protocol::Udp)),
        );
        further.extend(
            in_turn(&endpoints, 1, turn)
                .into_iter()
                .filter_map(|target| from_witness(Hop::Endpoint, target, Protocol::Tcp)),
        );

        let mut dns_pods: Vec<&DnsPod> = facts.dns_pods.items().iter().filter(|dns| !dns.servers.is_empty()).collect();
        dns_pods.sort_by_key(|dns| (dns.pod.dns_role != Some(DnsRole::Cluster), dns.pod.created_at));
        if let Some(dns) = dns_pods.first() {
            let api = dns.servers.iter().find_map(|server| server.api);
            urgent.extend(api.map(|target| question(Hop::Api, Some(&dns.pod), target, Protocol::Tcp, "api")));
            let force_tcp = dns
                .servers
                .iter()
                .flat_map(|server| server.forwards())
                .any(|forward| forward.zone == "." && forward.force_tcp);
            let protocol = if force_tcp { Protocol::Tcp } else { Protocol::Udp };
            let upstreams = in_turn(&upstreams(facts, dns), 3, turn);
            urgent.extend(
                upstreams.into_iter().map(|target| question(Hop::Upstream, Some(&dns.pod), target, protocol, ".")),
            );
        }
    }
    let resolver = host_resolver(facts).filter(|_| selection.includes(CheckId::Port53) && facts.pods.get().is_some());
    let resolver = resolver
        .map(|address| question(Hop::HostResolver, None, SocketAddr::new(address, 53), Protocol::Udp, "localhost"));
    urgent.into_iter().chain(further).take(FIRST_WAVE).chain(resolver).collect()
}

/// Repeats what failed. One lost packet, or one pod's NetworkPolicy, is no fault of the node.
pub fn confirmations(facts: &Facts) -> Vec<Question> {
    let witnesses = witnesses(facts);
    let mut failed: Vec<hops::Target> =
        hops::targets(facts).into_iter().filter(|target| target.is_on_path() && target.failure().is_some()).collect();
    // First one of each hop, and only then a hop's other addresses.
    let ranks: Vec<usize> = (0..failed.len())
        .map(|index| failed[..index].iter().filter(|earlier| earlier.hop() == failed[index].hop()).count())
        .collect();
    let (mut urgent, mut further) = (Vec::new(), Vec::new());
    for (target, rank) in failed.drain(..).zip(ranks) {
        let asked = &target.probes[0].question;
        let again = |pod: Option<&Pod>| Question { pod_uid: pod.map(|pod| pod.uid.clone()), ..asked.clone() };
        let queue = if rank == 0 { &mut urgent } else { &mut further };
        if matches!(asked.hop, Hop::Service | Hop::Endpoint) {
            let mut others = witnesses
                .iter()
                .filter(|pod| Some(&pod.uid) != asked.pod_uid.as_ref() && has_family(pod, asked.target.ip()));
            let is_wrong_source = matches!(target.probes[0].outcome, Outcome::WrongSource(_));
            queue
                .push(others.next().filter(|_| !is_wrong_source).map_or_else(|| asked.clone(), |pod| again(Some(pod))));
            further
                .extend(others.next().filter(|_| rank == 0 && asked.hop == Hop::Service).map(|pod| again(Some(pod))));
        } else {
            queue.push(asked.clone());
            // Whether the node itself gets through tells a dead server from a broken way out.
            urgent.extend((asked.hop == Hop::Upstream && rank == 0).then(|| again(None)));
        }
    }
    urgent.sort_by_key(|question| question.hop == Hop::Endpoint);
    urgent.into_iter().chain(further).take(ROUND_LIMIT.saturating_sub(facts.probes.items().len())).collect()
}

/// The probes that the daemon sends hourly. They mean something only while the plain ones work.
pub fn rare(facts: &Facts, selection: &Selection, turn: usize) -> Vec<Question> {
    let (witnesses, targets) = (witnesses(facts), hops::targets(facts));
    let mut questions = Vec::new();
    let is_remote = |probe: &&crate::facts::Probe| {
        facts.pods.items().iter().all(|pod| !pod.addresses.contains(&probe.question.target.ip()))
    };
    let answered = targets
        .iter()
        .filter(|target| target.hop() == Hop::Endpoint && target.protocol() == Protocol::Udp)
        .filter_map(hops::Target::success);
    if let Some(small) = answered.into_iter().find(is_remote).filter(|_| selection.includes(CheckId::Network)) {
        let large = Question { hop: Hop::LargePacket, ..small.question.clone() };
        questions.extend([large.clone(), large]);
    }
    let working = targets.iter().filter(|target| target.hop() == Hop::Service).find_map(hops::Target::success);
    let pod = working
        .and_then(|probe| witnesses.iter().find(|pod| Some(&pod.uid) == probe.question.pod_uid.as_ref()))
        .or(witnesses.first());
    let service = cluster_dns(facts)
        .first()
        .filter(|_| selection.includes(CheckId::Resolver) && (working.is_some() || !follows_path(selection)));
    if let Some((pod, &service)) = pod.zip(service) {
        let domains =
            facts.resolver.get().and_then(|resolver| resolver.file.get()).map_or(&[][..], |conf| &conf.search);
        let ask =
            |domain: String| question(Hop::Wildcard, Some(pod), SocketAddr::new(service, 53), Protocol::Udp, &domain);
        questions.extend(in_turn(domains, 6, turn).into_iter().map(ask));
    }
    questions.truncate(ROUND_LIMIT.saturating_sub(facts.probes.items().len()));
    questions
}
