//! What is worth knowing about a lookup that works.

use node53_facts::{
    NOERROR, NXDOMAIN, Outcome,
    stub::Resolution,
    text::{count, list},
};
use serde_json::json;

use super::{Inquiry, describe::shown, settings::change_spec};
use crate::{
    hypothesis::Hypothesis,
    model::case::{SLOW, wildcard_control},
    report::{Affects, Fix, Reason},
};

/// What kubelet's three search domains cost any outside name.
const USUAL_WASTE: usize = 6;

pub fn all(inquiry: &Inquiry) -> Vec<Hypothesis> {
    // The name under a wildcard is not one to ask for.
    [
        hosts_entry(inquiry),
        race(inquiry),
        wildcard(inquiry).or_else(|| waste(inquiry)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn claim(inquiry: &Inquiry, reason: Reason, message: impl std::fmt::Display) -> Hypothesis {
    Hypothesis::new(reason, inquiry.subject(), message)
}

pub fn slow(inquiry: &Inquiry) -> Option<Hypothesis> {
    let lookup = Some(inquiry.case.lookup()).filter(|lookup| lookup.duration >= SLOW)?;
    let (query, reply) = lookup
        .sent
        .iter()
        .rev()
        .max_by_key(|(_, reply)| reply.time)?;
    let lost = lookup
        .sent
        .iter()
        .filter(|(_, reply)| reply.outcome == Outcome::Timeout)
        .count();
    let cause = match lost {
        0 => format!(
            "{} takes {:.1} s for {}",
            query.server,
            reply.time.as_secs_f64(),
            shown(&query.name)
        ),
        _ => format!(
            "{} gives no answer to {lost} of {} queries",
            query.server,
            lookup.sent.len()
        ),
    };
    let message = format!(
        "the lookup takes {:.1} s with {}, since {cause}",
        lookup.duration.as_secs_f64(),
        lookup.library
    );
    let finding = claim(inquiry, Reason::LookupSlow, message);
    Some(
        finding
            .observed(
                format_args!("{} {}, of {}", query.kind, shown(&query.name), query.server),
                reply,
            )
            .fix(Fix::new(
                Affects::Cluster,
                "run node53 check here and on the DNS pods' nodes; if only AAAA goes unanswered, \
                 look at the name's own server",
            )),
    )
}

fn hosts_entry(inquiry: &Inquiry) -> Option<Hypothesis> {
    let Resolution::InHostsFile(entry) = &inquiry.case.lookup().resolution else {
        return None;
    };
    let source = if entry.is_host_alias {
        "the pod's hostAliases"
    } else {
        "the pod's /etc/hosts"
    };
    let finding = claim(
        inquiry,
        Reason::HostsFileEntry,
        format_args!("the address is from {source}, and DNS is never asked"),
    )
    .harmless();
    let fix = Fix::new(
        Affects::Pod,
        format_args!("if that address is wrong, correct or remove the entry in {source}"),
    );
    Some(
        finding
            .in_cluster()
            .observed(
                format_args!("/etc/hosts:{}", entry.line),
                list(&entry.addresses),
            )
            .fix(fix),
    )
}

fn wildcard(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (case, name) = (inquiry.case, &inquiry.case.name);
    let control = wildcard_control(case.lookup(), name)?;
    let reply = case
        .transcript
        .reply(&control, 0)
        .filter(|reply| !reply.addresses.is_empty())?;
    let domain = shown(control.name.split_once('.')?.1);
    let message = format!(
        "the address is likely wrong, since the search domain {domain} answers for every name"
    );
    let finding = claim(inquiry, Reason::SearchDomainWildcard, message);
    let finding = finding.observed(format_args!("a made-up name under {domain}"), reply);
    Some(finding.fix(Fix::new(
        Affects::Pod,
        format_args!("ask for {name}. with its final dot, or take {domain} out of the search list"),
    )))
}

/// musl takes whichever nameserver answers first.
fn race(inquiry: &Inquiry) -> Option<Hypothesis> {
    let lookup = inquiry
        .case
        .lookups
        .iter()
        .find(|lookup| lookup.library.is_musl())?;
    let with_code = |code| {
        lookup
            .replies_for(lookup.found_as()?)
            .find(|(_, reply)| reply.code() == Some(code))
    };
    let ((knowing, _), (denying, _)) = with_code(NOERROR).zip(with_code(NXDOMAIN))?;
    let message = format!(
        "the name resolves only while {} is faster than {}, which answers NXDOMAIN: musl asks all \
         nameservers at once",
        knowing.server, denying.server
    );
    let fix = Fix::new(
        Affects::Pod,
        format_args!("take {} out of the pod's nameservers", denying.server),
    );
    Some(
        claim(inquiry, Reason::PodDnsSettings, message)
            .in_cluster()
            .fix(fix),
    )
}

fn waste(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (name, lookup) = (inquiry.case.bare_name(), inquiry.case.lookup());
    let found = lookup.found_as()?;
    let total = lookup
        .sent
        .iter()
        .filter(|(query, _)| query.name != found)
        .count();

    let message = format!(
        "the lookup first wastes {total} queries on {}, with ndots:{}",
        count(lookup.names_asked().len() - 1, "search domain"),
        lookup.config.ndots
    );
    let dots = name.matches('.').count();
    let lower = (found == name && dots > 0).then(|| {
        let spec =
            json!({"dnsConfig": {"options": [{"name": "ndots", "value": dots.to_string()}]}});
        let fix = change_spec(inquiry, &format!("set ndots:{dots} in dnsConfig"), spec);
        fix.risk(format_args!(
            "With musl, a Service's name with {} or more then resolves only in full.",
            count(dots, "dot")
        ))
    });
    let finding = claim(inquiry, Reason::LookupWastesQueries, message)
        .harmless_if(total <= USUAL_WASTE)
        .in_cluster();
    let finding = finding
        .fix(Fix::new(
            Affects::Pod,
            format_args!("ask for {}. with its final dot", shown(found)),
        ))
        .fixes(lower);
    (total >= USUAL_WASTE).then_some(finding)
}
