//! Is the resolv.conf that pods inherit usable?

mod detect;
mod wording;

use node53_facts::{Nameserver, ResolvConf, text::list};

use self::detect::{Fault, Inherited};
use super::{Notes, Outcome, Verdict};
use crate::{model::Model, report::Severity};

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let facts = model.facts;
    let kubelet = model.kubelet.as_ref().required("kubelet's settings")?;
    let resolver = facts
        .resolver
        .as_ref()
        .required("kubelet's resolver file")?;
    let inherited = Inherited {
        model,
        kubelet,
        resolver,
    };
    notes.optional("the DNS pods' copies", &facts.dns_pods);
    for server in model.servers() {
        notes.optional(
            &format!("the Corefile of {}", server.pod().name),
            &server.container.corefile,
        );
        notes.optional(
            &format!("the resolv.conf of {}", server.pod().name),
            &server.dns.resolv_conf,
        );
    }
    if let Some(file) = &kubelet.changed_since_start {
        notes.unverified(format!(
            "whether kubelet uses {file} as it is now: it changed after kubelet started"
        ));
    }
    // With `resolvConf: ""`, kubelet hands out the loopback address.
    let none = ResolvConf {
        nameservers: vec![Nameserver {
            line: 0,
            address: Some([127, 0, 0, 1].into()),
        }],
        ..ResolvConf::default()
    };
    let path = &resolver.path;
    let Some(conf) = (if path.is_empty() {
        Some(&none)
    } else {
        resolver.file.known()?
    }) else {
        notes.add(wording::word(&inherited, Fault::FileMissing));
        return Ok(Verdict::Verified(format!("{path} does not exist")));
    };
    notes.add_all(
        inherited
            .file_faults(conf)
            .into_iter()
            .map(|fault| wording::word(&inherited, fault)),
    );
    if notes
        .findings
        .iter()
        .all(|finding| finding.severity != Severity::Failing)
    {
        let loops = model
            .servers()
            .filter_map(|server| inherited.other_loop(server));
        notes.add_all(loops.map(|fault| wording::word(&inherited, fault)));
    }
    let others = detect::past_limits(conf)
        .into_iter()
        .chain(detect::wildcards(facts));
    notes.add_all(others.map(|fault| wording::word(&inherited, fault)));
    if notes
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Warning)
    {
        // Whether it is more than a warning depends on the pods.
        facts.dns_pods.known()?;
    }
    let is_unused = inherited.defect(conf, None).is_some() && inherited.no_server_uses_it();
    let remark = if is_unused {
        ", which the Corefile does not use"
    } else {
        ""
    };
    Ok(Verdict::Verified(format!(
        "{path}: {}{remark}",
        list(conf.inherited())
    )))
}
