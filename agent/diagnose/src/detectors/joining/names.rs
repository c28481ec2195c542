//! A name in `probe-names` that the host's future upstreams lack.

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::{
        Model,
        lookup::{Lookups, RequiredName, ResponseClass},
    },
    report::{Affects, Evidence, Fix, Reason},
};

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let names = Lookups::new(model).required_before_joining();
    names.iter().filter_map(word).collect()
}

fn word(name: &RequiredName) -> Option<Hypothesis> {
    let mut lacking = name
        .responses
        .iter()
        .filter(|own| own.class != ResponseClass::Records && own.is_repeated());
    let (text, subject) = (&name.text, format!("name/{}", name.text));
    let found = match name.known() {
        Some(knowing) => {
            let (good, bad) = (
                knowing.server().ip(),
                lacking.find(|own| own.is_answer())?.server().ip(),
            );
            let message = format!(
                "pods would resolve {text} only sometimes: cluster DNS picks an upstream at random, and {good} knows it while {bad} does not"
            );
            Hypothesis::new(Reason::UpstreamsDisagree, subject, message).fix(Fix::new(
                Affects::Node,
                format_args!(
                    "take {bad} out of the host's nameservers, or make it answer as {good} does"
                ),
            ))
        }
        None => {
            let best = lacking.min_by_key(|own| own.class)?;
            let message = format!(
                "pods would not resolve {text}: the upstream {} gives {}",
                best.server().ip(),
                best.probe.outcome
            );
            Hypothesis::new(Reason::ProbeNameFails, subject, message)
                .depends_on((!best.is_answer()).then_some(Effect::NodeLookups))
                .fix(Fix::new(
                    Affects::Cluster,
                    "create the record, or correct probe-names; write a Service's name with .svc",
                ))
        }
    };
    let answers = name.responses.iter().map(|own| {
        Evidence::observed(
            format_args!("{text}, of {} from the host", own.server().ip()),
            &own.probe.outcome,
        )
    });
    Some(found.with_evidence(answers))
}
