//! One inspection: collect, then probe. It ends with the facts.

mod collectors;
mod examination;
mod firewall;
mod inquiry;
mod probing;
pub mod reporting;
mod requests;
mod settings;
mod traffic;
mod watched;
mod wave;
mod why;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use node53_diagnose::{
    pacing::Pacing,
    plan::round::{Pace, is_unsettled},
    report::{CheckId, Report, Status},
};
use node53_facts::{Cluster, DnsFlow, Fact, Facts, Kubelet, Mounts, NodeObject, Unreadable};
use node53_linux::{
    capture::drops::KernelLayout,
    collect,
    collect::{MissingPath, kubelet::Invocation, runtime_location::RuntimeLocation},
    view,
    view::{Choice, Followed, LocateError, ProcessTable, READ_DEADLINE, View, Workers},
};
use tokio::task::JoinHandle;

use self::{collectors::Remembered, traffic::Monitor};
pub use self::{
    settings::{NodeSettings, Settings},
    why::Unasked,
};
use crate::cluster::{Api, Credentials, Reader};

/// What a round takes on a node where reads hang and every packet is dropped.
pub const ROUND_LIMIT: Duration = Duration::from_secs(20);

const LOOKS: u32 = 3;
/// After this, the pods that asked are no longer those that were listed before.
const LONG_OBSERVATION: Duration = Duration::from_secs(10);

/// Inspects the node, once or again and again. But for the counts of traffic and the last pods,
/// what it keeps only saves work.
pub struct Inspector {
    settings: Settings,
    workers: Workers,
    followed: Option<Followed>,
    processes: Arc<ProcessTable>,
    remembered: Remembered,
    api: Fact<Api>,
    cluster: Reader,
    pacing: Pacing,
    monitor: Monitor,
    conntrack_dump: Option<JoinHandle<Fact<Vec<DnsFlow>>>>,
    /// Read when a probe is first lost.
    kernel_layout: Fact<Arc<KernelLayout>>,
    /// A pod stopped while it was probing.
    lost_a_pod: bool,
    node_name: Option<String>,
}

pub struct Collected {
    located: Option<Located>,
    pub facts: Facts,
}

impl Collected {
    pub fn view(&self) -> Option<&Arc<View>> {
        self.located.as_ref().map(|located| &located.view)
    }
}

/// What the first stage of a round finds, and every later one starts from.
struct Located {
    view: Arc<View>,
    node_name: String,
    kubeconfig: Option<String>,
    kubelet: Fact<Kubelet>,
    joined_at: Fact<Timestamp>,
    runtime: RuntimeLocation,
    runtime_mounts: Option<Mounts>,
    missing_path: Option<MissingPath>,
}

impl Inspector {
    pub fn new(settings: Settings) -> Self {
        Self {
            node_name: settings.node.node_name.clone(),
            settings,
            workers: Workers::default(),
            followed: None,
            processes: Arc::default(),
            remembered: Remembered::default(),
            api: Fact::Absent,
            cluster: Reader::default(),
            pacing: new_pacing(),
            monitor: Monitor::default(),
            conntrack_dump: None,
            kernel_layout: Fact::NotCollected,
            lost_a_pod: false,
        }
    }

    /// Takes over if this one is lost with its round. It has no caches, which may be the cause, but
    /// knows the node, its credentials, and which reads still hang.
    pub fn replacement(&self) -> Self {
        Self {
            workers: self.workers.clone(),
            followed: self.followed,
            api: self.api.clone(),
            node_name: self.node_name.clone(),
            ..Self::new(self.settings.clone())
        }
    }

    /// The client of the last round; absent with `--offline` and on a host without credentials.
    pub fn api(&self) -> &Fact<Api> {
        &self.api
    }

    pub fn reconfigure(&mut self, settings: Settings) {
        if settings.node != self.settings.node {
            *self = Self {
                workers: self.workers.clone(),
                ..Self::new(settings.clone())
            };
        }
        self.monitor.stop_capture();
        self.settings = settings;
    }

    /// Takes the Node from a running watch.
    pub fn watched(&mut self, node: NodeObject) {
        self.cluster.watched(node, Instant::now());
    }

    /// For a command, which has no later round to correct it: it looks again while the cluster is
    /// changing under it.
    pub async fn facts(&mut self) -> Facts {
        let mut look = 1;
        loop {
            let collected = self.begin().await;
            let endpoints = collected.facts.cluster.endpoints.clone();
            let mut facts = self.finish(collected, Pace::Single).await;
            let has_changed =
                std::mem::take(&mut self.lost_a_pod) || endpoints != facts.cluster.endpoints;
            let is_outdated = self.monitor.has_observed
                && look == 1
                && self.settings.observe > Some(LONG_OBSERVATION);
            if look == LOOKS || !(has_changed || is_outdated || is_unsettled(&mut facts)) {
                return facts;
            }
            tracing::debug!(look, "the cluster is changing; looking again");
            if !self.monitor.has_observed {
                self.monitor = Monitor::default();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            self.cluster = Reader::default();
            self.pacing = Pacing {
                dns_policies: std::mem::take(&mut self.pacing.dns_policies),
                ..new_pacing()
            };
            look += 1;
        }
    }

    /// The half of a round that sends no probe, and so waits for none.
    pub async fn begin(&mut self) -> Collected {
        self.cluster.begin_round();
        let located = self.locate().await;
        if located.is_err() {
            // Its socket would keep the network of a node that is gone alive.
            self.monitor.stop_capture();
        }
        Collected {
            facts: self.collect(&located).await,
            located: located.ok(),
        }
    }

    /// What saves work on a healthy node must not keep a finding alive, or hide its cause.
    pub fn heed(&mut self, report: &Report) {
        let counted = || report.findings.iter().filter(|finding| finding.counts());
        let is_about_dns = |check| {
            matches!(
                check,
                CheckId::ClusterDns | CheckId::Path | CheckId::Traffic
            )
        };
        match self.api.get() {
            Some(api) if counted().any(|finding| is_about_dns(finding.check)) => {
                self.cluster.distrust(api, &self.node_name());
            }
            _ => self.cluster.trust(),
        }
        self.pacing.examinations.has_finding =
            counted().any(|finding| finding.reason.depends_on_lifecycles());
        if report.status() != Status::Ok {
            self.processes = Arc::default();
        }
    }

    pub async fn finish(
        &mut self,
        Collected { located, mut facts }: Collected,
        pace: Pace,
    ) -> Facts {
        match &located {
            Some(located) => self.follow_plan(located, &mut facts, pace).await,
            None if self.settings.no_probes => facts.probes = Fact::NotCollected,
            None => {}
        }
        facts
    }

    /// A path that the user gave, and that the node lacks. A round makes that `unknown`, and a
    /// command takes it for bad usage.
    pub async fn missing_path(&mut self) -> Option<MissingPath> {
        if self.settings.node.overrides.paths().is_empty() {
            return None;
        }
        self.locate().await.ok()?.missing_path
    }

    /// Finds the node and its credentials, and reads nothing more.
    pub async fn connect(&mut self) -> String {
        let located = self.locate().await;
        self.refresh_api(located.as_ref().ok()).await;
        self.node_name()
    }

    pub fn node_name(&self) -> String {
        let own = || {
            nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase()
        };
        self.node_name.clone().unwrap_or_else(own)
    }

    async fn collect(&mut self, located: &Result<Located, LocateError>) -> Facts {
        let node_name = self.node_name();
        let mut facts = Facts {
            collected_at: Timestamp::now(),
            kernel: nix::sys::utsname::uname()
                .map(|name| name.release().to_string_lossy().into_owned())
                .unwrap_or_default(),
            agent_is_root: nix::unistd::geteuid().is_root(),
            node_name,
            probe_names: self.settings.probe_names.clone(),
            ..Facts::default()
        };
        let (workers, mut remembered) =
            (self.workers.clone(), std::mem::take(&mut self.remembered));
        let local = async {
            match &located {
                Ok(located) => {
                    collectors::read_node(&workers, located, &mut remembered, &mut facts).await
                }
                Err(LocateError::Unreadable(error)) => facts.lose_node(error),
                Err(LocateError::KubeletGone(host)) => {
                    collectors::read_stopped_node(&workers, host, &mut facts).await
                }
            }
        };
        let remote = async {
            if !self.settings.offline {
                self.refresh_api(located.as_ref().ok()).await;
            }
            self.read_cluster(located.as_ref().ok()).await
        };
        let ((), cluster) = tokio::join!(local, remote);
        self.remembered = remembered;
        facts.cluster = cluster;
        facts
    }

    async fn read_cluster(&mut self, located: Option<&Located>) -> Cluster {
        if self.settings.offline {
            return Cluster::unread(&Unreadable::new("the API server", "--offline is set"));
        }
        let cluster_dns = located
            .and_then(|node| node.kubelet.get())
            .map_or(&[][..], |kubelet| &kubelet.cluster_dns.value);
        let node_name = self.node_name();
        self.cluster
            .read(&self.api, &node_name, cluster_dns, Instant::now())
            .await
    }

    async fn locate(&mut self) -> Result<Located, LocateError> {
        let choice = Choice {
            node_name: self.settings.node.node_name.clone(),
            kubelet_uid: self.settings.node.kubelet_user,
        };
        let (followed, known) = (self.followed, std::mem::take(&mut self.processes));
        let view = Arc::new(
            self.workers
                .run_within(READ_DEADLINE, "/proc", move || {
                    view::locate(&choice, followed, &known)
                })
                .await??,
        );
        if view.kubelet.is_some() {
            self.processes = view.processes.clone();
            self.followed = Some(Followed {
                uid: view.owner_uid,
                on_host: !view.placement.own_network,
            });
        }
        let (inner, overrides) = (view.clone(), self.settings.node.overrides.clone());
        let located =
            self.workers
                .run_within(READ_DEADLINE, "kubelet's configuration", move || {
                    let invocation = Invocation::read(&inner, &overrides)?;
                    let kubelet = Fact::from(invocation.settings(&inner, &overrides));
                    let endpoint = kubelet
                        .get()
                        .and_then(|kubelet| kubelet.runtime_endpoint.clone());
                    let runtime = RuntimeLocation {
                        socket: collect::runtime_location::socket(
                            &inner,
                            endpoint.or_else(|| invocation.implied_socket()).as_deref(),
                        ),
                        installation: invocation.installation.clone(),
                        kubelet_flags: invocation.flags().clone(),
                        overrides,
                    };
                    let runtime_mounts =
                        inner.find_runtime_root(&runtime.socket, collect::components::is_runtime);
                    let missing_path = runtime.overrides.missing(&inner);
                    let kubelet = match &missing_path {
                        Some(MissingPath { key, path }) => Fact::unreadable(
                            path,
                            format_args!("it does not exist, and the setting {key} names it"),
                        ),
                        None => kubelet,
                    };
                    Ok(Located {
                        runtime_mounts,
                        missing_path,
                        node_name: invocation.node_name(&inner),
                        kubeconfig: invocation.kubeconfig(&inner),
                        joined_at: invocation.joined_at(&inner),
                        runtime,
                        kubelet,
                        view: inner,
                    })
                });
        let located = located.await.flatten().unwrap_or_else(|error| Located {
            node_name: self.node_name(),
            kubeconfig: None,
            runtime_mounts: None,
            missing_path: None,
            kubelet: Fact::Unreadable(error.clone()),
            joined_at: Fact::Unreadable(error),
            runtime: RuntimeLocation {
                socket: node53_facts::known::layout::CONTAINERD_SOCKET.to_owned(),
                ..RuntimeLocation::default()
            },
            view,
        });
        self.node_name = self
            .settings
            .node
            .node_name
            .clone()
            .or(Some(located.node_name.clone()));
        Ok(located)
    }

    async fn refresh_api(&mut self, located: Option<&Located>) {
        let (view, kubelets) = (
            located.map(|node| node.view.clone()),
            located.and_then(|node| node.kubeconfig.clone()),
        );
        // While the node is out of sight, its last credentials are still the ones to report that
        // with.
        if kubelets.is_none()
            && self.api.get().is_some()
            && located.is_none_or(|node| node.kubelet.error().is_some())
        {
            return;
        }
        let (given, current) = (
            self.settings.node.kubeconfig.clone(),
            self.api.get().cloned(),
        );
        let runtime = tokio::runtime::Handle::current();
        let load = move || {
            let _context = runtime.enter();
            Credentials::find(view.as_deref(), given.as_deref(), kubelets.as_deref()).and_then(
                |credentials| {
                    let unchanged =
                        current.filter(|api| api.fingerprint == credentials.fingerprint);
                    unchanged.map_or_else(|| Api::new(credentials), Ok).into()
                },
            )
        };
        self.api = self
            .workers
            .run_within(READ_DEADLINE, "the credentials", load)
            .await
            .unwrap_or_else(Fact::Unreadable);
    }
}

/// Agents start at different endpoints.
fn new_pacing() -> Pacing {
    Pacing {
        turn: fastrand::usize(..1 << 16),
        ..Pacing::default()
    }
}
