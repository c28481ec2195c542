//! The order of the collectors, and their deadlines.

use std::{collections::BTreeSet, sync::Arc};

use node53_facts::{Fact, Facts, Kubelet, PORT_START, Placement, Pod, Unreadable};
use node53_linux::{
    collect,
    collect::holders,
    view::{READ_DEADLINE, View, Workers},
};

use super::Located;

/// What the last round found. It saves work, and lets probes go on while the runtime is silent.
#[derive(Default)]
pub struct Remembered {
    holders: holders::Remembered,
    pods: Vec<Pod>,
}

/// Runs the collectors side by side, each as soon as what it needs is known.
pub async fn read_node(
    workers: &Workers,
    located: &Located,
    remembered: &mut Remembered,
    facts: &mut Facts,
) {
    let view = &located.view;
    let kubelet = located
        .kubelet
        .get()
        .cloned()
        .unwrap_or_else(Kubelet::with_default_folders);

    let place = located.runtime.clone();
    let runtime = on(
        workers,
        view,
        &format!("the runtime at {}", place.socket),
        move |view| collect::runtime::collect(view, &place),
    );
    let (place, settings, known) = (
        located.runtime.clone(),
        kubelet.clone(),
        remembered.pods.clone(),
    );
    let pods = on(workers, view, "the pods and their files", move |view| {
        collect::pods::collect(
            view,
            &place.socket,
            &settings,
            place.overrides.corefile.as_deref(),
            &known,
        )
    });
    let settings = located.kubelet.clone();
    let resolver_path = format!("the resolver file {}", kubelet.resolv_conf.value);
    let resolver = on(workers, view, &resolver_path, move |view| {
        settings.map(|kubelet| collect::resolver::collect(view, &kubelet))
    });
    let network = on(workers, view, "links and routes", |view| {
        (
            collect::network::collect(&view.netns),
            view.netns.sysctl(PORT_START),
            collect::backends::collect(view, &view.netns),
        )
    });
    let processes = on(workers, view, "kube-proxy and the cgroups", move |view| {
        (
            collect::components::proxy(view),
            collect::components::proxy_unit_exists(view),
            collect::prerequisites::collect(view, kubelet.cgroup_root.as_deref()),
        )
    });
    let (runtime, pods, resolver, network, processes) =
        tokio::join!(runtime, pods, resolver, network, processes);

    facts.booted_at = view.init.started_at();
    facts.placement = Placement {
        runtime_mounts: located.runtime_mounts,
        ..view.placement.clone()
    };
    facts.installation = Fact::Read(located.runtime.installation.clone());
    facts.joined_at = located.joined_at.clone();
    facts.kubelet = located.kubelet.clone();
    facts.kubelet_process = view.kubelet.as_ref().map_or(Fact::Absent, |kubelet| {
        Fact::Read(collect::components::describe(view, kubelet))
    });
    facts.resolver = resolver.unwrap_or_else(Fact::Unreadable);
    (facts.runtime, facts.runtime_process, facts.runtime_config) = runtime.map_or_else(
        |error| (error.fact(), error.fact(), error.fact()),
        |found| (found.runtime, found.process, found.config),
    );
    if let Some(copy) = pods
        .as_ref()
        .ok()
        .and_then(|found| found.handed_out.clone())
    {
        facts.system_pod_resolv_conf = Fact::Read(copy);
    }
    (
        facts.pods,
        facts.dns_pods,
        facts.waiting_dns_pods,
        facts.pending_pods,
    ) = pods.map_or_else(
        |error| (error.fact(), error.fact(), Vec::new(), Vec::new()),
        |found| {
            (
                found.pods,
                found.dns_pods,
                found.waiting_dns_pods,
                found.pending_pods,
            )
        },
    );
    (facts.network, facts.port_start, facts.firewall_backends) =
        network.unwrap_or_else(|error| (error.fact(), error.fact(), error.fact()));
    let proxy;
    (proxy, facts.proxy_unit_exists, facts.prerequisites) =
        processes.unwrap_or_else(|error| (error.fact(), false, error.fact()));
    facts.proxy_process = proxy.clone().map(|(process, _)| process);
    facts.proxy = proxy.and_then(|(_, settings)| settings);

    let (ports, last) = (wanted_ports(facts), remembered.holders.clone());
    match facts.pods.error() {
        Some(_) => facts.earlier_pods = remembered.pods.clone(),
        None => remembered.pods = facts.pods.iter().cloned().collect::<Vec<_>>(),
    }
    let sockets = on(workers, view, "the sockets on port 53", move |view| {
        collect::sockets::on_ports(&view.netns, &ports).map(|mut sockets| {
            let holders = collect::holders::attach(view, &mut sockets, &last);
            (sockets, holders)
        })
    });
    let (config, pods) = (
        facts.runtime_config.clone(),
        facts.pods.iter().cloned().collect::<Vec<_>>(),
    );
    let folder = format!(
        "the CNI files of {}",
        config
            .get()
            .map_or("the runtime", |config| &config.cni_conf_dir)
    );
    let cni = on(workers, view, &folder, move |view| {
        config.and_then(|config| collect::cni::collect(view, &config, &pods).into())
    });
    let network = facts.network.clone();
    let sysctls = on(workers, view, "the sysctls and their files", move |view| {
        collect::sysctls::collect(view, network.get())
    });
    let (sockets, cni, sysctls) = tokio::join!(sockets, cni, sysctls);
    facts.sysctls = sysctls.into();
    facts.cni = cni.unwrap_or_else(Fact::Unreadable);
    facts.sockets = sockets
        .unwrap_or_else(Fact::Unreadable)
        .map(|(sockets, holders)| {
            remembered.holders = holders;
            sockets
        });
}

/// Of a node whose namespaces are out of sight, the host can only tell why it may not have started.
pub async fn read_stopped_node(workers: &Workers, host: &Arc<View>, facts: &mut Facts) {
    facts.lose_node(&Unreadable::new(
        "the node's namespaces",
        "the kubelet that leads into them does not run",
    ));
    (facts.kubelet_process, facts.booted_at) = (Fact::Absent, host.init.started_at());
    if host.owner_uid == 0 || !facts.agent_is_root {
        return;
    }
    let (kubelet, prerequisites) = tokio::join!(
        on(
            workers,
            host,
            "kubelet's log",
            collect::lifecycle::of_rootless_kubelet
        ),
        on(workers, host, "the rootless prerequisites", |host| {
            collect::prerequisites::collect(host, None)
        }),
    );
    facts.lifecycles = kubelet.map(Vec::from_iter).into();
    facts.prerequisites = prerequisites.unwrap_or_else(Fact::Unreadable);
}

pub fn on<T: Send + 'static, F: FnOnce(&View) -> T + Send + 'static>(
    workers: &Workers,
    view: &Arc<View>,
    what: &str,
    collector: F,
) -> impl Future<Output = Result<T, Unreadable>> + use<T, F> {
    let (workers, view, what) = (workers.clone(), view.clone(), what.to_owned());
    async move {
        workers
            .run_within(READ_DEADLINE, &what, move || collector(&view))
            .await
    }
}

fn wanted_ports(facts: &Facts) -> BTreeSet<u16> {
    let servers = facts
        .dns_pods
        .iter()
        .filter(|dns| dns.pod.host_network)
        .flat_map(|dns| &dns.servers);
    let ports = servers.flat_map(|server| {
        let listeners = server
            .listeners
            .iter()
            .copied()
            .chain(server.http_listeners());
        listeners
            .map(|listener| listener.port)
            .chain(server.backend_ports())
    });
    ports.chain([53]).collect()
}
