//! Is the resolv.conf that pods inherit usable?

mod detect;
pub mod ignored;
pub mod node;
pub mod unreadable;
mod wording;

use node53_facts::{Hop, Outcome, ResolvConf, Unreadable};

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::Reason,
};

entries! {
    ResolverFileMissing =>
        "kubelet's `resolvConf` names a file that does not exist, so no pod can start.",
        "The path is looked up in kubelet's own mount namespace.",
        "Point `resolvConf` at a file that lists the real upstream servers.",
        "kubelet": "Could not open resolv conf file",
        "pod event": "Failed to create pod sandbox: open ...resolv.conf: no such file or directory";

    ResolverFileInvalid =>
        "kubelet cannot parse its `resolvConf` file, so no pod can start.",
        "The file is parsed as kubelet parses it. A `nameserver` line with no address is an error.",
        "Complete or remove the line.",
        "kubelet": "nameserver list is empty";

    ResolverLoop =>
        "The DNS server forwards queries to itself. Inside a pod, a loopback nameserver such as 127.0.0.53 is the pod, not the host.",
        "kubelet's `resolvConf` file, the pod's resolv.conf and the Corefile's `forward` are searched for loopback and cluster DNS addresses. The log is searched for `plugin/loop`.",
        "Point kubelet's `resolvConf` at a file that lists the real upstream servers, and recreate the DNS pod.",
        "CoreDNS": "plugin/loop: Loop ... detected for zone";

    ResolverEmpty =>
        "kubelet's `resolvConf` file has no nameserver, and the Corefile forwards to it.",
        "The file is parsed as kubelet parses it, and the Corefile is searched for a `forward` to it.",
        "Give the node a nameserver, or point `resolvConf` at a file that has one.",
        "CoreDNS": "plugin/forward: no nameservers found",
        "CoreDNS": "no valid upstream addresses found";

    ResolverWrongFamily =>
        "Every nameserver is IPv6 while pods have only IPv4, or the reverse.",
        "The first three nameservers are compared with the pods' addresses.",
        "Put a nameserver of the pods' family among the first three.",
        "CoreDNS": "dial udp ...:53: connect: network is unreachable";

    ResolverStale =>
        "The node's resolv.conf is correct now, but a DNS pod still has the old copy from when the pod was created.",
        "The pod's copy is compared with kubelet's file.",
        "Recreate the pod. A restart of its container keeps the old copy.",
        "CoreDNS": "plugin/loop: Loop ... detected for zone";

    ResolverLimitsExceeded =>
        "kubelet's `resolvConf` file has more entries than pods can get: 3 nameservers, or 32 search domains in 2,048 characters.",
        "The file's entries are counted, with the three search domains that the cluster adds.",
        "Put the entries that matter first.",
        "pod event": "Nameserver limits were exceeded, some nameservers have been omitted",
        "pod event": "Search Line limits were exceeded, some search paths have been omitted";

    SearchDomainWildcard =>
        "One of the node's search domains has a wildcard record, so a pod's lookup of an external name can return the wildcard's address.",
        "A nonexistent name under each search domain is queried from inside a pod.",
        "Remove the domain from kubelet's `resolvConf` file, or delete the wildcard record.";
}

pub use self::detect::Inherited;

/// Kubernetes allows 32 domains in 2,048 characters, and adds three of its own.
const SEARCH_DOMAINS: usize = 29;
const SEARCH_CHARACTERS: usize = 1_950;

pub fn detect(model: &Model) -> Result<Vec<Hypothesis>, Unreadable> {
    let inherited = Inherited::of(model)?;
    let path = &inherited.resolver.path;
    let Some(conf) = &inherited.file()? else {
        let flaw = format!("kubelet's resolver file {path} does not exist");
        return Ok(vec![wording::unusable(
            &inherited,
            Reason::ResolverFileMissing,
            flaw,
        )]);
    };
    let mut found = inherited.file_faults(conf);
    for server in model.servers() {
        if !found
            .iter()
            .any(|own| own.explains(&Effect::DnsPod(server.pod().uid.clone())))
        {
            found.extend(
                inherited
                    .other_loop(server)
                    .map(|own| own.breaks(wording::effects(&inherited, server))),
            );
        }
    }
    if let Some(line) = conf.refused_line {
        let flaw =
            format!("kubelet refuses {path}, whose line {line} says nameserver without an address");
        found.push(wording::unusable(
            &inherited,
            Reason::ResolverFileInvalid,
            flaw,
        ));
    }
    found.extend(past_limits(path, conf));
    let answered = model.probes(Hop::Wildcard).filter(|probe| {
        matches!(
            probe.outcome,
            Outcome::Answered {
                code: 0,
                records: 1..
            }
        )
    });
    found.extend(answered.map(|probe| wording::wildcard(path, &probe.question.name)));
    Ok(found)
}

fn past_limits(path: &str, conf: &ResolvConf) -> Option<Hypothesis> {
    let characters: usize = conf.search.iter().map(|domain| domain.len() + 1).sum();
    let (domains, servers) = (conf.search.len(), conf.nameservers.len());
    if domains > SEARCH_DOMAINS || characters > SEARCH_CHARACTERS {
        let message = format!(
            "{path} has {domains} search domains in {characters} characters, and pods lose the \
             last of them"
        );
        return Some(wording::past_limits(path, conf, message).breaks([Effect::SearchList]));
    }
    let message = format!("{path} has {servers} nameservers, and pods get the first three");
    (servers > ResolvConf::MAX_NAMESERVERS)
        .then(|| wording::past_limits(path, conf, message).harmless())
}
