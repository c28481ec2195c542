//! Follows the pods and units that cluster DNS depends on: first on the node, and then at the API
//! server.

use std::{cmp::Reverse, collections::BTreeSet, net::SocketAddr, time::Instant};

use node53_facts::{
    ApiAccess, ComponentKind, Fact, Facts, Kubelet, Lifecycle, Pod, RunAs, SyncError, SyncStep,
    known::components::kind_of,
};
use node53_linux::{collect, collect::lifecycle::Installed, probe::handshake};

use super::{Inspector, Located, collectors::on, wave};
use crate::cluster::client_pod;

/// A ReplicaSet makes new pods for as long as kubelet rejects them.
const UNSTARTED_LIMIT: usize = 4;

impl Inspector {
    pub(super) async fn read_lifecycles(
        &self,
        located: &Located,
        facts: &mut Facts,
        units: Vec<Installed>,
        unstarted_uids: Vec<String>,
        with_control_plane: bool,
    ) {
        let (view, workers) = (&located.view, &self.workers);
        let socket = located.runtime.socket.clone();
        let mut pods: Vec<Pod> = facts.pods.iter().cloned().collect();
        pods.retain(|pod| with_control_plane || kind_of(pod) != Some(ComponentKind::ControlPlane));
        let of_pods = async {
            let read = on(workers, view, "the system pods' containers", move |view| {
                collect::lifecycle::of_pods(view, &socket, &pods)
            });
            let plain = read
                .await
                .unwrap_or_else(Fact::Unreadable)
                .into_known()?
                .unwrap_or_default();
            let copy = plain.clone();
            let denied = on(workers, view, "the audit log", move |view| {
                collect::lifecycle::with_denials(view, copy)
            });
            Ok(denied.await.unwrap_or(plain))
        };
        let of_units = on(workers, view, "the units' logs", move |view| {
            collect::lifecycle::of_units(view, units)
        });
        let sync_errors = self.read_sync_errors(located, facts, unstarted_uids);
        let (of_pods, of_units, sync_errors) = tokio::join!(of_pods, of_units, sync_errors);
        facts.lifecycles =
            Fact::from(of_pods.and_then(|pods: Vec<Lifecycle>| Ok([pods, of_units?].concat())));
        facts.sync_errors = sync_errors;
        if facts
            .sync_errors
            .iter()
            .any(|error| error.step == SyncStep::Sandbox)
        {
            facts.unrunnable_runc = on(workers, view, "runc", collect::sandbox::unrunnable_runc)
                .await
                .unwrap_or_else(Fact::Unreadable);
        }
        add_pending(facts);
    }

    /// A pod that has its sandbox can still lack a container.
    async fn read_sync_errors(
        &self,
        located: &Located,
        facts: &Facts,
        uids: Vec<String>,
    ) -> Fact<Vec<SyncError>> {
        if uids.is_empty() {
            return Fact::NotCollected;
        }
        let installation = located.runtime.installation.clone();
        let cni_folder = facts
            .runtime_config
            .get()
            .map(|config| config.cni_conf_dir.clone());
        let read = on(&self.workers, &located.view, "kubelet's log", move |view| {
            collect::sync_errors::collect(view, &installation, cni_folder.as_deref(), &uids)
        });
        read.await.unwrap_or_else(Fact::Unreadable)
    }

    pub(super) async fn read_statuses(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        wanted: (Vec<String>, String),
    ) {
        let (Some(api), false) = (self.api.get(), self.settings.offline) else {
            return;
        };
        let listed = self
            .cluster
            .pods(api, &facts.node_name, wanted, Instant::now())
            .await;
        let Fact::Read(lifecycles) = &mut facts.lifecycles else {
            return;
        };
        for (namespace, pods) in listed {
            merge(lifecycles, &namespace, pods);
        }
        let folder = kubelet_folder(located);
        for lifecycle in lifecycles
            .iter_mut()
            .filter(|lifecycle| !lifecycle.ready_volumes.is_collected())
        {
            let Some(uid) = lifecycle
                .pod()
                .filter(|pod| pod.sandbox.is_empty())
                .map(|pod| pod.uid.clone())
            else {
                continue;
            };
            let folder = folder.clone();
            let read = on(
                &self.workers,
                &located.view,
                "a pod's volumes",
                move |view| collect::lifecycle::ready_volumes(view, &folder, &uid),
            );
            lifecycle.ready_volumes = read.await.unwrap_or_else(Fact::Unreadable);
        }
    }

    pub(super) async fn test_api_access(
        &mut self,
        located: &Located,
        facts: &mut Facts,
        pod: Pod,
        server: SocketAddr,
    ) {
        let (socket, owners, folder) = (
            located.runtime.socket.clone(),
            wave::Owners::of(facts),
            kubelet_folder(located),
        );
        let Fact::Read(lifecycles) = &mut facts.lifecycles else {
            return;
        };
        let Some(lifecycle) = lifecycles
            .iter_mut()
            .find(|own| own.pod().is_some_and(|own| own.uid == pod.uid))
        else {
            return;
        };
        let rights = match self.api.get().zip(lifecycle.status.get()) {
            Some((api, status)) => {
                self.cluster
                    .missing_rights(api, &pod.namespace, &status.service_account, Instant::now())
                    .await
            }
            None => Fact::NotCollected,
        };
        let tested = on(
            &self.workers,
            &located.view,
            "the API server's certificate",
            move |view| {
                let networks = wave::networks(view, &socket, std::slice::from_ref(&pod), &owners)?;
                let netns = networks.into_values().next().transpose()?;
                Ok(netns.map_or(Fact::NotCollected, |netns| {
                    handshake::test(view, &netns, &folder, &pod, server)
                }))
            },
        );
        let certificate = tested.await.flatten().unwrap_or_else(Fact::Unreadable);
        lifecycle.api_access = Some(ApiAccess {
            certificate,
            rights,
        });
    }

    pub(super) async fn read_logged_errors(
        &self,
        located: &Located,
        facts: &mut Facts,
        names: Vec<String>,
    ) {
        let servers = facts.dns_pods.iter().flat_map(|dns| &dns.servers);
        let logs: Vec<String> = servers.map(|server| server.log_path.clone()).collect();
        let read = on(
            &self.workers,
            &located.view,
            "the DNS pods' logs",
            move |view| collect::dns_pod::errors_about(view, &logs, &names),
        );
        facts.logged_errors = read.await.unwrap_or_default();
    }

    pub(super) async fn read_domain_routes(&self, located: &Located, facts: &mut Facts) {
        let read = on(
            &self.workers,
            &located.view,
            "systemd-resolved's links",
            collect::resolver::domain_routes,
        );
        facts.domain_routes = read.await.into();
    }

    pub(super) async fn read_dns_policies(&self, facts: &mut Facts, pods: &[Pod]) {
        let Some(api) = self.api.get() else { return };
        let reads = pods.iter().map(async |pod| {
            let spec = client_pod::read(api, &pod.namespace, &pod.name).await;
            (pod.uid.clone(), spec.map(|spec| spec.dns_policy))
        });
        let policies = futures_util::future::join_all(reads).await;
        facts.dns_policies.extend(policies);
    }

    pub(super) async fn read_health_sockets(
        &self,
        located: &Located,
        facts: &mut Facts,
        pods: Vec<Pod>,
        ports: BTreeSet<u16>,
    ) {
        let (socket, owners) = (located.runtime.socket.clone(), wave::Owners::of(facts));
        let read = on(
            &self.workers,
            &located.view,
            "the sockets of the health checks",
            move |view| {
                let networks = wave::networks(view, &socket, &pods, &owners)
                    .unwrap_or_default()
                    .into_iter();
                let sockets = networks.map(|(uid, netns)| {
                    (
                        uid,
                        Fact::from(netns)
                            .and_then(|netns| collect::sockets::on_ports(&netns, &ports)),
                    )
                });
                sockets.collect::<Vec<_>>()
            },
        );
        let (Ok(read), Fact::Read(lifecycles)) = (read.await, &mut facts.lifecycles) else {
            return;
        };
        for (uid, sockets) in read {
            if let Some(lifecycle) = lifecycles
                .iter_mut()
                .find(|own| own.pod().is_some_and(|pod| pod.uid == uid))
            {
                lifecycle.sockets = sockets;
            }
        }
    }
}

fn kubelet_folder(located: &Located) -> String {
    let given = located
        .kubelet
        .get()
        .map(|kubelet| kubelet.root_dir.clone());
    given.unwrap_or_else(|| Kubelet::with_default_folders().root_dir)
}

/// kubelet's log names the pods that have no sandbox.
fn add_pending(facts: &mut Facts) {
    let Fact::Read(lifecycles) = &mut facts.lifecycles else {
        return;
    };
    for pending in &facts.pending_pods {
        let named = facts
            .sync_errors
            .iter()
            .find(|error| error.uid == pending.uid)
            .and_then(|error| error.pod.clone());
        let Some((namespace, name)) = named else {
            continue;
        };
        let pod = Pod {
            namespace,
            name,
            uid: pending.uid.clone(),
            created_at: pending.since,
            ..Pod::default()
        };
        lifecycles.extend(kind_of(&pod).map(|kind| Lifecycle::new(kind, RunAs::Pod(pod))));
    }
}

/// Gives each pod of the namespace its status, and adds those of which the node shows nothing.
fn merge(lifecycles: &mut Vec<Lifecycle>, namespace: &str, listed: Fact<Vec<Lifecycle>>) {
    let mut others = listed.iter().cloned().collect::<Vec<_>>();
    for known in lifecycles.iter_mut() {
        let Some(pod) = known
            .pod()
            .filter(|pod| pod.namespace == namespace)
            .cloned()
        else {
            continue;
        };
        match others
            .iter()
            .position(|own| own.pod().is_some_and(|own| own.uid == pod.uid))
            .map(|at| others.remove(at))
        {
            Some(listed) if pod.sandbox.is_empty() => *known = listed,
            Some(listed) => (known.status, known.labels) = (listed.status, listed.labels),
            None => known.status = listed.as_ref().and_then(|_| Fact::Absent),
        }
    }
    others.retain(|other| {
        // A static pod's mirror has no sandbox of its own to wait for.
        other.kind != ComponentKind::ControlPlane
            && other
                .status
                .get()
                .is_some_and(|status| !status.is_terminating)
    });
    others.sort_by_key(|other| Reverse(other.pod().map(|pod| pod.created_at)));
    lifecycles.extend(others.into_iter().take(UNSTARTED_LIMIT));
}
