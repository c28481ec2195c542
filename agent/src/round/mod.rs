//! One inspection: collect, probe, diagnose.

mod assumptions;
mod collectors;
mod probing;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

pub use self::probing::Pace;
use self::{collectors::Remembered, probing::Probing};
use crate::{
    cli::Inspection,
    cluster::{Api, Credentials, Reader},
    collect::{self, kubelet::Invocation, runtime::Whereabouts},
    diagnose::{Selection, diagnose},
    facts::{Cluster, Fact, Facts, Kubelet, NodeObject, Unreadable},
    report::{CheckId, Report},
    view::{self, Choice, Followed, LocateError, READ_DEADLINE, View, Workers},
};

/// What a round takes on a node where reads hang and every packet is dropped.
pub const ROUND_LIMIT: Duration = Duration::from_secs(20);

/// Inspects the node, once or again and again. What it keeps between rounds only saves work.
pub struct Inspector {
    settings: Inspection,
    workers: Workers,
    followed: Option<Followed>,
    remembered: Remembered,
    api: Fact<Api>,
    cluster: Reader,
    probing: Probing,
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

pub struct Inspected {
    pub report: Report,
    /// The node's boot or its join, whichever came last.
    pub node_started_at: Option<Timestamp>,
    pub was_cut_short: bool,
}

impl Inspection {
    pub(crate) fn selection(&self) -> Selection {
        Selection { only: self.only.clone(), skip: self.skip.clone(), ignore: self.ignore.clone() }
    }
}

/// What the first stage of a round finds, and every later one starts from.
struct Located {
    view: Arc<View>,
    node_name: String,
    kubeconfig: Option<String>,
    kubelet: Fact<Kubelet>,
    joined_at: Fact<Timestamp>,
    runtime: Whereabouts,
}

/// On a thread of its own: a large ruleset takes a moment, and HTTP must not wait for it.
pub async fn report_on(workers: &Workers, facts: Facts, selection: Selection) -> Report {
    let (name, at) = (facts.node_name.clone(), facts.collected_at);
    let report = workers.run_within(READ_DEADLINE * 2, "a diagnosis", move || diagnose(&facts, &selection)).await;
    report.unwrap_or_else(|error| Report::incomplete(&name, at, &error.to_string()))
}

impl Inspector {
    pub fn new(settings: Inspection) -> Self {
        Self {
            node_name: settings.node.node_name.clone(),
            settings,
            workers: Workers::default(),
            followed: None,
            remembered: Remembered::default(),
            api: Fact::Absent,
            cluster: Reader::default(),
            probing: Probing::default(),
        }
    }

    /// The client of the last round; absent with `--offline` and on a host without credentials.
    pub fn api(&self) -> &Fact<Api> {
        &self.api
    }

    pub fn reconfigure(&mut self, settings: Inspection) {
        if settings.node != self.settings.node {
            *self = Self { workers: self.workers.clone(), ..Self::new(settings.clone()) };
        }
        self.settings = settings;
    }

    /// Takes the Node from a running watch.
    pub fn watched(&mut self, node: NodeObject) {
        self.cluster.watched(node);
    }

    pub async fn round(&mut self) -> Inspected {
        let collected = self.begin().await;
        self.finish(collected, Pace::Full).await
    }

    pub async fn facts(&mut self) -> Facts {
        let collected = self.begin().await;
        self.add_probes(collected, Pace::Full).await
    }

    /// The half of a round that sends no probe, and so waits for none.
    pub async fn begin(&mut self) -> Collected {
        let located = self.locate().await;
        Collected { facts: self.collect(&located).await, located: located.ok() }
    }

    pub async fn finish(&mut self, collected: Collected, pace: Pace) -> Inspected {
        let facts = self.add_probes(collected, pace).await;
        let was_cut_short = pace.has_cut_short(&facts);
        let node_started_at = facts.booted_at.max(facts.joined_at.get().copied());
        let report = report_on(&self.workers, facts, self.settings.selection()).await;
        let is_about_dns = |check| matches!(check, CheckId::ClusterDns | CheckId::Path);
        match report.findings.iter().any(|finding| finding.counts() && is_about_dns(finding.check)) {
            true => self.cluster.doubt(),
            false => self.cluster.all_is_well(),
        }
        Inspected { report, node_started_at, was_cut_short }
    }

    async fn add_probes(&mut self, Collected { located, mut facts }: Collected, pace: Pace) -> Facts {
        match &located {
            Some(located) => self.probe(located, &mut facts, pace).await,
            None if self.settings.no_probes => facts.probes = Fact::Absent,
            None => {}
        }
        facts
    }

    /// Finds the node and its credentials, and reads nothing more.
    pub async fn connect(&mut self) -> String {
        let located = self.locate().await;
        self.refresh_api(located.as_ref().ok()).await;
        self.node_name()
    }

    pub fn node_name(&self) -> String {
        let own = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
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
            ..Facts::default()
        };
        let (workers, mut remembered) = (self.workers.clone(), std::mem::take(&mut self.remembered));
        let local = async {
            match &located {
                Ok(located) => collectors::read_node(&workers, located, &mut remembered, &mut facts).await,
                Err(LocateError::Unreadable(error)) => facts.lose_node(error),
                Err(LocateError::KubeletGone { booted_at }) => {
                    facts.lose_node(&Unreadable::new(
                        "the node's namespaces",
                        "the kubelet that leads into them does not run",
                    ));
                    (facts.kubelet_process, facts.booted_at) = (Fact::Absent, *booted_at);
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
        assumptions::replace_by_cluster(&mut facts);
        facts
    }

    async fn read_cluster(&mut self, located: Option<&Located>) -> Cluster {
        if self.settings.offline {
            return Cluster::unread("the API server", "--offline is set");
        }
        let cluster_dns =
            located.and_then(|node| node.kubelet.get()).map_or(&[][..], |kubelet| &kubelet.cluster_dns.value);
        let node_name = self.node_name();
        self.cluster.read(&self.api, &node_name, cluster_dns).await
    }

    async fn locate(&mut self) -> Result<Located, LocateError> {
        let choice =
            Choice { node_name: self.settings.node.node_name.clone(), kubelet_uid: self.settings.node.kubelet_user };
        let followed = self.followed;
        let view =
            Arc::new(self.workers.run_within(READ_DEADLINE, "/proc", move || view::locate(&choice, followed)).await??);
        if view.kubelet.is_some() {
            self.followed = Some(Followed { uid: view.owner_uid, on_host: !view.placement.own_network });
        }
        let (inner, overrides) = (view.clone(), self.settings.node.overrides.clone());
        let located = self.workers.run_within(READ_DEADLINE, "kubelet's configuration", move || {
            let invocation = Invocation::read(&inner, &overrides)?;
            let kubelet = Fact::from(invocation.settings(&inner, &overrides));
            let endpoint = kubelet.get().and_then(|kubelet| kubelet.runtime_endpoint.clone());
            let runtime = Whereabouts {
                socket: collect::runtime::socket(&inner, endpoint.or_else(|| invocation.implied_socket()).as_deref()),
                installation: invocation.installation.clone(),
                kubelet_flags: invocation.flags().clone(),
                overrides,
            };
            Ok(Located {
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
            kubelet: Fact::Unreadable(error.clone()),
            joined_at: Fact::Unreadable(error),
            runtime: Whereabouts {
                socket: crate::known::layout::CONTAINERD_SOCKET.to_owned(),
                ..Whereabouts::default()
            },
            view,
        });
        self.node_name = self.settings.node.node_name.clone().or(Some(located.node_name.clone()));
        Ok(located)
    }

    async fn refresh_api(&mut self, located: Option<&Located>) {
        let (view, kubelets) =
            (located.map(|node| node.view.clone()), located.and_then(|node| node.kubeconfig.clone()));
        // While the node is out of sight, its last credentials are still the ones to report that with.
        if kubelets.is_none() && self.api.get().is_some() && located.is_none_or(|node| node.kubelet.error().is_some()) {
            return;
        }
        let (given, current) = (self.settings.node.kubeconfig.clone(), self.api.get().cloned());
        let runtime = tokio::runtime::Handle::current();
        let load = move || {
            let _context = runtime.enter();
            Credentials::find(view.as_deref(), given.as_deref(), kubelets.as_deref()).and_then(|credentials| {
                let unchanged = current.filter(|api| api.fingerprint == credentials.fingerprint);
                unchanged.map_or_else(|| Api::new(credentials), Ok).into()
            })
        };
        self.api =
            self.workers.run_within(READ_DEADLINE * 2, "the credentials", load).await.unwrap_or_else(Fact::Unreadable);
    }
}
