//! When conntrack's table is listed, and which of its flows are kept.

use node53_facts::{DnsFlow, Facts};

use super::{Context, Request};
use crate::{model::Node, report::CheckId};

const STALE_SOCKET_SECONDS: u32 = 300;

/// A command always lists it, and the kernel takes long over that, so it runs beside other work.
fn lists_early(cx: &Context) -> bool {
    cx.is_single() && cx.selects(CheckId::Network)
}

pub(super) fn start_early(cx: &mut Context) -> Option<Request> {
    if lists_early(cx) { start(cx) } else { None }
}

pub(super) fn finish_early(cx: &mut Context) -> Option<Request> {
    lists_early(cx).then_some(Request::FinishConntrackDump)
}

fn start(cx: &mut Context) -> Option<Request> {
    let node = Node::new(cx.facts);
    Some(Request::StartConntrackDump {
        services: node.cluster_dns().to_vec(),
        dns_pod: node.dns_pod_here().map(|address| address.ip()),
    })
}

pub(super) fn if_due(cx: &mut Context) -> Option<Request> {
    if !cx.selects(CheckId::Network) {
        return None;
    }
    let has_loss = cx.has_confirmations() || may_have_stale_socket(cx.facts);
    if let Some(kept) = cx.pacing.flows.kept(has_loss, cx.now) {
        cx.facts.dns_flows = kept;
        return None;
    }
    // After a loss, the early list is seconds old.
    if has_loss || !cx.facts.dns_flows.is_collected() {
        cx.then(start);
        cx.then(|_| Some(Request::FinishConntrackDump));
    }
    cx.then(verify_gone_endpoints);
    cx.then(keep_notable);
    None
}

/// Whether conntrack could say where a pod's unanswered queries go.
fn may_have_stale_socket(facts: &Facts) -> bool {
    let last = facts
        .traffic
        .get()
        .and_then(|traffic| traffic.watched.iter().next_back());
    last.is_some_and(|window| window.has_loss())
        && Node::new(facts).endpoints_changed_within(STALE_SOCKET_SECONDS)
}

fn leads_to_gone_pod(node: &Node, flow: &DnsFlow) -> bool {
    !flow.is_direct() && node.is_gone(flow.target)
}

/// The pod may only be newer than our copy of the endpoints.
fn verify_gone_endpoints(cx: &mut Context) -> Option<Request> {
    let node = Node::new(cx.facts);
    let mut flows = cx.facts.dns_flows.iter();
    flows
        .any(|flow| leads_to_gone_pod(&node, flow))
        .then_some(Request::RereadEndpoints)
}

fn keep_notable(cx: &mut Context) -> Option<Request> {
    let flows = std::mem::take(&mut cx.facts.dns_flows);
    let notable = flows.map(|flows| notable(&Node::new(cx.facts), &flows));
    cx.facts.dns_flows = cx.pacing.flows.record(notable, cx.now);
    None
}

fn notable(node: &Node, flows: &[DnsFlow]) -> Vec<DnsFlow> {
    let stale = flows.iter().filter(|flow| leads_to_gone_pod(node, flow));
    let unroutable = flows
        .iter()
        .filter(|flow| flow.is_direct() && node.broken_way_back(flow.client).is_some());
    stale.chain(unroutable).cloned().collect()
}
