//! One inspection: collect, then diagnose.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cli::Inspection,
    cluster::{Api, Credentials, Reader},
    collect::{self, holders::Remembered, kubelet::Invocation},
    diagnose::{Selection, diagnose},
    facts::{Cluster, Fact, Facts, Kubelet, NodeObject, Unreadable},
    report::Report,
    view::{self, Choice, Followed, LocateError, READ_DEADLINE, View, Workers},
};

/// The longest that a round can take, when every stage meets its deadline.
pub const ROUND_LIMIT: Duration = Duration::from_secs(20);

/// Inspects the node, once or again and again. What it keeps between rounds only saves work.
pub struct Inspector {
    settings: Inspection,
    workers: Workers,
    followed: Option<Followed>,
    holders: Remembered,
    api: Fact<Api>,
    cluster: Reader,
    node_name: Option<String>,
}

pub struct Inspected {
    pub report: Report,
    /// The node's boot or its join, whichever came last.
    pub node_started_at: Option<Timestamp>,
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
    runtime_socket: String,
}

impl Inspector {
    pub fn new(settings: Inspection) -> Self {
        Self {
            node_name: settings.node.node_name.clone(),
            settings,
            workers: Workers::default(),
            followed: None,
            holders: Remembered::default(),
            api: Fact::Absent,
            cluster: Reader::default(),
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

    /// `watched` is the Node as a running watch last saw it.
    pub async fn round(&mut self, watched: Option<NodeObject>) -> Inspected {
        let facts = self.collect(watched).await;
        let node_started_at = facts.booted_at.max(facts.joined_at.get().copied());
        Inspected { report: diagnose(&facts, &self.settings.selection()), node_started_at }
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

    async fn collect(&mut self, watched: Option<NodeObject>) -> Facts {
        let located = self.locate().await;
        let node_name = self.node_name();
        let mut facts = Facts {
            collected_at: Timestamp::now(),
            kernel: nix::sys::utsname::uname()
                .map(|name| name.release().to_string_lossy().into_owned())
                .unwrap_or_default(),
            agent_is_root: nix::unistd::geteuid().is_root(),
            node_name: node_name.clone(),
            ..Facts::default()
        };
        let (workers, mut holders) = (self.workers.clone(), std::mem::take(&mut self.holders));
        let local = async {
            match &located {
                Ok(located) => read_node(&workers, located, &mut holders, &mut facts).await,
                Err(error) => facts.lose_node(error),
            }
        };
        let remote = async {
            if self.settings.offline {
                return Cluster::unread("the API server", "--offline is set");
            }
            self.refresh_api(located.as_ref().ok()).await;
            self.cluster.read(&self.api, &node_name, watched).await
        };
        let ((), cluster) = tokio::join!(local, remote);
        self.holders = holders;
        Facts { cluster, ..facts }
    }

    async fn locate(&mut self) -> Result<Located, Unreadable> {
        let choice =
            Choice { node_name: self.settings.node.node_name.clone(), kubelet_uid: self.settings.node.kubelet_user };
        let followed = self.followed;
        let view =
            match self.workers.run_within(READ_DEADLINE, "/proc", move || view::locate(&choice, followed)).await? {
                Ok(view) => Arc::new(view),
                Err(LocateError::Unreadable(error)) => return Err(error),
                Err(LocateError::KubeletGone) => {
                    return Err(Unreadable::new("the node's namespaces", "the kubelet that led into them has stopped"));
                }
            };
        if view.kubelet.is_some() {
            self.followed = Some(Followed { uid: view.owner_uid, on_host: !view.placement.own_network });
        }
        let inner = view.clone();
        let located = self.workers.run_within(READ_DEADLINE, "kubelet's configuration", move || {
            let invocation = Invocation::read(&inner)?;
            let kubelet = Fact::from(invocation.settings(&inner));
            let endpoint = kubelet.get().and_then(|kubelet| kubelet.runtime_endpoint.as_deref());
            Ok(Located {
                node_name: invocation.node_name(&inner),
                kubeconfig: invocation.kubeconfig(&inner),
                joined_at: invocation.joined_at(&inner),
                runtime_socket: collect::runtime::socket(&inner, endpoint),
                kubelet,
                view: inner,
            })
        });
        let located = located.await.flatten().unwrap_or_else(|error| Located {
            node_name: self.node_name(),
            kubeconfig: None,
            kubelet: Fact::Unreadable(error.clone()),
            joined_at: Fact::Unreadable(error),
            runtime_socket: crate::known::layout::CONTAINERD_SOCKET.to_owned(),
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

/// Runs the collectors side by side, each as soon as what it needs is known.
async fn read_node(workers: &Workers, located: &Located, remembered: &mut Remembered, facts: &mut Facts) {
    let view = &located.view;
    let kubelet = located.kubelet.get().cloned().unwrap_or_else(Kubelet::with_default_folders);

    let socket = located.runtime_socket.clone();
    let runtime =
        on(workers, view, &format!("the runtime at {socket}"), move |view| collect::runtime::collect(view, &socket));
    let (socket, settings) = (located.runtime_socket.clone(), kubelet.clone());
    let pods =
        on(workers, view, "the pods and their files", move |view| collect::pods::collect(view, &socket, &settings));
    let settings = located.kubelet.clone();
    let resolver_path = format!("the resolver file {}", kubelet.resolv_conf.value);
    let resolver = on(workers, view, &resolver_path, move |view| {
        settings.map(|kubelet| collect::resolver::collect(view, &kubelet))
    });
    let network = on(workers, view, "links and routes", |view| {
        (collect::network::collect(&view.netns), view.netns.sysctl(collect::sockets::PORT_START))
    });
    let processes = on(workers, view, "kube-proxy and the cgroups", move |view| {
        (collect::components::proxy(view), collect::prerequisites::collect(view, kubelet.cgroup_root.as_deref()))
    });
    let (runtime, pods, resolver, network, processes) = tokio::join!(runtime, pods, resolver, network, processes);

    facts.booted_at = view.init.started_at();
    facts.placement = view.placement.clone();
    facts.joined_at = located.joined_at.clone();
    facts.kubelet = located.kubelet.clone();
    facts.kubelet_process =
        view.kubelet.as_ref().map_or(Fact::Absent, |kubelet| Fact::Read(collect::components::describe(view, kubelet)));
    facts.resolver = resolver.unwrap_or_else(Fact::Unreadable);
    (facts.runtime, facts.runtime_process, facts.runtime_config) = runtime.map_or_else(
        |error| (error.fact(), error.fact(), error.fact()),
        |found| (found.runtime, found.process, found.config),
    );
    (facts.pods, facts.dns_pods, facts.waiting_dns_pods) = pods.map_or_else(
        |error| (error.fact(), error.fact(), Vec::new()),
        |found| (found.pods, found.dns_pods, found.waiting_dns_pods),
    );
    (facts.network, facts.port_start) = network.unwrap_or_else(|error| (error.fact(), error.fact()));
    let (proxy, prerequisites) = processes.unwrap_or_else(|error| (error.fact(), error.fact()));
    facts.prerequisites = prerequisites;
    facts.proxy_process = proxy.clone().map(|(process, _)| process);
    facts.proxy = proxy.and_then(|(_, settings)| settings);

    let (ports, last) = (wanted_ports(facts), remembered.clone());
    let sockets = on(workers, view, "the sockets on port 53", move |view| {
        collect::sockets::on_ports(&view.netns, &ports).map(|mut sockets| {
            let holders = collect::holders::attach(view, &mut sockets, &last);
            (sockets, holders)
        })
    });
    let (config, pods) = (facts.runtime_config.clone(), facts.pods.items().to_vec());
    let folder = format!("the CNI files of {}", config.get().map_or("the runtime", |config| &config.cni_conf_dir));
    let cni = on(workers, view, &folder, move |view| {
        config.and_then(|config| collect::cni::collect(view, &config, &pods).into())
    });
    let (sockets, cni) = tokio::join!(sockets, cni);
    facts.cni = cni.unwrap_or_else(Fact::Unreadable);
    facts.sockets = sockets.unwrap_or_else(Fact::Unreadable).map(|(sockets, holders)| {
        *remembered = holders;
        sockets
    });
}

fn on<T: Send + 'static, F: FnOnce(&View) -> T + Send + 'static>(
    workers: &Workers,
    view: &Arc<View>,
    what: &str,
    collector: F,
) -> impl Future<Output = Result<T, Unreadable>> + use<T, F> {
    let (workers, view, what) = (workers.clone(), view.clone(), what.to_owned());
    async move { workers.run_within(READ_DEADLINE, &what, move || collector(&view)).await }
}

fn wanted_ports(facts: &Facts) -> BTreeSet<u16> {
    let servers = facts.dns_pods.items().iter().filter(|dns| dns.pod.host_network).flat_map(|dns| &dns.servers);
    servers.flat_map(|server| &server.listeners).map(|listener| listener.port).chain([53]).collect()
}
