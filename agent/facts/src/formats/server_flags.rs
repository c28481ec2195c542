//! What a DNS server's flags say about where it listens, forwards and finds the API server.

use std::net::SocketAddr;

use super::{corefile::zone_name, flags::Flags, oci::Spec};
use crate::facts::{
    CacheUpstream, Corefile, Forward, Listener, Protocol, ServerBlock, ServerKind, Upstream,
};

/// The port for zones that name none: that of the server's port flag, or else 53.
pub fn default_port(flags: &Flags) -> u16 {
    ["dns.port", "dns-port", "port", "p"]
        .iter()
        .find_map(|flag| flags.last(flag)?.parse().ok())
        .unwrap_or(53)
}

/// The addresses and ports that a server is set up to serve DNS on; empty if unknown.
pub fn listeners(kind: ServerKind, flags: &Flags, corefile: Option<&Corefile>) -> Vec<Listener> {
    let port = default_port(flags);
    let at = |addresses: Vec<&str>, port| -> Vec<Listener> {
        // CoreDNS's wildcard is a Go listener, which takes both families.
        let listener = |address: std::net::IpAddr| Listener {
            address: Some(address).filter(|ip| !ip.is_unspecified()),
            port,
        };
        match addresses.as_slice() {
            [] => vec![Listener {
                address: None,
                port,
            }],
            named => named
                .iter()
                .filter_map(|address| address.parse().ok())
                .map(listener)
                .collect(),
        }
    };
    let mut listeners = match (kind, corefile) {
        (ServerKind::NodeCache, _) if flags.last("localip").is_some() => {
            at(flags.list("localip").collect(), port)
        }
        (_, Some(corefile)) => (corefile.servers.iter())
            .flat_map(|server| {
                server
                    .zones
                    .iter()
                    .flat_map(|zone| at(server.bind.iter().map(String::as_str).collect(), zone.1))
            })
            .collect(),
        // Without its Corefile, where CoreDNS listens would be a guess.
        (_, None) => Vec::new(),
    };
    listeners.sort();
    listeners.dedup();
    listeners
}

/// The flags of dnsmasq or kube-dns, as the Corefile that would do the same.
pub fn as_corefile(kind: ServerKind, flags: &Flags) -> Corefile {
    let mut server = ServerBlock {
        zones: vec![(".".to_owned(), default_port(flags))],
        ..ServerBlock::default()
    };
    if kind == ServerKind::KubeDns {
        server
            .cluster_zones
            .push(zone_name(flags.last("domain").unwrap_or("cluster.local")));
        server.names_api = flags.last("kubecfg-file").is_some();
        return Corefile {
            servers: vec![server],
            incomplete: false,
        };
    }
    if flags.last("bind-interfaces").is_some() {
        server
            .bind
            .extend(flags.list("listen-address").map(str::to_owned));
    }
    // `/zone/address#port`, with the zone and the port optional.
    for target in flags.all("server").chain(flags.all("S")) {
        let (zones, target) = target.rsplit_once('/').unwrap_or(("", target));
        let (address, port) = target.split_once('#').unwrap_or((target, "53"));
        let to = address
            .parse()
            .ok()
            .zip(port.parse().ok())
            .map(|(address, port)| Upstream::Address(address, port));
        let zone = zone_name(zones.rsplit('/').next().unwrap_or_default());
        server.forwards.push(Forward {
            zone,
            to: to.into_iter().collect(),
            ..Forward::default()
        });
    }
    if flags.last("no-resolv").or(flags.last("R")).is_none() {
        server.forwards.push(Forward {
            zone: ".".to_owned(),
            to: vec![Upstream::File("/etc/resolv.conf".to_owned())],
            ..Forward::default()
        });
    }
    Corefile {
        servers: vec![server],
        incomplete: false,
    }
}

/// `--kube-master-url`, else the API service that kubelet put in the environment.
/// A cache's Corefile sends the cluster's domain and the reverse zones to one address. node-cache
/// fills that in at start, from the variable that kubelet sets for the Service in `-upstreamsvc`.
pub fn cache_upstream(
    flags: &Flags,
    spec: &Spec,
    corefile: Option<&Corefile>,
) -> Option<CacheUpstream> {
    let serves = |wanted: fn(&str) -> bool| {
        corefile?
            .servers
            .iter()
            .find(|block| block.zones.iter().any(|(zone, _)| wanted(zone)))
    };
    let block =
        serves(|zone| zone == "cluster.local").or_else(|| serves(|zone| zone == "in-addr.arpa"))?;
    let forward = block
        .forwards
        .first()
        .filter(|_| block.cluster_zones.is_empty())?;
    let address = match forward.to.first()? {
        &Upstream::Address(address, port) => SocketAddr::new(address, port),
        Upstream::File(_) => return None,
        Upstream::Other => {
            let service = flags
                .last("upstreamsvc")
                .unwrap_or("kube-dns")
                .replace('-', "_")
                .to_uppercase();
            SocketAddr::new(
                spec.variable(&format!("{service}_SERVICE_HOST"))?
                    .parse()
                    .ok()?,
                53,
            )
        }
    };
    let suffix = format!("_SERVICE_HOST={}", address.ip());
    let service = spec
        .process
        .env
        .iter()
        .find_map(|pair| pair.strip_suffix(&suffix))
        .filter(|name| name.len() <= 63);
    let protocol = if forward.force_tcp {
        Protocol::Tcp
    } else {
        Protocol::Udp
    };
    Some(CacheUpstream {
        address,
        protocol,
        service: service.map(|name| name.replace('_', "-").to_lowercase()),
    })
}

/// Where a DNS server connects to the API server; `None` if it does not, or that is unknown.
pub fn api_address(
    kind: ServerKind,
    flags: &Flags,
    spec: &Spec,
    corefile: Option<&Corefile>,
) -> Option<SocketAddr> {
    if let Some(url) = flags.last("kube-master-url") {
        let url: http::Uri = url.parse().ok()?;
        let port = url
            .port_u16()
            .unwrap_or(if url.scheme_str() == Some("https") {
                443
            } else {
                80
            });
        return Some(SocketAddr::new(
            url.host()?.trim_matches(['[', ']']).parse().ok()?,
            port,
        ));
    }
    let uses_service = |server: &ServerBlock| !server.cluster_zones.is_empty() && !server.names_api;
    if !corefile.map_or(kind == ServerKind::CoreDns, |corefile| {
        corefile.servers.iter().any(uses_service)
    }) {
        return None;
    }
    Some(SocketAddr::new(
        spec.variable("KUBERNETES_SERVICE_HOST")?.parse().ok()?,
        spec.variable("KUBERNETES_SERVICE_PORT")?.parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::corefile;

    #[test]
    fn the_caches_placeholder_is_the_service_that_its_flag_names() {
        let template =
            "cluster.local:53 {\n forward . __PILLAR__CLUSTER__DNS__ {\n force_tcp\n }\n}";
        let corefile = corefile::parse(template, 53, &corefile::Nowhere).unwrap();
        let mut spec = Spec::default();
        spec.process.env = [
            "KUBE_DNS_SERVICE_HOST=10.96.0.10",
            "KUBE_DNS_UPSTREAM_SERVICE_HOST=10.96.7.7",
        ]
        .map(str::to_owned)
        .into();
        let flags = Flags::parse(&["-upstreamsvc".to_owned(), "kube-dns-upstream".to_owned()]);
        let (address, service) = (
            "10.96.7.7:53".parse().unwrap(),
            Some("kube-dns-upstream".to_owned()),
        );
        assert_eq!(
            cache_upstream(&flags, &spec, Some(&corefile)),
            Some(CacheUpstream {
                address,
                protocol: Protocol::Tcp,
                service
            })
        );
    }
}
