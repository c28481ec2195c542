//! What is wrong with the resolver file, or with a DNS pod's copy of it.

use std::net::IpAddr;

use node53_facts::{
    Forward, Hop, Kubelet, Nameserver, ResolvConf, Resolver, Signal, Unreadable, Upstream,
};

use super::wording;
use crate::{
    hypothesis::Hypothesis,
    model::{Model, Server, Setup, forwards_to_resolv_conf},
};

/// What makes a resolv.conf unfit as the list of a DNS pod's upstreams.
#[derive(Clone, Copy, PartialEq)]
pub enum Defect {
    /// `every` is false when another nameserver would work.
    Loop {
        address: IpAddr,
        every: bool,
    },
    Empty,
    WrongFamily,
}

/// The resolver file on its way from kubelet into the DNS pods.
pub struct Inherited<'a> {
    pub model: &'a Model<'a>,
    pub kubelet: &'a Kubelet,
    pub resolver: &'a Resolver,
}

impl<'a> Inherited<'a> {
    pub fn of(model: &'a Model<'a>) -> Result<Self, Unreadable> {
        Ok(Self {
            model,
            kubelet: model.kubelet.as_ref().required("kubelet's settings")?,
            resolver: model
                .facts
                .resolver
                .as_ref()
                .required("kubelet's resolver file")?,
        })
    }

    /// `None` if it does not exist. With `resolvConf: ""`, kubelet hands out the loopback address.
    pub fn file(&self) -> Result<Option<ResolvConf>, Unreadable> {
        if !self.resolver.path.is_empty() {
            return Ok(self.resolver.file.known()?.cloned());
        }
        let loopback = Nameserver {
            line: 0,
            address: Some([127, 0, 0, 1].into()),
        };
        Ok(Some(ResolvConf {
            nameservers: vec![loopback],
            ..ResolvConf::default()
        }))
    }

    /// What is wrong with the file that kubelet hands out, or else with the pods' copies.
    pub fn file_faults(&self, conf: &ResolvConf) -> Vec<Hypothesis> {
        let servers = self.model.servers();
        match self.defect(conf, None) {
            Some(_) if self.no_server_uses_it() => Vec::new(),
            Some(defect) => {
                let suffering: Vec<Server> = servers
                    .filter(|&server| self.suffers(server).is_some())
                    .collect();
                vec![wording::defective(self, conf, defect, &suffering)]
            }
            None => servers
                .filter_map(|server| self.differing_copy(server, conf))
                .collect(),
        }
    }

    /// Whether a query to `address` comes back to the server, or to an ordinary DNS pod if none is
    /// given.
    fn leads_back(&self, address: IpAddr, server: Option<Server>) -> bool {
        let address = address.to_canonical();
        let is_local = address.is_loopback() || address.is_unspecified();
        match server.filter(|server| server.pod().host_network) {
            Some(server) => server
                .listeners()
                .any(|own| own.port == 53 && own.address.map_or(is_local, |own| own == address)),
            None => {
                is_local
                    || (self.kubelet.cluster_dns.value.contains(&address)
                        && !self.model.is_outside_nameserver(address))
            }
        }
    }

    /// The addresses that pods here have or would get.
    pub fn pod_addresses(&self) -> Vec<IpAddr> {
        let pods = self
            .model
            .facts
            .pods
            .iter()
            .filter(|pod| !pod.host_network)
            .flat_map(|pod| pod.addresses.iter().copied());
        let configured = self
            .model
            .cni
            .as_ref()
            .map(Setup::subnets)
            .unwrap_or_default();
        let assigned = self.model.facts.cluster.node.each(|node| &node.pod_ranges);
        pods.chain(
            configured
                .iter()
                .chain(assigned)
                .map(|subnet| subnet.addr()),
        )
        .collect()
    }

    pub fn defect(&self, conf: &ResolvConf, server: Option<Server>) -> Option<Defect> {
        let (looping, others): (Vec<IpAddr>, Vec<IpAddr>) = conf
            .inherited()
            .into_iter()
            .partition(|&address| self.leads_back(address, server));
        let own = server.map_or_else(
            || self.pod_addresses(),
            |server| {
                if server.pod().host_network {
                    Vec::new()
                } else {
                    server.pod().addresses.clone()
                }
            },
        );
        let reachable = |address: &IpAddr| {
            let has_family = own
                .iter()
                .any(|own| own.is_ipv4() == address.to_canonical().is_ipv4());
            own.is_empty() || has_family || self.has_second_link_to(*address)
        };
        let usable = others.iter().any(reachable);
        match looping.first() {
            Some(&address) => Some(Defect::Loop {
                address,
                every: !usable,
            }),
            None if others.is_empty() => Some(Defect::Empty),
            None => (!usable).then_some(Defect::WrongFamily),
        }
    }

    /// The runtime reports only the addresses of a pod's first link.
    fn has_second_link_to(&self, address: IpAddr) -> bool {
        let mut asked = self
            .model
            .path
            .on(Hop::Upstream)
            .filter(|target| target.address.ip() == address);
        let was_routed = asked.any(|target| {
            target
                .flows
                .iter()
                .any(|flow| flow.pod.is_some_and(|pod| !pod.host_network))
        });
        was_routed || (self.model.data_plane.adds_egress_link && address.is_ipv4())
    }

    /// A sound copy that differs from a file that has not changed since the pod was made is the
    /// pod's `dnsConfig`.
    fn has_own_nameservers(&self, server: Server) -> bool {
        let kubelet_started = self
            .model
            .facts
            .kubelet_process
            .get()
            .and_then(|kubelet| kubelet.started_at);
        let is_newer = [self.resolver.changed_at, kubelet_started]
            .iter()
            .all(|at| at.is_some_and(|at| at < server.pod().created_at));
        let differs = |copy: &ResolvConf| {
            self.resolver
                .file
                .get()
                .is_some_and(|file| file.inherited() != copy.inherited())
        };
        is_newer
            && self.kubelet.changed_since_start.is_none()
            && server
                .dns
                .resolv_conf
                .get()
                .is_some_and(|copy| differs(copy) && self.defect(copy, Some(server)).is_none())
    }

    /// True only when Corefiles are in sight and none of them forwards to the file.
    pub fn no_server_uses_it(&self) -> bool {
        let elsewhere = self
            .model
            .facts
            .cluster
            .corefile
            .get()
            .filter(|_| self.model.facts.dns_pods.lacks(|_| true));
        let running = self.model.servers().map(|server| {
            if self.has_own_nameservers(server) {
                Some(false)
            } else {
                server.uses_resolv_conf()
            }
        });
        let uses: Vec<_> = running
            .chain(
                self.model
                    .facts
                    .waiting_dns_pods
                    .iter()
                    .chain(elsewhere)
                    .map(forwards_to_resolv_conf),
            )
            .collect();
        !uses.is_empty() && uses.iter().all(|uses| *uses == Some(false))
    }

    /// What is wrong with the server's own copy, if that breaks it now.
    fn suffers(&self, server: Server) -> Option<Defect> {
        let died_of_it = server
            .exited_with(|signal| matches!(signal, Signal::Loop | Signal::NoNameservers))
            .is_some();
        let uses_it = server.uses_resolv_conf().unwrap_or(died_of_it);
        let defect = self.defect(
            server.dns.resolv_conf.get().filter(|_| uses_it)?,
            Some(server),
        )?;
        (died_of_it || !matches!(defect, Defect::Loop { every: false, .. })).then_some(defect)
    }

    fn differing_copy(&self, server: Server, source: &ResolvConf) -> Option<Hypothesis> {
        let copy = server.dns.resolv_conf.get()?;
        if copy.inherited() == source.inherited() || self.has_own_nameservers(server) {
            return None;
        }
        let defect = self.suffers(server);
        if defect.is_some()
            && !copy.inherited().is_empty()
            && copy.inherited() == self.kubelet.cluster_dns.value
        {
            return Some(wording::cluster_first(self, server));
        }
        (defect.is_some() || server.uses_resolv_conf() == Some(true))
            .then(|| wording::stale(self, server, copy, source, defect))
    }

    /// The addresses of a `forward` that lead back to the server.
    fn looping(&self, server: Server, forward: &Forward) -> Vec<IpAddr> {
        let addresses = forward.to.iter().filter_map(|upstream| match *upstream {
            Upstream::Address(address, 53) => Some(address),
            _ => None,
        });
        addresses
            .filter(|&address| self.leads_back(address, Some(server)))
            .collect()
    }

    /// A loop that the resolver files do not explain.
    pub fn other_loop(&self, server: Server) -> Option<Hypothesis> {
        let is_logged = server
            .exited_with(|signal| signal == Signal::Loop)
            .is_some();
        for forward in server
            .container
            .forwards()
            .filter(|_| server.is_cluster_dns())
        {
            let looping = self.looping(server, forward);
            let is_certain =
                is_logged || (forward.zone == "." && looping.len() == forward.to.len());
            if is_certain && let Some(&address) = looping.first() {
                return Some(wording::corefile_loop(server, forward.line, address));
            }
        }
        is_logged.then(|| wording::upstream_loop(server))
    }
}
