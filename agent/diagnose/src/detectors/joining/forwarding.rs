//! A host on which nothing turns forwarding on.

use node53_facts::IPV4_FORWARDING;

use crate::{
    detectors::network::boot,
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

/// A file that turns it off while it is on is [`boot`]'s finding.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let (facts, key) = (model.facts, IPV4_FORWARDING);
    let sysctls = facts.sysctls.get()?;
    let has_ipv4 = model
        .links()
        .any(|link| link.name != "lo" && link.addresses.iter().any(|own| own.addr().is_ipv4()));
    if !model.is_about_to_join() || !has_ipv4 || model.will_enable_forwarding() {
        return None;
    }
    let now = *sysctls.get(key).get()?;
    let at_boot = sysctls.at_boot.get()?.get(key).map(|setting| setting.value);
    let (reason, state, fix) = match (now, at_boot) {
        (0, None | Some(0)) => (
            Reason::ForwardingDisabled,
            "is 0, and nothing turns it on",
            Fix::new(Affects::Node, "turn forwarding on, now and at boot")
                .run_all(boot::turn_on(facts, key)),
        ),
        (_, None) => (
            Reason::BreaksAtReboot,
            "is 1 now, and no file sets it at the next boot",
            Fix::new(Affects::Node, "keep it on at boot").run_all(boot::keep_on(facts, key)),
        ),
        _ => return None,
    };
    let message =
        format!("{key} {state}; kubeadm joins no such host, and pods' packets would not leave it");
    Some(
        Hypothesis::new(reason, format_args!("sysctl/{key}"), message)
            .on_node(key, now)
            .with_evidence(boot::line_that_turns_off(facts, key))
            .rests_on(&facts.installation)
            .rests_on(&facts.cni)
            .fix(fix)
            .fix(Fix::new(Affects::Node, "if k3s, RKE2, k0s or MicroK8s is yet to be installed, say so with --distribution: they turn it on")),
    )
}
