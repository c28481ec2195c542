//! The parts of the answer that are no judgement.

use node53_facts::{
    Fact,
    stub::{Lookup, host_name},
    text::escaped,
};

use crate::{
    model::case::{Case, SLOW},
    report::{LookupFacts, PodResolverFacts, QueryFacts},
};

/// A pod can mount any file as its resolv.conf, so only what has the form of a name is shown.
pub fn shown(name: &str) -> String {
    match name.strip_suffix('\r') {
        Some(rest) if host_name(rest).is_ok() => escaped(name),
        _ if name == "." || host_name(name).is_ok() => name.to_owned(),
        _ => "[no DNS name]".to_owned(),
    }
}

pub fn resolver(case: &Case) -> PodResolverFacts {
    let (client, config) = (&case.client, &case.lookup().config);
    PodResolverFacts {
        libraries: client.libraries(),
        programs: client.is_library_known().then(|| {
            client
                .programs
                .iter()
                .map(|(name, _)| escaped(name))
                .collect()
        }),
        nameservers: config.nameservers.clone(),
        search: config.search.iter().map(|domain| shown(domain)).collect(),
        options: config.options(),
        dns_policy: case.spec.get().map(|spec| escaped(&spec.dns_policy)),
    }
}

pub fn lookup(lookup: &Lookup) -> LookupFacts {
    let queries = lookup.sent.iter().map(|(query, reply)| QueryFacts {
        name: shown(&query.name),
        kind: query.kind,
        server: query.server,
        protocol: query.protocol,
        answer: escaped(reply.to_string()),
        seconds: reply.time.as_secs_f64(),
    });
    LookupFacts {
        library: Some(lookup.library),
        addresses: lookup.resolution.addresses().to_vec(),
        records: lookup.resolution.records().iter().map(escaped).collect(),
        resolved_as: lookup.found_as().map(shown),
        seconds: lookup.duration.as_secs_f64(),
        queries: queries.collect(),
    }
}

pub fn other_lookups(case: &Case) -> Vec<LookupFacts> {
    let result = |own: &Lookup| {
        (
            own.resolves(),
            own.found_as().map(str::to_owned),
            own.resolves() && own.duration >= SLOW,
        )
    };
    let (mut seen, mut others) = (vec![result(case.lookup())], Vec::new());
    for other in &case.lookups {
        if !seen.contains(&result(other)) {
            seen.push(result(other));
            others.push(lookup(other));
        }
    }
    others
}

pub fn unverified(case: &Case) -> Vec<String> {
    let has_loss = !case.silent_servers().is_empty() && !case.is_clean();
    let mut all = Vec::new();
    all.extend(
        case.spec
            .error()
            .map(|error| format!("the pod's spec ({error})")),
    );
    all.extend(
        case.services
            .error()
            .filter(|_| !has_loss)
            .map(|error| format!("the Services ({error})")),
    );
    match &case.policies {
        Fact::Unreadable(error) if has_loss || case.is_clean() => {
            all.push(format!("the NetworkPolicies ({error})"))
        }
        Fact::NotCollected if has_loss => all
            .push("the NetworkPolicies (kubelet may not read them; give --kubeconfig)".to_owned()),
        _ => {}
    }
    if has_loss || case.policies.get().is_some() {
        all.extend(super::policy::unread(case));
    }
    if case.client.pod.meshed {
        all.push(
            "the pod's service mesh, which may treat its programs' queries otherwise than these"
                .to_owned(),
        );
    }
    let full = case
        .lookup()
        .found_as()
        .filter(|full| *full != case.bare_name() && case.name.contains('.'));
    all.extend(full.map(|full| {
        format!(
            "dig and BusyBox's nslookup, which use no search list for this name, and need {}",
            shown(full)
        )
    }));
    all.into_iter().map(escaped).collect()
}
