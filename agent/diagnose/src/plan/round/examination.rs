//! When the pods and units that cluster DNS depends on are examined, and which.

use std::collections::BTreeSet;

use node53_facts::{ComponentKind, Pod, RuntimeKind, Unit};

use super::{Context, Request, without_rules};
use crate::{
    model::{Node, Suspicion},
    report::CheckId,
};

pub(super) fn if_due(cx: &mut Context) -> Option<Request> {
    let suspicion = if cx.is_single() {
        Suspicion::Unwell
    } else {
        Node::new(cx.facts).suspicion()
    };
    if is_wanted(cx) && cx.pacing.examinations.take_turn(suspicion, cx.now) {
        cx.then(lifecycles);
        cx.then(|cx| statuses(cx, false));
        cx.then(health_sockets);
    }
    None
}

pub(super) fn after_loss(cx: &mut Context) -> Option<Request> {
    if cx.has_confirmations()
        && is_wanted(cx)
        && without_rules(cx.facts, |model| !model.path.broken.is_empty())
    {
        let mut examined = cx.facts.lifecycles.iter();
        let lacks_control_plane = Node::new(cx.facts).needs_control_plane()
            && examined.all(|lifecycle| lifecycle.kind != ComponentKind::ControlPlane);
        if !cx.facts.lifecycles.is_collected() || lacks_control_plane {
            cx.then(lifecycles);
        }
        cx.then(|cx| statuses(cx, true));
    }
    None
}

/// Several versions of CoreDNS log no reason why they wait.
pub(super) fn api_access(cx: &mut Context) -> Option<Request> {
    cx.facts.lifecycles.get()?;
    without_rules(cx.facts, |model| {
        let server = model.server_waiting_for_api()?;
        Some(Request::TestApiAccess(
            server.pod().clone(),
            server.container.api?,
        ))
    })
}

pub(super) fn workload(cx: &mut Context) -> Option<Request> {
    let cluster = &cx.facts.cluster;
    let may_lack_pods = cluster.dns_service.is_absent() || cluster.endpoints.lacks(|own| own.ready);
    let is_needed =
        is_wanted(cx) && may_lack_pods && without_rules(cx.facts, |model| model.lacks_dns_pods());
    let namespace = cx
        .facts
        .dns_service()
        .map_or("kube-system", |own| &own.namespace);
    is_needed.then(|| Request::ReadWorkload(namespace.to_owned()))
}

fn is_wanted(cx: &Context) -> bool {
    cx.selects(CheckId::ClusterDns) && cx.facts.agent_is_root && !cx.facts.joined_at.is_absent()
}

fn lifecycles(cx: &mut Context) -> Option<Request> {
    let node = Node::new(cx.facts);
    Some(Request::ReadLifecycles {
        units: units_down(&node),
        unstarted_uids: node.unstarted_pods(),
        with_control_plane: node.needs_control_plane(),
    })
}

fn statuses(cx: &mut Context, has_broken_hop: bool) -> Option<Request> {
    let (namespaces, state) = Node::new(cx.facts).pods_to_ask_about(has_broken_hop, cx.is_single());
    Some(Request::ReadStatuses { namespaces, state })
}

/// A closed port and a rule that rejects look the same from outside.
fn health_sockets(cx: &mut Context) -> Option<Request> {
    let checks = Node::new(cx.facts).health_checks();
    let ports: BTreeSet<u16> = checks
        .iter()
        .filter_map(|check| Some(check.question.as_ref()?.target.port()))
        .collect();
    let mut pods: Vec<Pod> = checks
        .iter()
        .filter_map(|check| check.lifecycle.pod())
        .cloned()
        .collect();
    pods.dedup_by(|a, b| a.uid == b.uid);
    (!ports.is_empty()).then_some(Request::ReadHealthSockets { pods, ports })
}

fn units_down(node: &Node) -> Vec<(ComponentKind, Unit)> {
    let facts = node.facts;
    let mut down = Vec::new();
    if let Some(installation) = facts.installation.get()
        && !installation.unit.name.is_empty()
        && (facts.kubelet_process.is_absent() || node.has_new_kubelet())
    {
        down.push((ComponentKind::Kubelet, installation.unit.clone()));
    }
    if let Some(config) = facts.runtime_config.get()
        && facts.runtime_process.is_absent()
    {
        let name = match config.kind {
            RuntimeKind::Containerd => "containerd.service",
            RuntimeKind::CriO => "crio.service",
            RuntimeKind::Docker => "docker.service",
        };
        let name = name.to_owned();
        down.push((ComponentKind::Runtime, Unit { name, user: None }));
    }
    for name in node.host_dns_candidates() {
        let name = name.to_owned();
        down.push((ComponentKind::NodeCache, Unit { name, user: None }));
    }
    down
}
