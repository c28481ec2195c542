//! What a node has been seen to do since its last boot. Pure.
//!
//! It goes by the pods that exist now, so what a deleted pod did is not seen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{objects::Pod, workloads::Volume};
use crate::{cluster::Node, fleet::member::Member};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Canary {
    pub since: Option<Timestamp>,
    /// False when no agent told the boot, and `since` is when the Node became Ready.
    pub since_is_boot: bool,
    /// Those created since, with a network of their own, whose containers started.
    pub pods_created: usize,
    pub pods_stuck: Vec<String>,
    /// Null when no pod asked.
    pub dns_answers: Option<bool>,
    pub dns_checked_at: Option<Timestamp>,
    /// By kind, those that a container has started with.
    pub volumes_mounted: BTreeMap<String, usize>,
}

impl Canary {
    pub fn of(node: &Node, member: &Member) -> Self {
        let ready = node
            .condition("Ready")
            .filter(|ready| ready.status == "True");
        Self {
            since: member
                .booted_at
                .or(ready.and_then(|ready| ready.last_transition_time)),
            since_is_boot: member.booted_at.is_some(),
            dns_answers: member.dns_answers,
            dns_checked_at: member.checked_at,
            ..Self::default()
        }
    }

    pub fn add(&mut self, pod: &Pod, volumes: &[Volume]) {
        let is_recent =
            |at: Option<Timestamp>| at.zip(self.since).is_some_and(|(at, since)| at >= since);
        let states = || {
            pod.status
                .container_statuses
                .iter()
                .flat_map(|container| &container.state)
        };
        let broken = states().find(|(name, state)| *name == "waiting" || state.exit_code != 0);
        if let Some(reason) = broken
            .map(|(name, state)| state.reason.as_deref().unwrap_or(name))
            .or((pod.status.phase == "Pending").then_some("Pending"))
        {
            self.pods_stuck
                .push(format!("{} ({reason})", pod.metadata.full_name()));
        } else if states().any(|(_, state)| is_recent(state.started_at))
            && pod.status.phase != "Failed"
        {
            self.pods_created +=
                usize::from(is_recent(pod.metadata.creation_timestamp) && !pod.spec.host_network);
            // kubelet mounts only the volumes that a container names.
            let used = pod.all_containers().flat_map(|container| {
                container
                    .volume_mounts
                    .iter()
                    .chain(&container.volume_devices)
            });
            // Nearly every pod has its token mounted, which shows nothing about storage.
            let used: Vec<&str> = used
                .map(|mount| mount.name.as_str())
                .filter(|name| !name.starts_with("kube-api-access-"))
                .collect();
            for volume in volumes
                .iter()
                .filter(|volume| used.contains(&volume.name.as_str()))
            {
                *self
                    .volumes_mounted
                    .entry(volume.driver().unwrap_or(&volume.kind).to_owned())
                    .or_default() += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_with_its_own_network_that_ran_well_since_the_boot_counts() {
        let (before, after) = ("2026-01-01T00:00:00Z", "2026-01-03T00:00:00Z");
        let mut canary = Canary {
            since: "2026-01-02T00:00:00Z".parse().ok(),
            ..Canary::default()
        };
        for (name, created, host_network, state) in [
            (
                "good",
                after,
                false,
                json!({"running": {"startedAt": after}}),
            ),
            (
                "old",
                before,
                false,
                json!({"running": {"startedAt": after}}),
            ),
            (
                "proxy",
                after,
                true,
                json!({"running": {"startedAt": after}}),
            ),
            (
                "bad",
                after,
                false,
                json!({"terminated": {"startedAt": after, "exitCode": 128, "reason": "StartError"}}),
            ),
        ] {
            let pod = json!({"metadata": {"namespace": "n", "name": name, "creationTimestamp": created},
                "spec": {"hostNetwork": host_network}, "status": {"phase": "Running", "containerStatuses": [{"state": state}]}});
            canary.add(&serde_json::from_value(pod).unwrap(), &[]);
        }
        assert_eq!(
            (canary.pods_created, canary.pods_stuck),
            (1, vec!["n/bad (StartError)".to_owned()])
        );
    }
}
