//! The rules that a host's first pods, and their tunnel, would meet.

use node53_netfilter::Hit;

use crate::{
    detectors::network::{firewall, firewall_fixes},
    hypothesis::Hypothesis,
    model::{Model, NeededFlow, is_forward_policy},
    report::{Affects, Fix, Reason},
};

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    if !model.is_about_to_join() {
        return Vec::new();
    }
    let supposed = model.with_supposed_pod();
    let joined = Model::new(&supposed);
    let mut found: Vec<Hypothesis> = Vec::new();
    for flow in joined.needed_flows() {
        let blocked = joined
            .rule_against(&flow)
            .and_then(|hit| word(&joined, &flow, &hit));
        found.extend(blocked.filter(|own| found.iter().all(|known| known.subject != own.subject)));
    }
    found
}

fn word(model: &Model, flow: &NeededFlow, hit: &Hit) -> Option<Hypothesis> {
    let (owner, rule) = (firewall::owner_of(model, hit), firewall::in_short(hit));
    let mut message = format!("{owner} would stop {}: {rule}", flow.title);
    let is_accepted = if is_forward_policy(hit) {
        model.cni_accepts_forwarding()
    } else {
        Some(false)
    };
    match is_accepted {
        Some(true) => return None,
        Some(false) => {}
        None => {
            message +=
                "; most CNIs accept their pods ahead of that, and the plain bridge plugin does not"
        }
    }
    let is_tunnel = !hit.packet.expects_reply;
    let subject = if is_tunnel {
        "firewall/tunnel"
    } else {
        "firewall"
    };
    let fixes = if is_tunnel {
        firewall_fixes::fixes(model, &[hit])
    } else {
        vec![Fix::new(
            Affects::Node,
            format_args!("in {owner}, accept the range that the pods will get ahead of that rule"),
        )]
    };
    Some(
        Hypothesis::new(Reason::FirewallBlocks, subject, message)
            .harmless_if(is_accepted.is_none())
            .on_node(hit.place(), hit.quoted())
            .inferred("not tested", "the host has no pod to ask from yet")
            .rests_on(&model.facts.installation)
            .rests_on(&model.facts.cni)
            .fixes(fixes),
    )
}
