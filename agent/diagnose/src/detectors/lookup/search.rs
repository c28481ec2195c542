//! What in the node's search list musl cannot get past.

use node53_facts::{
    Hop, NOERROR, NXDOMAIN, Outcome, formats::corefile::zone_name, stub::Config, text::list,
};

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{
        Model,
        lookup::{Lookups, Name, long_search_lines},
    },
    report::{Affects, Fix, Reason},
};

entries! {
    SearchListBreaksMusl =>
        "The node's search domains break name resolution for programs that use musl, as in Alpine images.",
        "A nonexistent name under a search domain returns an error or an empty NOERROR (NODATA), at which musl stops searching. Or the `search` line is longer than the 255 bytes that musl reads.",
        "Remove the domain from kubelet's `resolvConf` file, and recreate the pods.";
}

fn path<'a>(model: &Model<'a>) -> &'a str {
    model
        .facts
        .resolver
        .get()
        .map_or("kubelet's resolver file", |resolver| &resolver.path)
}

/// An error counts only where public names resolve and no other finding has it.
pub fn stops_musl(lookups: &Lookups, root: &Name, known: &[Hypothesis]) -> Vec<Hypothesis> {
    let model = lookups.model;
    let counts_errors = root.works() && known.iter().all(|finding| finding.is_harmless);
    let made_up = model.probes(Hop::Wildcard);
    let stops = made_up.filter(|probe| {
        !probe.was_intercepted() && !lookups.is_in_cluster(&zone_name(&probe.question.name))
    });
    let word = |domain: &str, answer: String| {
        let message = format!(
            "the search domain {domain} answers {answer} for every name, where musl stops: Alpine \
             pods resolve no outside name"
        );
        Hypothesis::new(
            Reason::SearchListBreaksMusl,
            format_args!("domain/{domain}"),
            message,
        )
        .on_node(path(model), format_args!("search {domain}"))
        .observed(format_args!("a made-up name under {domain}"), answer)
        .fix(Fix::new(
            Affects::Node,
            format_args!(
                "give kubelet a resolvConf without {domain}, restart it and recreate the pods"
            ),
        ))
        .fix(Fix::new(
            Affects::Cluster,
            format_args!(
                "make the servers of {domain} answer NXDOMAIN for names that do not exist"
            ),
        ))
    };
    stops
        .filter_map(|probe| match probe.outcome {
            Outcome::Answered {
                code: NOERROR,
                records: 0,
            } => Some(word(
                &probe.question.name,
                "NOERROR without a record".to_owned(),
            )),
            Outcome::Answered {
                code: NOERROR | NXDOMAIN,
                ..
            } => None,
            Outcome::Answered { .. }
                if counts_errors && is_repeated(lookups, &probe.question.name) =>
            {
                Some(word(&probe.question.name, probe.outcome.to_string()))
            }
            _ => None,
        })
        .collect()
}

/// The domain's own name got an error too.
fn is_repeated(lookups: &Lookups, domain: &str) -> bool {
    lookups
        .by_cluster(&zone_name(domain), &[])
        .is_some_and(|response| !response.is_answer())
}

/// The pods' search line is too long.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let pods = long_search_lines(model);
    let bytes = pods.first()?.resolver.as_ref()?.search_bytes;
    let message = format!(
        "the search domains of {} make the pods' search line too long for musl: Alpine pods \
         resolve no short name",
        path(model)
    );
    let finding = Hypothesis::new(Reason::SearchListBreaksMusl, path(model), message)
        .depends_on([Effect::SearchList])
        .on_node(
            "the pods' search line",
            format_args!(
                "{bytes} bytes, and musl ignores one of more than {}",
                Config::MUSL_LINE_BYTES
            ),
        )
        .observed("pods", list(pods.iter().map(|pod| pod.full_name())));
    Some(finding.fix(Fix::new(
        Affects::Node,
        "give kubelet a resolvConf with fewer search domains, restart it and recreate the pods",
    )))
}
