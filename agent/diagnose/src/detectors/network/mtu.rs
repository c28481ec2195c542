//! Packets that fill a pod's MTU and vanish.

use node53_facts::{Hop, Probe, Protocol, text::list};

use crate::{
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    MtuMismatch =>
        "Small packets reach a DNS pod on another node, but full-size ones are dropped with no ICMP error: a path-MTU black hole.",
        "A query that is padded to the pod's MTU times out twice, where a small one is answered.",
        "Lower the MTU in the CNI's settings and recreate the pods, or raise it on the network.";
}

const VXLAN_OVERHEAD: u32 = 50;

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let large: Vec<&Probe> = model.probes(Hop::LargePacket).collect();
    let [.., _, probe] = large[..] else {
        return None;
    };
    // Over TCP, the far end's kernel takes a segment of any size. Over UDP, the server may have
    // ignored the query.
    let is_proved = probe.question.protocol == Protocol::Tcp;
    let pod = model
        .endpoint_at(probe.question.target.ip())?
        .pod
        .as_deref();
    // Its dnsmasq ignores a UDP query above 1,232 bytes.
    let would_answer = is_proved || !pod.is_some_and(|name| name.starts_with("kube-dns"));
    let size = large
        .iter()
        .map(|probe| probe.bytes.filter(|_| probe.went_unanswered()))
        .min()??;
    would_answer.then(|| word(model, probe, size, is_proved))
}

fn word(model: &Model, probe: &Probe, size: u32, is_proved: bool) -> Hypothesis {
    let target = probe.question.target.ip();
    let (way, uplink) = (model.link_to(target), model.uplink(target.is_ipv6()));
    let overhead = if way.is_some_and(|link| link.tunnel_port.is_some()) {
        VXLAN_OVERHEAD
    } else {
        0
    };
    let fits = uplink
        .map(|link| link.mtu.saturating_sub(overhead))
        .filter(|&fits| fits < size);
    let lower = fits.map_or(
        "to what the network between the nodes carries".to_owned(),
        |fits| format!("to {fits}"),
    );
    let message = format!(
        "small packets reach the DNS pod at {target}, and packets of {size} bytes are lost"
    );
    let claim = Hypothesis::new(Reason::MtuMismatch, "mtu", message).breaks([Effect::Loss]);
    let sender = model
        .facts
        .sender_of(probe)
        .map_or("the node".to_owned(), |pod| {
            format!("pod {}", pod.full_name())
        });
    let (source, seen) = (
        format!("{size} bytes from {sender}"),
        "timeout, twice, and no ICMP error",
    );
    let links = [way, uplink]
        .into_iter()
        .flatten()
        .map(|link| format!("{} {}", link.name, link.mtu));
    // Otherwise the narrow link is another node's, or the network's.
    claim
        .on_node_if(is_proved && fits.is_some())
        .observed(source, seen)
        .observed(
            "MTUs",
            list([format!("pod {size}")].into_iter().chain(links)),
        )
        .fix(Fix::new(
            Affects::Cluster,
            format!("lower the MTU in the CNI's settings {lower}, and recreate the pods"),
        ))
}
