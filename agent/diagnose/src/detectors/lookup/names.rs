//! The words and the fixes for an outside name that does not resolve.

use std::net::SocketAddr;

use node53_facts::{
    Hop, NOERROR, Outcome, Override,
    text::{is_in_zone, list},
};

use crate::{
    detectors::{
        corefile_words,
        steps::cluster::{edit_corefile, edit_usual_corefile},
    },
    hypothesis::{Effect, Hypothesis},
    model::lookup::{Fault, Forwarding, Lookups, Name, Purpose, Response, ResponseClass},
    report::{Affects, Evidence, Fix, Reason},
};

const DEFAULT_UPSTREAMS: [Effect; 2] = [Effect::Hop(Hop::Upstream), Effect::Upstreams];

/// It is no outage by itself: that depends on who needs the name.
pub fn word(lookups: &Lookups, name: &Name, fault: &Fault) -> Hypothesis {
    let overrides = overrides(name);
    let finding = match fault {
        Fault::Fails { upstreams } if upstreams.is_empty() && !overrides.is_empty() => {
            overridden(lookups, name, &overrides, failure(lookups, name, upstreams))
        }
        Fault::OnNodeOnly(own) if !overrides.is_empty() => {
            overridden(lookups, name, &overrides, on_node_only(lookups, name, own))
        }
        Fault::UpstreamsDisagree { knowing, denying } => {
            disagreement(lookups, name, knowing, denying)
        }
        Fault::Fails { upstreams } => failure(lookups, name, upstreams),
        Fault::NoForward(own) => no_forward(lookups, name, own),
        Fault::OnNodeOnly(own) => on_node_only(lookups, name, own),
        Fault::Unknown => not_found(name),
    };
    let found = finding
        .with_evidence(evidence(name))
        .with_evidence(logged(lookups, &name.text));
    let found = match fault {
        // Its upstreams answer, so it is the server that is unwell.
        Fault::Fails { upstreams } if upstreams.is_empty() => found
            .breaks([Effect::Errors])
            .depends_on([Effect::Hop(Hop::Endpoint)]),
        Fault::Fails { .. } => found.breaks([Effect::Errors]),
        _ => found,
    };
    match found.reason {
        Reason::OutsideNamesFail | Reason::CorefileForwardMissing => found
            .breaks([Effect::Upstreams])
            .depends_on(DEFAULT_UPSTREAMS),
        Reason::NameResolvesOnNodeOnly => found.depends_on(DEFAULT_UPSTREAMS),
        _ => found,
    }
}

/// Where an upstream knows what cluster DNS does not, the block has kept the name from it.
fn overrides<'a>(name: &Name<'a>) -> Vec<&'a Override> {
    let is_known_upstream = name
        .by_upstreams
        .iter()
        .any(|response| name.is_known_to(response));
    let route = name.route.as_ref().filter(|_| is_known_upstream);
    route
        .zip(name.by_cluster)
        .map(|(route, response)| route.chain.lines_behind(&response.probe.outcome))
        .unwrap_or_default()
}

fn overridden(
    lookups: &Lookups,
    name: &Name,
    overrides: &[&Override],
    symptom: Hypothesis,
) -> Hypothesis {
    let message = format!(
        "{}; {}",
        symptom.message,
        corefile_words::blame(overrides, &title(name))
    );
    Hypothesis::new(symptom.reason, symptom.subject, message)
        .in_cluster()
        .with_evidence(corefile_words::evidence(overrides))
        .fix(in_corefile(lookups, corefile_words::remedy(overrides)))
}

fn title(name: &Name) -> String {
    match name.purpose {
        Purpose::Root => "outside names".to_owned(),
        Purpose::SearchDomain => format!("the search domain {}", name.text),
        Purpose::StubZone => format!("the zone {}", name.text),
        Purpose::Host => name.text.clone(),
    }
}

fn address(server: SocketAddr) -> String {
    if server.port() == 53 {
        server.ip().to_string()
    } else {
        server.to_string()
    }
}

fn said(response: &Response) -> String {
    match response.probe.outcome {
        Outcome::Answered {
            code: NOERROR,
            records: 0,
        } => "NOERROR, no record".to_owned(),
        ref other => other.to_string(),
    }
}

/// The Corefile's block, and what each server says.
pub fn evidence(name: &Name) -> Vec<Evidence> {
    let asked = if name.text == "." {
        "the root zone"
    } else {
        &name.text
    };
    let response_of = |whose: &str, sender: &str, response: &Response| {
        Evidence::observed(
            format_args!("{asked}, of {whose} {}{sender}", address(response.server())),
            said(response),
        )
    };
    let mut evidence = Vec::from_iter(
        name.by_cluster
            .map(|response| response_of("cluster DNS at", "", &response)),
    );
    evidence.extend(name.route.as_ref().map(|route| match route.chain.forward {
        Some(forward) => {
            let place = if forward.line == 0 {
                "dnsmasq's flags".to_owned()
            } else {
                corefile_words::place(&forward.file, forward.line)
            };
            let servers = list(route.upstreams.iter().copied().map(address));
            let servers = match (
                route.upstreams.is_empty(),
                route.names_upstreams(),
                name.has_server_here,
            ) {
                (true, ..) => {
                    "servers that node53 does not probe, such as those that speak TLS".to_owned()
                }
                (_, true, _) => servers,
                (_, false, true) => format!("/etc/resolv.conf: {servers}"),
                (_, false, false) => format!("/etc/resolv.conf, which on this node has {servers}"),
            };
            Evidence::observed(
                place,
                format_args!("the zone {} is forwarded to {servers}", route.zone),
            )
        }
        None => Evidence::observed(
            "Corefile",
            format_args!("no forward in the block for {} takes it", route.zone),
        ),
    }));
    let sender = if name.has_server_here {
        " from the DNS pod"
    } else {
        " from the node"
    };
    evidence.extend(
        name.by_upstreams
            .iter()
            .map(|response| response_of("the upstream", sender, response)),
    );
    evidence.extend(
        name.by_nameservers
            .iter()
            .map(|response| response_of("the node's nameserver", "", response)),
    );
    evidence
}

/// What a DNS pod here has logged about the name.
pub fn logged(lookups: &Lookups, name: &str) -> Option<Evidence> {
    let error = lookups.model.facts.logged_errors.get(name)?;
    Some(Evidence::observed("the DNS pod's log", error))
}

pub fn in_corefile(lookups: &Lookups, summary: impl std::fmt::Display) -> Fix {
    let pod = lookups.forwarding.as_ref().and_then(Forwarding::pod);
    Fix::new(Affects::Cluster, summary).run(pod.map_or_else(edit_usual_corefile, edit_corefile))
}

/// The zone that a block for this name would have.
fn own_block(name: &Name, server: SocketAddr) -> String {
    let parent = name
        .text
        .split_once('.')
        .map(|(_, parent)| parent)
        .filter(|parent| parent.contains('.'));
    let zone = parent
        .filter(|_| name.purpose == Purpose::Host)
        .unwrap_or(&name.text);
    stub_zone(zone, server)
}

fn stub_zone(zone: &str, server: SocketAddr) -> String {
    format!(
        "add a block to the Corefile: {zone}:53 {{ forward . {} }}, with the forward on a line of \
         its own",
        address(server)
    )
}

fn disagreement(
    lookups: &Lookups,
    name: &Name,
    knowing: &Response,
    denying: &Response,
) -> Hypothesis {
    let (good, bad) = (address(knowing.server()), address(denying.server()));
    let message = format!(
        "pods resolve {} only sometimes: cluster DNS picks an upstream at random, and {good} knows \
         it while {bad} answers {}",
        title(name),
        said(denying)
    );
    let is_first = name
        .by_upstreams
        .first()
        .is_some_and(|first| first.server() == knowing.server());
    let in_order = format!(
        "add policy sequential to the block of the Corefile's forward, so that {good} is asked \
         first"
    );
    let is_root_route = name.purpose != Purpose::Root && !name.is_in_stub_zone();
    Hypothesis::new(Reason::UpstreamsDisagree, "upstreams", message)
        .in_cluster()
        .fixes(is_root_route.then(|| in_corefile(lookups, own_block(name, knowing.server()))))
        .fixes(is_first.then(|| in_corefile(lookups, in_order)))
        .fix(Fix::new(
            Affects::Cluster,
            format_args!("take {bad} out of the upstreams, or make it answer as {good} does"),
        ))
}

fn failure(lookups: &Lookups, name: &Name, upstreams: &[Response]) -> Hypothesis {
    let zone = name.route.as_ref().map_or(".", |route| route.zone);
    let (reason, subject, what) = match zone {
        "." => (Reason::OutsideNamesFail, "upstream".to_owned(), title(name)),
        _ => (
            Reason::ForwardedZoneFails,
            format!("zone/{zone}"),
            format!("the zone {zone}"),
        ),
    };
    let servers = list(upstreams.iter().map(|response| address(response.server())));
    let does = |response: &Response| match response.class {
        ResponseClass::Silence => format!("gives no answer for {what}: {}", said(response)),
        _ => format!("answers {} for {what}", said(response)),
    };
    let (message, fix) = match (upstreams.first(), name.by_cluster) {
        (Some(first), _) => (
            format!("the upstream {servers} of cluster DNS {}", does(first)),
            match name.has_named_upstreams() {
                true => in_corefile(
                    lookups,
                    format_args!("repair {servers}, or take it out of the Corefile's forward"),
                ),
                false => Fix::new(
                    Affects::Cluster,
                    format_args!(
                        "repair {servers}, or give kubelet a resolvConf without it and recreate \
                         the DNS pods"
                    ),
                ),
            },
        ),
        (None, response) => (
            format!(
                "cluster DNS {}",
                response.map_or(format!("fails for {what}"), |response| does(&response))
            ),
            match name.has_server_here {
                true => in_corefile(
                    lookups,
                    "look at the Corefile's block for it, and at the DNS pod's log",
                ),
                false => Fix::new(
                    Affects::Cluster,
                    "run node53 check on a DNS pod's node, which can read the Corefile and ask \
                     each upstream",
                ),
            },
        ),
    };
    // A server here may owe its silence to this node's network, and its upstreams to this node's
    // file.
    let is_answer = upstreams
        .first()
        .is_some_and(|response| response.class != ResponseClass::Silence);
    let is_clusters = !name.has_server_here || (is_answer && name.has_named_upstreams());
    let claim = Hypothesis::new(reason, subject, message);
    claim.in_cluster_if(is_clusters).fix(fix)
}

fn no_forward(lookups: &Lookups, name: &Name, own: &Response) -> Hypothesis {
    let forwards = name
        .route
        .as_ref()
        .and_then(|route| route.chain.block)
        .into_iter()
        .flat_map(|(_, block)| &block.forwards);
    let mut excepted =
        forwards.flat_map(|forward| forward.except.iter().map(move |zone| (forward.line, zone)));
    let (flaw, fix) = match excepted.find(|(_, zone)| is_in_zone(&name.text, zone)) {
        Some((line, zone)) => (
            format!(
                "the Corefile's forward on line {line} has except {zone}, and no other takes {}",
                title(name)
            ),
            format!(
                "take {zone} out of that except, or {}",
                own_block(name, own.server())
            ),
        ),
        None => (
            format!("the Corefile has no forward for {}", title(name)),
            "add the line forward . /etc/resolv.conf to the Corefile's block .:53".to_owned(),
        ),
    };
    let message = format!(
        "{flaw}, while the node's nameserver {} answers",
        address(own.server())
    );
    Hypothesis::new(Reason::CorefileForwardMissing, "corefile", message)
        .in_cluster()
        .fix(in_corefile(lookups, fix))
}

fn on_node_only(lookups: &Lookups, name: &Name, own: &Response) -> Hypothesis {
    let server = address(own.server());
    let answer = name.by_cluster.as_ref().map(said).unwrap_or_default();
    let split = lookups
        .domain_route(&name.text)
        .filter(|route| route.servers.contains(&own.server()));
    let role = split.map_or(String::new(), |route| {
        format!(", its server for {}", route.domain)
    });
    let message = format!(
        "the node resolves {} by {server}{role}, and pods get {answer}",
        title(name)
    );
    let same_server = name
        .by_upstreams
        .iter()
        .find(|response| response.server() == own.server());
    let fix = match same_server {
        Some(response) if !name.is_known_to(response) => Fix::new(
            Affects::Cluster,
            format_args!("let {server} answer the DNS pods' addresses as it does the node's"),
        ),
        Some(_) => in_corefile(
            lookups,
            "see which plugin answers before the forward, or wait for the cache to expire",
        ),
        None if own.server().ip().is_loopback() => in_corefile(
            lookups,
            format_args!(
                "find where the node's stub at {server} has the name from, such as /etc/hosts or a VPN's server, and give it to cluster DNS too"
            ),
        ),
        None if let Some(route) = split => {
            in_corefile(lookups, stub_zone(&route.domain, own.server()))
        }
        None if name.purpose == Purpose::Root => {
            in_corefile(lookups, format_args!("forward to {server} in the Corefile"))
        }
        None => in_corefile(lookups, own_block(name, own.server())),
    };
    let claim = Hypothesis::new(
        Reason::NameResolvesOnNodeOnly,
        format_args!("domain/{}", name.text),
        message,
    );
    let is_clusters = name.has_named_upstreams() && same_server.is_none();
    claim.in_cluster_if(is_clusters).fix(fix)
}

fn not_found(name: &Name) -> Hypothesis {
    let message = match name.by_cluster {
        Some(response) if response.class == ResponseClass::NoRecord => {
            format!("{} exists, and has no address", name.text)
        }
        Some(response) if !response.is_answer() => {
            format!(
                "cluster DNS answers {} for {}, as in an air gap",
                said(&response),
                name.text
            )
        }
        _ => format!("no server knows {}", name.text),
    };
    Hypothesis::new(
        Reason::NameNotFound,
        format_args!("name/{}", name.text),
        message,
    )
    .in_cluster()
    .fix(Fix::new(
        Affects::Cluster,
        "correct the name, or create its record on a server that cluster DNS forwards to",
    ))
}

pub fn air_gap(name: &Name) -> Hypothesis {
    let answer = name.by_cluster.as_ref().map(said).unwrap_or_default();
    let message = format!("cluster DNS answers {answer} for public names, as in an air gap");
    Hypothesis::new(Reason::AirGapped, "upstream", message)
        .harmless()
        .depends_on([Effect::Upstreams])
        .in_cluster()
        .with_evidence(evidence(name))
        .fix(Fix::new(
            Affects::Cluster,
            "if pods need outside names, set probe-names to them, and forward to a server that \
             has them",
        ))
}

pub fn probe_name_fails(name: &Name, is_lottery: bool) -> Hypothesis {
    let message = match name.by_cluster.filter(|_| !is_lottery) {
        Some(response) => format!("pods cannot resolve {}: {}", name.text, said(&response)),
        None => format!("pods resolve {} only sometimes", name.text),
    };
    let claim = Hypothesis::new(
        Reason::ProbeNameFails,
        format_args!("name/{}", name.text),
        message,
    )
    .breaks([Effect::RequiredName]);
    // A DNS server here may have other upstreams than those elsewhere.
    let is_clusters = !name.has_server_here
        || name
            .route
            .as_ref()
            .is_none_or(|route| route.names_upstreams());
    claim
        .in_cluster_if(is_clusters)
        .with_evidence(evidence(name))
        .fix(Fix::new(
            Affects::Cluster,
            "create the record, or correct probe-names; node53 why says more, for one pod",
        ))
}
