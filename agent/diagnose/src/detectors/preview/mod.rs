//! What a change would do to cluster DNS. The models that explain a fault are asked about the changed
//! objects, and about the present ones, so that only what is new counts as an outage.

mod corefile;
mod kubelet;
mod names;
mod policy;
mod worlds;

use node53_facts::{
    change::{Change, LiveCluster, Place},
    text::{count, escaped},
};

use crate::{
    hypothesis::Hypothesis,
    report::{AGENT_VERSION, Preview, Reason, SCHEMA_VERSION, Scope, Status},
    verdict,
};

entries! {
    CorefileInvalid =>
        "CoreDNS would refuse a Corefile given to `preview`. Running pods would keep the old one, and each pod that starts would crash.",
        "Its braces, plugins and options are checked, and the arguments of the common ones, for the CoreDNS release that the cluster runs.",
        "Correct the line in the finding.";
}

/// What has come of judging a change.
#[derive(Default)]
struct Outlook {
    /// Each has its place for a subject. One that breaks nothing is a warning.
    hypotheses: Vec<Hypothesis>,
    doubts: Vec<Doubt>,
}

/// Something that only applying the change would show.
struct Doubt {
    place: Place,
    /// A noun phrase.
    what: String,
    /// Lookups that work now depend on it.
    is_decisive: bool,
}

impl Outlook {
    fn doubt(&mut self, place: Place, what: impl ToString, is_decisive: bool) {
        let what = what.to_string();
        if self
            .doubts
            .iter()
            .all(|known| (&known.place, &known.what) != (&place, &what))
        {
            self.doubts.push(Doubt {
                place,
                what,
                is_decisive,
            });
        }
    }
}

/// The verdict on a change to this cluster, of which nothing may be known.
pub fn preview(change: &Change, live: &LiveCluster) -> Preview {
    let mut outlook = Outlook::default();
    corefile::judge(change, live, &mut outlook);
    kubelet::judge(change, live, &mut outlook);
    policy::judge(change, live, &mut outlook);
    let findings = verdict::of_change(outlook.hypotheses);
    let root = findings.first().filter(|root| root.counts());
    let status = root.map_or(Status::Ok, |root| root.severity().status());
    let decisive = outlook.doubts.iter().find(|doubt| doubt.is_decisive);
    let doubts = outlook
        .doubts
        .iter()
        .map(|doubt| format!("{}: {}", doubt.place, doubt.what));
    let unverified: Vec<String> = doubts.chain(unread(live)).map(escaped).collect();
    let (status, reason, scope, summary) = match (root, decisive) {
        (_, Some(doubt)) if status != Status::Failing => (
            Status::Unknown,
            Some(Reason::InspectionIncomplete),
            Some(Scope::Undetermined),
            escaped(format!("{}: it depends on {}", doubt.place, doubt.what)),
        ),
        (Some(root), _) => (
            status,
            Some(root.reason),
            Some(root.scope()),
            format!("{}: {}", root.subject, root.message),
        ),
        (None, _) => (status, None, None, all_well(change, live, unverified.len())),
    };
    Preview {
        schema_version: SCHEMA_VERSION,
        agent_version: AGENT_VERSION,
        status,
        reason,
        scope,
        summary,
        findings,
        unverified,
        context: live.context.as_ref().map(escaped),
        judged: change.judged,
        passed_over: change.passed_over,
    }
}

fn unread(live: &LiveCluster) -> impl Iterator<Item = String> {
    let errors = [
        live.dns_service.error(),
        live.corefile.error(),
        live.kubelet.error(),
        live.dns_pod.error(),
        live.service_namespaces.error(),
        live.policies.error(),
    ];
    let of_kinds = live.policies.each(|(policies, _)| &policies.unread);
    errors
        .into_iter()
        .flatten()
        .chain(of_kinds)
        .map(|error| format!("{} ({})", error.what, error.cause))
}

fn all_well(change: &Change, live: &LiveCluster, unverified: usize) -> String {
    let verdict = match live.context {
        _ if change.judged == 0 => "these files hold no Corefile, network policy or kubelet config",
        Some(_) => "nothing in these files would break cluster DNS",
        None => "the files alone show nothing that would break cluster DNS",
    };
    match unverified {
        0 => verdict.to_owned(),
        _ => format!(
            "{verdict}; {} could not be verified",
            count(unverified, "thing")
        ),
    }
}
