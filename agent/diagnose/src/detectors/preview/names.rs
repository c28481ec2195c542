//! Which names would stop resolving under a proposed Corefile.

use std::net::IpAddr;

use node53_facts::{
    Corefile, Effect as LineEffect, Forward, NOERROR, Override, RecordKind, Upstream,
    formats::corefile::review::{Position, Review},
    plugin_chain::{Chain, End},
    text::{is_in_zone, list},
};

use super::corefile::{Remark, RemarkKind, Setting};
use crate::{
    detectors::corefile_words,
    hypothesis::{Effect, Hypothesis},
    model::{lookup::Forwarding, network_policy::supposed},
    report::{Affects, Fix, Reason},
};

const TLS_PORT: u16 = 853;
const USUAL_DOMAIN: &str = "cluster.local";
/// Names that nobody writes a line for, so that a line which takes one takes all of its kind.
pub const ANY_OUTSIDE_NAME: &str = "any-outside-name.net";
const ANY_SERVICE: &str = "any-service";
const ANY_NAMESPACE: &str = "any-namespace";

pub fn remarks(review: &Review, setting: &Setting) -> Vec<Remark> {
    let mut remarks = cluster_names(review, setting);
    remarks.extend(listener(review, setting));
    remarks.extend(outside_names(review, setting));
    remarks.extend(
        review
            .corefile
            .reachable_blocks()
            .flat_map(|(zone, block)| {
                block
                    .forwards
                    .iter()
                    .filter_map(move |forward| upstreams(review, setting, zone, forward))
            }),
    );
    remarks.extend(
        setting
            .present
            .into_iter()
            .flat_map(|present| dropped_names(review, present)),
    );
    remarks
}

/// Where the block with the `kubernetes` plugin opens, or else the first.
pub fn main_block(review: &Review) -> Position {
    let main = review
        .corefile
        .servers
        .iter()
        .position(|block| !block.cluster_zones.is_empty());
    review
        .servers
        .get(main.unwrap_or(0))
        .cloned()
        .unwrap_or(Position {
            file: None,
            line: 1,
        })
}

fn position_of(line: &Override) -> Position {
    Position {
        file: line.file.clone(),
        line: line.line,
    }
}

fn block_of(review: &Review, chain: &Chain) -> Position {
    let mut servers = review.corefile.servers.iter().zip(&review.servers);
    let own = servers.find(|(block, _)| {
        chain
            .block
            .is_some_and(|(_, own)| std::ptr::eq(own, *block))
    });
    own.map_or_else(|| main_block(review), |(_, position)| position.clone())
}

/// With whether it is known to be the one in pods' search lists.
fn cluster_domain<'a>(review: &Review, setting: &'a Setting) -> (&'a str, bool) {
    let served = setting
        .present
        .and_then(|present| present.corefile.cluster_domains().next());
    let mut proposed = review.corefile.cluster_domains();
    match (&setting.domain, served) {
        (Some(domain), _) => (domain, true),
        // A change to the usual domain may be a repair.
        (None, Some(served)) => (
            served,
            served == USUAL_DOMAIN || proposed.all(|own| own != USUAL_DOMAIN),
        ),
        (None, None) => (
            USUAL_DOMAIN,
            proposed.all(|own| own == "." || strsim::damerau_levenshtein(own, USUAL_DOMAIN) <= 2),
        ),
    }
}

/// The lines that may take the name, or that send it on under another.
fn doubts(review: &Review, chain: &Chain) -> Vec<Remark> {
    let is_open = |line: &Override| match line.effect {
        LineEffect::Unknown => false,
        LineEffect::Renames { .. } => true,
        _ => !line.is_sure,
    };
    let open = chain.lines.iter().filter(|line| is_open(line));
    open.map(|line| {
        Remark::doubt_about(
            review,
            position_of(line),
            format!("which queries {} takes or changes", line.directive),
        )
    })
    .collect()
}

/// The line that is sure to answer in place of `kubernetes` or `forward`.
fn taker<'a>(chain: &Chain<'a>) -> Option<&'a Override> {
    chain
        .lines
        .last()
        .copied()
        .filter(|_| chain.end == End::Line)
}

fn taken(reason: Reason, line: &Override, names: &str) -> Remark {
    let message = format!(
        "{} would keep {names} from resolving, for every pod",
        line.directive
    );
    let found = Hypothesis::new(reason, names, message)
        .breaks([Effect::Lookups])
        .inferred(&line.directive, corefile_words::effect(line))
        .fix(Fix::new(Affects::Cluster, corefile_words::remedy(&[line])));
    Remark::fault(&position_of(line), found)
}

/// Answering that no name has an IPv6 address is a common way to turn IPv6 off.
fn of_aaaa(review: &Review, name: &str, names: &str) -> Vec<Remark> {
    let chain = review.corefile.chain(name, RecordKind::Aaaa);
    let names = format!("the AAAA queries for {names}");
    let mut remarks = doubts(review, &chain);
    remarks.extend(taker(&chain).and_then(|line| match line.effect {
        LineEffect::Answers(NOERROR) => None,
        LineEffect::Denies => Some(Remark::doubt_about(
            review,
            position_of(line),
            format!("how acl answers {names}"),
        )),
        _ => {
            let message = format!(
                "{} would fail {names}, and musl then gives up the IPv4 address too",
                line.directive
            );
            let fix = Fix::new(Affects::Cluster, "answer those with NOERROR and no record");
            Some(Remark::fault(
                &position_of(line),
                Hypothesis::new(Reason::RecordTypeFails, "AAAA", message).fix(fix),
            ))
        }
    }));
    remarks
}

fn cluster_names(review: &Review, setting: &Setting) -> Vec<Remark> {
    let (domain, is_known) = cluster_domain(review, setting);
    let name_in = |namespace: &str| format!("{ANY_SERVICE}.{namespace}.svc.{domain}");
    let chain = review.corefile.chain(&name_in("default"), RecordKind::A);
    let is_served = chain.end == End::Kubernetes
        && chain
            .block
            .is_some_and(|(_, block)| block.cluster_zones.iter().any(|zone| zone == domain));
    let mut remarks = doubts(review, &chain);
    match taker(&chain) {
        Some(line) if line.effect != LineEffect::Hides => remarks.push(taken(
            Reason::ClusterZoneNotServed,
            line,
            "the names of Services",
        )),
        None if !is_served => remarks.push(unserved(review, &chain, domain, is_known)),
        _ => {
            remarks.extend(of_aaaa(review, &name_in("default"), "Services"));
            remarks.extend(hidden_namespaces(review, setting, &name_in));
            let api = review
                .corefile
                .chain(&format!("kubernetes.default.svc.{domain}"), RecordKind::A);
            let spoiler = taker(&api).filter(|line| {
                !matches!(
                    line.effect,
                    LineEffect::Hides | LineEffect::Answers(NOERROR)
                )
            });
            remarks.extend(
                spoiler.map(|line| taken(Reason::ClusterZoneNotServed, line, "kubernetes.default")),
            );
        }
    }
    remarks
}

fn unserved(review: &Review, chain: &Chain, domain: &str, is_known: bool) -> Remark {
    if review.corefile.incomplete {
        return Remark::doubt_about(
            review,
            main_block(review),
            format!("whether an imported file serves {domain}"),
        );
    }
    let plugin = review
        .directives
        .iter()
        .find(|own| own.name == "kubernetes");
    let rewrite = chain
        .lines
        .iter()
        .find(|line| matches!(line.effect, LineEffect::Renames { .. }));
    let zones: Vec<&str> = chain
        .block
        .iter()
        .flat_map(|(_, block)| &block.cluster_zones)
        .map(String::as_str)
        .filter(|zone| !zone.ends_with(".arpa"))
        .collect();
    let (reason, position, cause, fix) = match (chain.block, plugin) {
        _ if let Some(line) = rewrite => {
            return taken(Reason::ClusterZoneNotServed, line, "the names of Services");
        }
        (Some((_, block)), Some(plugin)) if !block.cluster_zones.is_empty() => (
            Reason::ClusterDomainMismatch,
            plugin.position.clone(),
            format!(
                "the kubernetes plugin serves {}, and pods ask for {domain}",
                list(zones)
            ),
            format!("give the plugin the zone {domain}"),
        ),
        (Some(_), _) => (
            Reason::ClusterZoneNotServed,
            block_of(review, chain),
            format!("this block gets the names under {domain}, and has no kubernetes plugin"),
            format!(
                "give it the line `kubernetes {domain} in-addr.arpa ip6.arpa`, or another zone"
            ),
        ),
        (None, _) => (
            Reason::ClusterZoneNotServed,
            main_block(review),
            format!("no block is for {domain}"),
            "open the block that has the kubernetes plugin with `.:53`".to_owned(),
        ),
    };
    let condition = if is_known {
        String::new()
    } else {
        format!(", if the cluster's domain is {domain}")
    };
    let found = Hypothesis::new(
        reason,
        "the names of Services",
        format_args!("no pod would resolve a Service{condition}: {cause}"),
    );
    Remark::fault(
        &position,
        found
            .breaks(is_known.then_some(Effect::Lookups))
            .fix(Fix::new(Affects::Cluster, fix)),
    )
}

fn hidden_namespaces(
    review: &Review,
    setting: &Setting,
    name_in: &dyn Fn(&str) -> String,
) -> Option<Remark> {
    let supposed = [ANY_NAMESPACE.to_owned()];
    let known = setting.live.service_namespaces.get();
    let namespaces = known.map_or(&supposed[..], Vec::as_slice).iter();
    let takers = namespaces.filter_map(|own| {
        Some((
            own,
            taker(&review.corefile.chain(&name_in(own), RecordKind::A))?,
        ))
    });
    let (hidden, lines): (Vec<&String>, Vec<&Override>) = takers.unzip();
    let line = lines.first()?;
    let whose = if known.is_some() {
        list(hidden)
    } else {
        "each namespace that it leaves out".to_owned()
    };
    let mut remark = taken(
        Reason::ClusterZoneNotServed,
        line,
        &format!("the Services of {whose}"),
    );
    if let (RemarkKind::Fault(found), None) = (&mut remark.kind, known) {
        found.breaks.clear();
    }
    Some(remark)
}

/// The Service leads to the port and the address that CoreDNS listens on now.
fn listener(review: &Review, setting: &Setting) -> Option<Remark> {
    let main = |corefile: &'_ Corefile| {
        let block = corefile
            .servers
            .iter()
            .find(|block| !block.cluster_zones.is_empty())?;
        Some((
            block
                .zones
                .iter()
                .map(|&(_, port)| port)
                .collect::<Vec<_>>(),
            block.bind.clone(),
        ))
    };
    let (ports, bind) = main(&review.corefile)?;
    let service_ports = setting
        .live
        .dns_service
        .get()
        .into_iter()
        .flat_map(|own| own.spec.each(|spec| &spec.ports));
    let target = service_ports
        .filter(|own| own.port == 53)
        .find_map(|own| own.target.parse().ok());
    let wanted = target.or_else(|| main(&setting.present?.corefile)?.0.first().copied());
    let is_on_loopback = !bind.is_empty()
        && bind
            .iter()
            .all(|own| own == "lo" || own.parse().is_ok_and(|own: IpAddr| own.is_loopback()));
    let (position, cause) = match review.directives.iter().find(|own| own.name == "bind") {
        Some(line) if is_on_loopback => (
            line.position.clone(),
            "CoreDNS would listen on loopback alone".to_owned(),
        ),
        _ if ports.is_empty() || ports.contains(&wanted.unwrap_or(53)) => return None,
        _ if let Some(wanted) = wanted => (
            main_block(review),
            format!(
                "CoreDNS would listen on port {}, and its Service leads to {wanted}",
                list(&ports)
            ),
        ),
        _ => {
            let what = format!("whether the DNS Service leads to port {}", list(&ports));
            return Some(Remark::doubt_about(review, main_block(review), what));
        }
    };
    let found = Hypothesis::new(
        Reason::DnsServiceMisconfigured,
        "listener",
        format_args!("no pod would get an answer: {cause}"),
    )
    .breaks([Effect::Lookups])
    .fix(Fix::new(
        Affects::Cluster,
        "listen where the Service leads, or change the Service with it",
    ));
    Some(Remark::fault(&position, found))
}

fn outside_names(review: &Review, setting: &Setting) -> Vec<Remark> {
    let chain = review.corefile.chain(ANY_OUTSIDE_NAME, RecordKind::A);
    let mut remarks = doubts(review, &chain);
    match (taker(&chain), chain.end) {
        (Some(line), _) => remarks.push(taken(Reason::OutsideNamesFail, line, "outside names")),
        (_, End::Forward) => remarks.extend(of_aaaa(review, ANY_OUTSIDE_NAME, "outside names")),
        (_, End::Kubernetes) => remarks.push(Remark::doubt_about(
            review,
            main_block(review),
            "whether kubernetes lets outside names fall through".to_owned(),
        )),
        // Another plugin, or an imported file, may answer for them.
        _ if !remarks.is_empty() || review.corefile.incomplete => {}
        _ => {
            let condition = if setting.present.is_some() {
                ""
            } else {
                ", which is right only in an air gap"
            };
            let message =
                format!("no forward takes outside names, so no pod would resolve one{condition}");
            let found = Hypothesis::new(Reason::CorefileForwardMissing, "outside names", message)
                .breaks(setting.present.map(|_| Effect::OutsideNames));
            let mut forwards = chain.block.iter().flat_map(|(_, block)| &block.forwards);
            let (position, fix) = match forwards.find(|own| own.zone.parse::<IpAddr>().is_ok()) {
                Some(own) => (
                    Position {
                        file: own.file.clone(),
                        line: own.line,
                    },
                    "put a dot after `forward`: its first word is a zone",
                ),
                None => (
                    block_of(review, &chain),
                    "add the line `forward . /etc/resolv.conf` to the block .:53",
                ),
            };
            remarks.push(Remark::fault(
                &position,
                found.fix(Fix::new(Affects::Cluster, fix)),
            ));
        }
    }
    remarks
}

fn upstreams(
    review: &Review,
    setting: &Setting,
    block_zone: &str,
    forward: &Forward,
) -> Option<Remark> {
    let position = Position {
        file: forward.file.clone(),
        line: forward.line,
    };
    let zone = if is_in_zone(block_zone, &forward.zone) {
        block_zone
    } else {
        &forward.zone
    };
    let (known, usual) = (setting.live.dns_service.get(), supposed::dns_service());
    let service = &known.unwrap_or(&usual).addresses;
    let looping = forward.to.iter().filter_map(|to| match *to {
        Upstream::Address(address, 53)
            if address.is_loopback() || address.is_unspecified() || service.contains(&address) =>
        {
            Some(address)
        }
        _ => None,
    });
    let looping: Vec<IpAddr> = looping.collect();
    let takes_all = review
        .corefile
        .chain(ANY_OUTSIDE_NAME, RecordKind::A)
        .forward
        == Some(forward);
    let names = if takes_all {
        "outside names".to_owned()
    } else {
        format!("the zone {zone}")
    };
    if !looping.is_empty() {
        let is_sure = known.is_some() || !looping.iter().any(|own| service.contains(own));
        let condition = if is_sure {
            ""
        } else {
            ", if the DNS Service has its usual address"
        };
        let message = format!(
            "CoreDNS would forward {names} to {}, which is itself{condition}",
            list(&looping)
        );
        let found = Hypothesis::new(Reason::ResolverLoop, &names, message)
            .breaks((is_sure && looping.len() == forward.to.len()).then_some(Effect::OutsideNames))
            .fix(Fix::new(
                Affects::Cluster,
                "name the real upstream servers, or /etc/resolv.conf",
            ));
        return Some(Remark::fault(&position, found));
    }
    if forward
        .to
        .iter()
        .any(|to| matches!(to, Upstream::Address(_, TLS_PORT)))
    {
        let message = format!(
            "CoreDNS would send plain queries for {names} to port {TLS_PORT}, which as a rule takes only TLS"
        );
        let found = Hypothesis::new(Reason::UpstreamUnreachable, &names, message).fix(Fix::new(
            Affects::Cluster,
            "write tls:// before the address, and give tls_servername",
        ));
        return Some(Remark::fault(&position, found));
    }
    let is_usual =
        forward.to == [Upstream::File("/etc/resolv.conf".to_owned())] && !forward.force_tcp;
    let what = format!("whether the upstreams answer the DNS pods for {names}");
    let key = format!("{what} {:?}", (&forward.to, forward.force_tcp));
    let kind = if takes_all {
        RemarkKind::Doubt(what)
    } else {
        RemarkKind::Note(what)
    };
    (!is_usual || setting.present.is_some()).then_some(Remark {
        position,
        key,
        kind,
    })
}

/// The names that the present Corefile answers itself or sends to servers of their own, and that
/// would go to the ordinary upstream.
fn dropped_names(review: &Review, present: &Review) -> Option<Remark> {
    let ordinary = review
        .corefile
        .chain(ANY_OUTSIDE_NAME, RecordKind::A)
        .forward;
    let special = Forwarding::zones_of(&present.corefile)
        .into_iter()
        .chain(present.own_names.iter().map(String::as_str));
    let dropped: Vec<&str> = special
        .filter(|name| {
            let chain = review.corefile.chain(name, RecordKind::A);
            chain.end == End::Forward && chain.forward == ordinary && chain.name == *name
        })
        .collect();
    let what = format!(
        "whether the ordinary upstream knows {}, for which the Corefile has a line now",
        list(dropped.first().and(Some(&dropped))?)
    );
    Some(Remark {
        position: main_block(review),
        key: what.clone(),
        kind: RemarkKind::Doubt(what),
    })
}
