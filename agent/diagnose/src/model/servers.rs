//! A DNS server in its pod.

use node53_facts::{
    DnsPod, DnsRole, DnsServer, Exit, Facts, Listener, LogLine, Pod, Protocol, ServerBlock, Signal,
    Socket, Upstream, known::dns::server_name,
};

/// A server that dies within this time of its start has not yet outlived its last failure.
const SETTLING: jiff::SignedDuration = jiff::SignedDuration::from_secs(5);
/// client-go retries, and logs again, well within this time.
const LINE_LIFETIME: jiff::SignedDuration = jiff::SignedDuration::from_secs(120);

/// A container that serves DNS, together with its pod and the node's facts.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    facts: &'a Facts,
    pub dns: &'a DnsPod,
    pub container: &'a DnsServer,
}

pub(super) fn all(facts: &Facts) -> impl Iterator<Item = Server<'_>> {
    facts.dns_pods.iter().flat_map(move |dns| {
        dns.servers.iter().map(move |container| Server {
            facts,
            dns,
            container,
        })
    })
}

impl<'a> Server<'a> {
    pub fn pod(&self) -> &'a Pod {
        &self.dns.pod
    }

    /// As a finding names it.
    pub fn subject(&self) -> String {
        format!("pod/{}", self.pod().full_name())
    }

    pub fn name(&self) -> &'static str {
        server_name(self.container.kind)
    }

    pub fn owns(&self, socket: &Socket) -> bool {
        socket
            .holders
            .iter()
            .any(|holder| holder.pod_uid.as_ref() == Some(&self.pod().uid))
    }

    /// The addresses and ports that it wants.
    pub fn listeners(&self) -> std::slice::Iter<'a, Listener> {
        self.container.listeners.iter()
    }

    /// Whether it runs, and is not seen to lack a port that it wants.
    pub fn is_listening(&self) -> bool {
        let is_on_host = self.pod().host_network;
        let sockets = if is_on_host {
            &self.facts.sockets
        } else {
            &self.dns.sockets
        };
        let may_own =
            |socket: &Socket| !is_on_host || self.owns(socket) || socket.holders.error().is_some();
        let has_port = |port| {
            sockets.error().is_some()
                || sockets.iter().any(|socket| {
                    (socket.port, socket.protocol) == (port, Protocol::Tcp) && may_own(socket)
                })
        };
        let listeners = &self.container.listeners;
        self.container.exit.is_none()
            && !listeners.is_empty()
            && listeners.iter().all(|listener| has_port(listener.port))
    }

    /// The blocks of its Corefile, as far as that is known.
    pub fn blocks(self) -> impl Iterator<Item = &'a ServerBlock> {
        self.container.corefile.each(|corefile| &corefile.servers)
    }

    /// Whether it is a pod of the DNS Service, and no cache.
    pub fn is_cluster_dns(&self) -> bool {
        self.pod().dns_role == Some(DnsRole::Cluster)
    }

    pub fn just_started(&self) -> bool {
        self.container
            .started_at
            .is_none_or(|at| self.facts.collected_at.duration_since(at) < SETTLING)
    }

    /// How the last attempt ended, with its matching lines, until a new attempt has outlived that
    /// failure.
    fn last_attempt(&self) -> Option<(&'a Exit, &'a [LogLine])> {
        match (&self.container.exit, &self.container.previous) {
            (Some(exit), _) => Some((exit, self.container.log.list().unwrap_or_default())),
            (None, Some((exit, log))) if self.just_started() && !self.is_listening() => {
                Some((exit, log))
            }
            _ => None,
        }
    }

    pub fn last_exit(&self) -> Option<&'a Exit> {
        self.last_attempt().map(|(exit, _)| exit)
    }

    pub fn last_log_lines(&self) -> &'a [LogLine] {
        self.last_attempt().map_or(&[], |(_, log)| log)
    }

    /// Its last log lines, and what it has logged lately.
    pub fn current_lines(&self) -> impl Iterator<Item = &'a LogLine> + use<'a> {
        let now = self.facts.collected_at;
        let is_recent = move |line: &&LogLine| {
            line.at
                .is_some_and(|at| now.duration_since(at) < LINE_LIFETIME)
        };
        self.last_log_lines()
            .iter()
            .chain(self.container.log.iter().filter(is_recent))
    }

    /// Why it still runs on an older Corefile than the one that it would start with.
    pub fn failed_reload(&self) -> Option<&'a LogLine> {
        let once = self
            .container
            .log
            .iter()
            .find(|line| line.signal == Signal::ReloadFailed { is_repeated: false });
        let lately = || {
            self.current_lines()
                .find(|line| line.signal == Signal::ReloadFailed { is_repeated: true })
        };
        once.or_else(lately).filter(|_| self.is_listening())
    }

    pub fn exited_with(&self, wanted: impl Fn(Signal) -> bool) -> Option<&'a LogLine> {
        self.last_log_lines()
            .iter()
            .find(|line| wanted(line.signal))
    }

    /// Whether its upstreams are the pod's resolv.conf; `None` when its Corefile does not settle
    /// that.
    pub fn uses_resolv_conf(&self) -> Option<bool> {
        forwards_to_resolv_conf(self.container.corefile.get()?)
    }
}

pub fn forwards_to_resolv_conf(corefile: &node53_facts::Corefile) -> Option<bool> {
    let mut upstreams = corefile
        .servers
        .iter()
        .flat_map(|server| &server.forwards)
        .flat_map(|forward| &forward.to);
    let uses = upstreams
        .any(|upstream| matches!(upstream, Upstream::File(path) if path == "/etc/resolv.conf"));
    (uses || !corefile.incomplete).then_some(uses)
}
