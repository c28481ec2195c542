//! Is the resolv.conf that pods inherit usable?

mod detect;
pub mod ignored;
mod wording;

use node53_facts::Unreadable;

use self::detect::Fault;
use crate::{hypothesis::Hypothesis, model::Model};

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

pub fn detect(model: &Model) -> Result<Vec<Hypothesis>, Unreadable> {
    let inherited = Inherited::of(model)?;
    let Some(conf) = &inherited.file()? else {
        return Ok(vec![wording::word(&inherited, Fault::FileMissing)]);
    };
    let mut faults = inherited.file_faults(conf);
    if !faults.iter().any(Fault::stops_a_server) {
        faults.extend(
            model
                .servers()
                .filter_map(|server| inherited.other_loop(server)),
        );
    }
    faults.extend(
        detect::past_limits(conf)
            .into_iter()
            .chain(detect::wildcards(model.facts)),
    );
    Ok(faults
        .into_iter()
        .map(|fault| wording::word(&inherited, fault))
        .collect())
}
