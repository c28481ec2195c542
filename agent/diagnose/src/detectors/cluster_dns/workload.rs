//! No DNS pod gets to any node.

use node53_facts::{WorkloadFault, known::managers::Asset, text::quote};

use crate::{
    detectors::steps::cluster::Object,
    hypothesis::{Effect, Hypothesis},
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    DnsPodsMissing =>
        "The cluster has no DNS workload, or its pods cannot be created or scheduled: `FailedCreate`, `FailedScheduling`.",
        "While the DNS Service has no ready endpoint, the Deployment's status and its Pending pods are read. That takes `--kubeconfig`, since kubelet may not read them.",
        "Remove the obstacle in the quoted message, such as an admission webhook, a quota or a taint.",
        "ReplicaSet event": "Error creating: Internal error occurred: failed calling webhook",
        "pod event": "0/... nodes are available";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    // Where the Service is gone too, its finding says both.
    let namespace = &model
        .facts
        .dns_service()
        .filter(|_| model.lacks_dns_pods())?
        .namespace;
    let faults = model.facts.cluster.workload_faults.get()?;
    // Beside a pod that has a node and does not serve, one that has none is not the cause.
    let fault = faults
        .first()
        .filter(|_| model.facts.cluster.endpoints.lacks(|_| true))?;
    let describe = |what: &str, name: &str| {
        format!(
            "kubectl -n {} describe {what} {}",
            quote(namespace),
            quote(name)
        )
    };
    let fix = match fault {
        WorkloadFault::Missing { .. } if model.servers().any(|server| server.is_cluster_dns()) => {
            return None;
        }
        WorkloadFault::Missing { .. } => install_again(),
        WorkloadFault::ScaledToZero { deployment } => {
            let object = Object::new(model.facts, namespace, "deployment", deployment)
                .managed_as(Asset::DnsWorkload);
            Fix::new(Affects::Cluster, "scale it up").run(object.scale(2, 0))
        }
        WorkloadFault::NotCreated { deployment, .. } => {
            let summary = format!(
                "repair the webhook, quota or policy that it names, or exempt {namespace} from it; the ReplicaSet tries again by itself"
            );
            Fix::new(Affects::Cluster, summary).read(describe("deployment", deployment))
        }
        WorkloadFault::Unscheduled { pods, .. } => {
            let summary = "give the pods a node that they fit, or a toleration for the taint";
            Fix::new(Affects::Cluster, summary)
                .read_all(pods.first().map(|pod| describe("pod", pod)))
        }
    };
    let found =
        Hypothesis::new(Reason::DnsPodsMissing, "dns-workload", fault).breaks([Effect::Endpoints]);
    // A node that has no pod network has a taint for that.
    let is_waiting_for_node = matches!(fault, WorkloadFault::Unscheduled { .. });
    Some(
        found
            .in_cluster()
            .depends_on(
                [Effect::NewPods]
                    .into_iter()
                    .chain(Effect::POD_HOSTS)
                    .filter(|_| is_waiting_for_node),
            )
            .observed("ready endpoints", "none")
            .fix(fix),
    )
}

pub(super) fn install_again() -> Fix {
    let summary = "install the cluster's DNS add-on again; under kubeadm, that is `kubeadm init phase addon coredns`, with the cluster's own config";
    Fix::new(Affects::Cluster, summary)
}
