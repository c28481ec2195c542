//! A name that another resolver library would get.

use node53_facts::{Library, NXDOMAIN, stub::Config};
use serde_json::json;

use super::{Inquiry, describe::shown, settings::change_spec};
use crate::{
    hypothesis::Hypothesis,
    report::{Affects, Fix, Reason},
};

/// A server that renames a query, and does not put the name back.
pub fn discarded_reply(inquiry: &Inquiry) -> Option<Hypothesis> {
    let lookup = inquiry.case.lookup();
    let (query, reply) = lookup
        .sent
        .iter()
        .find(|(_, reply)| reply.is_mismatched && reply.code().is_none())?;
    let name = shown(&query.name);
    let message = format!(
        "{} answers for {name} under another name, and {} discards such a reply",
        query.server, lookup.library
    );
    let fix = "make the server put the name back; in a Corefile, give the rewrite an answer name \
               rule, or answer auto";
    let finding =
        Hypothesis::new(Reason::ResolverLibraryFails, inquiry.subject(), message).in_cluster();
    Some(
        finding
            .observed(name, reply)
            .fix(Fix::new(Affects::Cluster, fix)),
    )
}

pub fn explain(inquiry: &Inquiry) -> Option<Hypothesis> {
    let (case, own) = (inquiry.case, inquiry.case.lookup());
    let other = case
        .lookups
        .iter()
        .chain(&case.by_other_libraries)
        .find(|other| other.resolves())?;
    let (library, name) = (own.library, case.bare_name());
    let word = |reason, flaw: String| {
        let message = format!("{flaw}; {} would resolve it", other.library);
        Hypothesis::new(reason, inquiry.subject(), message).in_cluster()
    };
    let Some(found) = other.found_as() else {
        let flaw = format!(
            "{library} does not match {} with the hosts file's entry, which differs in case or in \
             a final dot",
            case.name
        );
        return Some(word(Reason::ResolverLibraryFails, flaw).fix(Fix::new(
            Affects::Pod,
            "spell the name as the hosts file does",
        )));
    };
    let full_name = Fix::new(
        Affects::Pod,
        format_args!("ask for {}. with its final dot", shown(found)),
    );
    let last = own
        .sent
        .last()
        .map(|(query, _)| query.name.as_str())
        .unwrap_or_default();
    let stop = own
        .replies_for(last)
        .map(|(_, reply)| reply)
        .find(|reply| reply.code() != Some(NXDOMAIN));
    let finding = if own.names_asked().contains(&found) {
        let is_truncated = own.replies_for(found).any(|(_, reply)| reply.is_truncated);
        let answers = node53_facts::text::list(
            own.replies_for(found)
                .map(|(query, reply)| format!("{} {reply}", query.kind)),
        );
        let (flaw, fix) = match library {
            Library::OldMusl if is_truncated => (
                format!(
                    "the answer is too large for UDP, and {library} does not ask again over TCP"
                ),
                "use an image with musl 1.2.4 or later, as from Alpine 3.18",
            ),
            _ => (
                format!("{library} needs a proper answer for both A and AAAA, and gets {answers}"),
                "make the name's server answer NOERROR for the type that it lacks",
            ),
        };
        word(Reason::ResolverLibraryFails, flaw).fix(Fix::new(Affects::Pod, fix))
    } else if let Some((reply, domain)) = stop.zip(
        last.strip_prefix(name)
            .and_then(|rest| rest.strip_prefix('.')),
    ) {
        let flaw = format!(
            "{library} stops at the search domain {}, which answers {reply}",
            shown(domain)
        );
        let reason = if library.is_musl() {
            Reason::SearchListBreaksMusl
        } else {
            Reason::ResolverLibraryFails
        };
        let fewer_dots = json!({"dnsConfig": {"options": [{"name": "ndots", "value": name.matches('.').count().to_string()}]}});
        word(reason, flaw)
            .fix(full_name)
            .fixes((found == name && name.contains('.')).then(|| {
                change_spec(
                    inquiry,
                    "lower ndots in dnsConfig, so that the name is tried first",
                    fewer_dots,
                )
            }))
            .fix(Fix::new(
                Affects::Node,
                format_args!(
                    "give kubelet a resolvConf without {}, and recreate the pod",
                    shown(domain)
                ),
            ))
    } else if library == Library::OldMusl && own.config.search.iter().any(|domain| domain == ".") {
        word(
            Reason::SearchListBreaksMusl,
            format!("{library} stops at the lone dot in the pod's search line"),
        )
        .fix(full_name)
        .fix(Fix::new(
            Affects::Node,
            "take the dot out of kubelet's resolvConf, and recreate the pod",
        ))
    } else if library.is_musl() && own.config.search.is_empty() {
        let flaw = format!(
            "{library} ignores the pod's search line, which is longer than {} bytes",
            Config::MUSL_LINE_BYTES
        );
        word(Reason::SearchListBreaksMusl, flaw)
            .fix(full_name)
            .fix(Fix::new(
                Affects::Pod,
                "give the pod, or its node, fewer search domains",
            ))
    } else if library.is_musl() {
        let flaw = format!(
            "{library} does not use the search list for a name with {} or more dots, the pod's \
             ndots",
            own.config.ndots
        );
        let more_dots = json!({"dnsConfig": {"options": [{"name": "ndots", "value": (name.matches('.').count() + 1).to_string()}]}});
        word(Reason::ResolverLibraryFails, flaw)
            .fix(full_name)
            .fix(change_spec(inquiry, "raise ndots in dnsConfig", more_dots))
    } else {
        word(
            Reason::ResolverLibraryFails,
            format!(
                "{library} never asks for {}, with this resolv.conf",
                shown(found)
            ),
        )
        .fix(full_name)
    };
    Some(finding.observed(format_args!("{} finds it as", other.library), shown(found)))
}
