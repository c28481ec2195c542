//! Why one pod does or does not resolve one name. The first of these that has an explanation gives
//! it: the way to the nameserver, the pod's settings, its library, the Service, and the servers
//! behind cluster DNS.

pub mod afar;
mod describe;
mod library;
mod outside;
mod policy;
pub mod reasons;
mod remarks;
mod service;
mod settings;
mod silence;
mod truth;

use node53_facts::text::{escaped, list};

use super::resolver::unreadable;
use crate::{
    diagnose,
    hypothesis::{Effect, Hypothesis},
    model::{Model, case::Case, lookup::Lookups},
    report::{Answer, CheckId, Finding, Reason, Report, Selection, Status},
    verdict,
};

/// A case, with what the node's facts mean.
struct Inquiry<'m, 'a> {
    case: &'a Case,
    model: &'m Model<'a>,
    /// The node's own findings; none if it was not inspected.
    report: Option<Report>,
}

impl<'m, 'a> Inquiry<'m, 'a> {
    fn lookups(&self) -> Lookups<'m, 'a> {
        let mut lookups = Lookups::new(self.model);
        lookups.kind = self.case.kind.unwrap_or_default();
        lookups
    }

    fn subject(&self) -> String {
        format!("pod/{}", self.case.client.pod.full_name())
    }

    /// The root cause of the node's first finding that has one of these reasons.
    fn node_cause(&self, reasons: &[Reason]) -> Option<Hypothesis> {
        let findings = &self.report.as_ref()?.findings;
        let symptom = findings
            .iter()
            .find(|finding| finding.counts() && reasons.contains(&finding.reason))?;
        let causes = std::iter::successors(Some(symptom), |own| {
            findings
                .iter()
                .find(|cause| own.caused_by() == Some(&cause.id))
        });
        causes.take(findings.len()).last().map(Hypothesis::from)
    }

    /// The findings, of which `causes` explain the lookup and `remarks` do not.
    fn judge(
        &self,
        causes: Vec<Hypothesis>,
        remarks: Vec<Hypothesis>,
        has_failed: bool,
    ) -> Vec<Finding> {
        let causes = causes
            .into_iter()
            .map(|cause| cause.breaks([Effect::PodLookup]));
        let mut hypotheses: Vec<Hypothesis> = causes.chain(remarks).collect();
        hypotheses
            .iter_mut()
            .for_each(|own| super::word_fixes(self.model, own));
        verdict::of_lookup(hypotheses, has_failed)
    }

    fn causes(&self) -> Vec<Hypothesis> {
        let untruth = || {
            truth::explain(self)
                .filter(|own| !own.is_harmless)
                .map(|own| vec![own])
        };
        if self.case.is_clean() {
            return untruth().unwrap_or_default();
        } else if let Some(finding) =
            unreadable::word(&[&self.case.client.pod]).or_else(|| library::discarded_reply(self))
        {
            return vec![finding];
        }
        let by_name = || {
            let finding = policy::refusal(self).or_else(|| settings::explain(self));
            finding
                .map(|own| vec![own])
                .or_else(|| untruth().filter(|_| self.case.was_service_asked_for()))
                .or_else(|| Some(vec![library::explain(self)?]))
                .or_else(|| service::explain(self))
                .or_else(|| outside::explain(self))
        };
        match (silence::explain(self), self.case.lookup().resolves()) {
            (Some(findings), _) => findings,
            (None, true) => untruth()
                .or_else(|| outside::fault(self))
                .unwrap_or_default(),
            (None, false) => by_name().unwrap_or_else(|| outside::last_resort(self)),
        }
    }
}

/// The cause first, if there is one.
fn chain(cause: Option<Hypothesis>, symptom: Hypothesis) -> Vec<Hypothesis> {
    cause
        .into_iter()
        .chain([symptom.depends_on([Effect::PodLookup])])
        .collect()
}

pub fn explain(case: &Case) -> Answer {
    let (facts, lookup) = (&case.facts, case.lookup());
    let selection = Selection {
        skip: vec![CheckId::Lookup, CheckId::Traffic],
        ..Selection::default()
    };
    let inquiry = Inquiry {
        case,
        model: &Model::new(facts),
        report: (facts.probes.is_collected() && !case.is_clean())
            .then(|| diagnose(facts, &selection)),
    };
    let mut remarks = Vec::new();
    if lookup.resolves() {
        remarks.extend(remarks::slow(&inquiry).map(|slow| slow.depends_on([Effect::PodLookup])));
        remarks.extend(truth::explain(&inquiry).filter(|own| own.is_harmless));
        remarks.extend(remarks::all(&inquiry));
        remarks.extend(policy::unenforced(&inquiry).filter(|_| case.is_clean()));
    }
    let findings = inquiry.judge(inquiry.causes(), remarks, !lookup.resolves());
    let root = findings.first().filter(|root| root.counts());
    let is_unsure = !lookup.resolves()
        && !case.client.is_library_known()
        && case.lookups.iter().any(|own| own.resolves());
    Answer {
        status: if is_unsure {
            Status::Unknown
        } else {
            root.map_or(Status::Ok, |root| root.severity().status())
        },
        reason: root.map(|root| root.reason),
        scope: root.map(|root| root.scope()),
        summary: escaped(summary(case, findings.first(), is_unsure)),
        resolver: Some(describe::resolver(case)),
        lookup: describe::lookup(lookup),
        other_lookups: describe::other_lookups(case),
        unverified: [describe::unverified(case), policy::undecided(&inquiry)].concat(),
        findings,
        ..Answer::unknown(
            &facts.node_name,
            facts.collected_at,
            &case.client.pod.full_name(),
            &case.name,
            "",
        )
    }
}

fn summary(case: &Case, first: Option<&Finding>, is_unsure: bool) -> String {
    let (lookup, cause) = (case.lookup(), first.map_or("", |finding| &finding.message));
    if is_unsure {
        return format!("it depends on the pod's resolver library, which does not show: {cause}");
    } else if !lookup.resolves() {
        return cause.to_owned();
    }
    let other_name = lookup
        .found_as()
        .filter(|name| *name != case.bare_name())
        .map_or(String::new(), |name| format!(", as {name}"));
    let remark = match first {
        Some(finding) if finding.reason != Reason::LookupSlow && !case.is_clean() => {
            format!(", after {:.1} s: {cause}", lookup.duration.as_secs_f64())
        }
        Some(_) => format!("; {cause}"),
        None => String::new(),
    };
    format!(
        "{} resolves to {}{other_name}{remark}",
        case.name,
        match lookup.resolution.records() {
            [] => list(lookup.resolution.addresses()),
            records => list(records),
        }
    )
}
