//! Is the resolv.conf that pods inherit usable?

mod detect;
mod wording;

use node53_facts::{Nameserver, ResolvConf, text::list};

use self::detect::{Fault, Inherited};
use super::{Notes, Outcome, Verdict};
use crate::{model::Model, report::Severity};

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

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let facts = model.facts;
    let kubelet = model.kubelet.as_ref().required("kubelet's settings")?;
    let resolver = facts
        .resolver
        .as_ref()
        .required("kubelet's resolver file")?;
    let inherited = Inherited {
        model,
        kubelet,
        resolver,
    };
    notes.optional("the DNS pods' copies", &facts.dns_pods);
    for server in model.servers() {
        notes.optional(
            &format!("the Corefile of {}", server.pod().name),
            &server.container.corefile,
        );
        notes.optional(
            &format!("the resolv.conf of {}", server.pod().name),
            &server.dns.resolv_conf,
        );
    }
    if let Some(file) = &kubelet.changed_since_start {
        notes.unverified(format!(
            "whether kubelet uses {file} as it is now: it changed after kubelet started"
        ));
    }
    // With `resolvConf: ""`, kubelet hands out the loopback address.
    let none = ResolvConf {
        nameservers: vec![Nameserver {
            line: 0,
            address: Some([127, 0, 0, 1].into()),
        }],
        ..ResolvConf::default()
    };
    let path = &resolver.path;
    let Some(conf) = (if path.is_empty() {
        Some(&none)
    } else {
        resolver.file.known()?
    }) else {
        notes.add(wording::word(&inherited, Fault::FileMissing));
        return Ok(Verdict::Verified(format!("{path} does not exist")));
    };
    notes.add_all(
        inherited
            .file_faults(conf)
            .into_iter()
            .map(|fault| wording::word(&inherited, fault)),
    );
    if notes
        .findings
        .iter()
        .all(|finding| finding.severity != Severity::Failing)
    {
        let loops = model
            .servers()
            .filter_map(|server| inherited.other_loop(server));
        notes.add_all(loops.map(|fault| wording::word(&inherited, fault)));
    }
    let others = detect::past_limits(conf)
        .into_iter()
        .chain(detect::wildcards(facts));
    notes.add_all(others.map(|fault| wording::word(&inherited, fault)));
    if notes
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Warning)
    {
        // Whether it is more than a warning depends on the pods.
        facts.dns_pods.known()?;
    }
    let is_unused = inherited.defect(conf, None).is_some() && inherited.no_server_uses_it();
    let remark = if is_unused {
        ", which the Corefile does not use"
    } else {
        ""
    };
    Ok(Verdict::Verified(format!(
        "{path}: {}{remark}",
        list(conf.inherited())
    )))
}
