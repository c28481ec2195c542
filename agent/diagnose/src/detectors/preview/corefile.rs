//! A proposed Corefile: whether CoreDNS starts with it, and stays ready.

use node53_facts::{
    HealthAction, HealthKind, PodStatus,
    change::{Change, Excerpt, LiveCluster, Place},
    formats::corefile::{
        Surroundings,
        review::{Objection, Position, Review, review},
        zone_name,
    },
    known::corefile_syntax::USUAL_COREFILE,
    text::{file_name, version},
};

use super::{Outlook, names};
use crate::{
    hypothesis::{Effect, Hypothesis},
    report::{Affects, Fix, Reason},
};

/// kubeadm's, as its kind, port and plugin.
const USUAL_PROBES: [(HealthKind, u16, &str); 2] = [
    (HealthKind::Readiness, 8181, "ready"),
    (HealthKind::Liveness, 8080, "health"),
];

/// What is known of the cluster that a Corefile is for.
pub struct Setting<'a> {
    pub live: &'a LiveCluster,
    /// What pods' search lists end in; `None` if no kubelet has told.
    pub domain: Option<String>,
    /// The Corefile that the cluster has now, if CoreDNS takes it.
    pub present: Option<&'a Review>,
    dns_pod: Option<&'a PodStatus>,
}

/// One thing to say about a line.
pub struct Remark {
    pub position: Position,
    /// The same for the present Corefile, if that gives the same remark.
    pub key: String,
    pub kind: RemarkKind,
}

pub enum RemarkKind {
    Fault(Box<Hypothesis>),
    /// Lookups that work now depend on it.
    Doubt(String),
    Note(String),
}

impl Remark {
    /// Its subject is its key.
    pub fn fault(position: &Position, found: Hypothesis) -> Self {
        Self {
            position: position.clone(),
            key: found.subject.clone(),
            kind: RemarkKind::Fault(Box::new(found.in_cluster())),
        }
    }

    /// About a line that is new, or has changed in any way.
    pub fn doubt_about(review: &Review, position: Position, what: String) -> Self {
        let same_file = review
            .directives
            .iter()
            .filter(|own| own.position.file == position.file);
        let directive = same_file
            .filter(|own| own.position.line <= position.line)
            .max_by_key(|own| own.position.line);
        let key = format!("{what} {}", directive.map_or("", |own| &own.text));
        Self {
            position,
            key,
            kind: RemarkKind::Doubt(what),
        }
    }
}

/// The files of the change that a pattern such as `custom/*.server` imports.
struct Imports<'a>(&'a [(String, Excerpt)]);

impl Surroundings for Imports<'_> {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn import(&self, pattern: &str) -> Option<Vec<(String, String)>> {
        let ending = file_name(pattern).strip_prefix('*')?;
        let files = self.0.iter().filter(|(name, _)| name.ends_with(ending));
        Some(
            files
                .map(|(name, file)| (name.clone(), file.text.clone()))
                .collect(),
        )
    }
}

pub fn judge(change: &Change, live: &LiveCluster, outlook: &mut Outlook) {
    let dns_pod = change.dns_template.as_ref().or(live.dns_pod.get());
    let present = live
        .corefile
        .get()
        .and_then(|text| review(text, &Imports(&[]), release_of(live.dns_pod.get())).ok());
    let proposed_domain = change
        .kubelet_configs
        .iter()
        .find_map(|own| own.object["clusterDomain"].as_str());
    let domain = live
        .kubelet
        .get()
        .map(|own| own.cluster_domain.value.as_str())
        .or(proposed_domain);
    let setting = Setting {
        live,
        domain: domain.filter(|own| !own.is_empty()).map(zone_name),
        present: present.as_ref(),
        dns_pod,
    };
    for proposed in &change.corefiles {
        if proposed.is_cluster_dns {
            of_cluster_dns(&proposed.excerpt, change, &setting, outlook);
        } else {
            let remarks = match review(&proposed.excerpt.text, &Imports(&[]), None) {
                Ok(review) => objections(&review).collect(),
                Err(objection) => vec![refusal(&objection)],
            };
            report(remarks, None, &proposed.excerpt, change, outlook);
        }
    }
    if change.has_corefile() && change.corefiles.iter().all(|own| !own.is_cluster_dns) {
        let text = live.corefile.get().map_or(USUAL_COREFILE, String::as_str);
        of_cluster_dns(
            &Excerpt::whole("the cluster's Corefile", text),
            change,
            &setting,
            outlook,
        );
        if !text.contains("import") {
            let unused = change.imports.iter().map(|(_, file)| file.start.clone());
            unused.for_each(|place| {
                outlook.doubt(
                    place,
                    "any use of this file, since the cluster's Corefile imports none",
                    false,
                )
            });
        }
    }
}

/// By the image's tag.
fn release_of(dns_pod: Option<&PodStatus>) -> Option<[u32; 3]> {
    let image = dns_pod?
        .containers
        .iter()
        .map(|own| &own.image)
        .find(|own| own.contains("coredns"))?;
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    version(tag).get(..3)?.try_into().ok()
}

fn of_cluster_dns(excerpt: &Excerpt, change: &Change, setting: &Setting, outlook: &mut Outlook) {
    let remarks = match review(
        &excerpt.text,
        &Imports(&change.imports),
        release_of(setting.dns_pod),
    ) {
        Ok(review) => remarks_on(&review, setting),
        Err(objection) => vec![refusal(&objection)],
    };
    let present = setting.present.map(|review| remarks_on(review, setting));
    report(remarks, present, excerpt, change, outlook);
}

fn remarks_on(review: &Review, setting: &Setting) -> Vec<Remark> {
    let mut remarks: Vec<Remark> = objections(review).collect();
    remarks.extend(names::remarks(review, setting));
    remarks.extend(failing_probes(review, setting));
    if review.corefile.incomplete {
        let what = "the files that the Corefile imports".to_owned();
        remarks.push(Remark {
            position: names::main_block(review),
            key: what.clone(),
            kind: RemarkKind::Doubt(what),
        });
    }
    remarks
}

fn objections(review: &Review) -> impl Iterator<Item = Remark> {
    review.objections.iter().map(|own| match own.is_sure {
        true => refusal(own),
        false => Remark::doubt_about(review, own.position.clone(), own.what.clone()),
    })
}

fn refusal(objection: &Objection) -> Remark {
    let message = format!(
        "CoreDNS would refuse this Corefile, and crash at its next start: {}",
        objection.what
    );
    let found = Hypothesis::new(Reason::CorefileInvalid, &objection.what, message)
        .breaks([Effect::Endpoints])
        .fix(Fix::new(Affects::Cluster, "correct that line"));
    Remark::fault(&objection.position, found)
}

/// kubelet's probes of the DNS pods that no plugin would answer.
fn failing_probes(review: &Review, setting: &Setting) -> Vec<Remark> {
    let checks = setting
        .dns_pod
        .into_iter()
        .flat_map(|pod| &pod.containers)
        .flat_map(|own| &own.health_checks);
    let known = checks.filter_map(|check| match &check.action {
        HealthAction::Connect { port, path, .. }
            if ["/ready", "/health"].contains(&path.as_str()) =>
        {
            Some((check.kind, *port, &path[1..]))
        }
        _ => None,
    });
    let probes: Vec<_> = if setting.dns_pod.is_some() {
        known.collect()
    } else {
        USUAL_PROBES.to_vec()
    };
    let listeners = || {
        review
            .corefile
            .servers
            .iter()
            .flat_map(|server| &server.http)
    };
    let is_answered = |port, plugin: &str| {
        listeners().any(|own| {
            own.plugin == plugin
                && own.port == port
                && own.address.is_none_or(|address| !address.is_loopback())
        })
    };
    let failing = probes
        .into_iter()
        .filter(|&(_, port, plugin)| !is_answered(port, plugin) && !review.corefile.incomplete);
    failing
        .map(|(kind, port, plugin)| failing_probe(review, setting, kind, port, plugin))
        .collect()
}

fn failing_probe(
    review: &Review,
    setting: &Setting,
    kind: HealthKind,
    port: u16,
    plugin: &str,
) -> Remark {
    let (reason, fate) = match kind {
        HealthKind::Readiness => (Reason::DnsPodNotReady, "no DNS pod would be ready"),
        HealthKind::Liveness | HealthKind::Startup => (
            Reason::DnsPodCrashing,
            "kubelet would keep killing the DNS pods",
        ),
    };
    let condition = if setting.dns_pod.is_some() {
        ""
    } else {
        ", if they have the usual probes"
    };
    let message =
        format!("no {plugin} plugin answers kubelet on port {port}, so {fate}{condition}");
    let found = Hypothesis::new(reason, plugin, message)
        .breaks(setting.dns_pod.map(|_| Effect::Endpoints))
        .fix(Fix::new(
            Affects::Cluster,
            format_args!("give the block the line `{plugin} :{port}`"),
        ));
    let line = review.directives.iter().find(|own| own.name == plugin);
    Remark::fault(
        &line.map_or_else(|| names::main_block(review), |own| own.position.clone()),
        found,
    )
}

/// A fault that the present Corefile has too is no outage of this change's making, and a doubt that
/// it has is settled by the cluster's running with it.
fn report(
    remarks: Vec<Remark>,
    present: Option<Vec<Remark>>,
    excerpt: &Excerpt,
    change: &Change,
    outlook: &mut Outlook,
) {
    for Remark {
        position,
        key,
        kind,
    } in remarks
    {
        let place = place_of(&position, excerpt, change);
        let is_old = present.iter().flatten().any(|own| own.key == key);
        match kind {
            RemarkKind::Fault(mut found) => {
                if is_old {
                    found.breaks.clear();
                    *found = found.observed("the cluster's Corefile", "has the same now");
                }
                found.subject = place.to_string();
                let within = position.file.as_deref().unwrap_or("the Corefile");
                outlook.hypotheses.push(found.observed(
                    format_args!("in {within}"),
                    format_args!("line {}", position.line),
                ));
            }
            _ if is_old => {}
            RemarkKind::Doubt(what) => outlook.doubt(place, what, present.is_some()),
            RemarkKind::Note(what) => outlook.doubt(place, what, false),
        }
    }
}

fn place_of(position: &Position, excerpt: &Excerpt, change: &Change) -> Place {
    let imported = change
        .imports
        .iter()
        .find(|(name, _)| Some(name) == position.file.as_ref());
    imported
        .map_or(excerpt, |(_, file)| file)
        .place(position.line)
}
