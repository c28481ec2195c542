//! Decides which kubelet is this node's. Anyone can name a process `kubelet`.

use std::{fs::Metadata, io, os::unix::fs::MetadataExt, sync::Arc, time::Instant};

use node53_facts::{
    Placement, Unreadable,
    formats::flags::Flags,
    known::distributions::{KUBELET_NAMES, LAYOUTS},
    text::list,
};

use super::{Netns, Proc, ProcessTable, Root, View, pod_of};

/// What the operator said about the node.
#[derive(Clone, Default)]
pub struct Choice {
    pub node_name: Option<String>,
    pub kubelet_uid: Option<u32>,
}

/// The kubelet that a daemon followed in its last round.
#[derive(Clone, Copy)]
pub struct Followed {
    pub uid: u32,
    pub on_host: bool,
}

pub enum LocateError {
    Unreadable(Unreadable),
    /// The node lives in the namespaces of a kubelet that does not run. This is the host, and whose
    /// node it was.
    KubeletGone(Arc<View>),
}

impl From<Unreadable> for LocateError {
    fn from(error: Unreadable) -> Self {
        Self::Unreadable(error)
    }
}

/// `known` is an earlier round's table, or an empty one.
pub fn locate(
    choice: &Choice,
    followed: Option<Followed>,
    known: &ProcessTable,
) -> Result<View, LocateError> {
    let processes = Arc::new(known.rescan(Instant::now())?);
    let open = |pid| {
        Proc::open(pid)?
            .ok_or_else(|| Unreadable::new(format_args!("/proc/{pid}"), "it does not exist"))
    };
    let (init, agent) = (open(1)?, open(std::process::id() as i32)?);
    let host = host_root(&init, &agent).map_err(|error| Unreadable::new("/", error))?;
    let credentials = LAYOUTS
        .iter()
        .find_map(|layout| host.metadata(&layout.usual_kubeconfig()).ok());
    let installed_for = credentials.as_ref().map(|meta| meta.uid());

    let mut candidates = processes.named(KUBELET_NAMES, |process| {
        let may_be_named = choice
            .kubelet_uid
            .is_none_or(|uid| [0, uid].contains(&process.owner.uid));
        // A kubelet in a pod belongs to a cluster that runs inside this one.
        may_be_named
            && pod_of(&init, process).is_none()
            && !process.is_set_uid_program()
            && runs_kubelet(process)
    })?;
    // Who may be the kubelet: root always; a user only while no one else has a claim on this host.
    let claimant = match choice.kubelet_uid {
        Some(uid) => Some(uid),
        None if candidates.iter().any(|process| process.owner.uid == 0) => Some(0),
        None => followed
            .map(|kubelet| kubelet.uid)
            .filter(|&uid| uid == 0)
            .or(installed_for),
    };
    candidates.retain(|process| {
        process.owner.uid == 0 || claimant.is_none_or(|uid| uid == process.owner.uid)
    });
    // A host with a kubelet of its own is the node, even while that one is down and a kind node
    // runs.
    let is_node = choice.kubelet_uid.is_none()
        && followed.map_or(installed_for == Some(0), |kubelet| kubelet.on_host);
    candidates.retain(|process| {
        let is_hosts = || {
            credentials
                .as_ref()
                .is_some_and(|credentials| is_started_with(process, credentials))
        };
        !is_node
            || process.shares_network_with(&init)
            || (process.owner.uid == 0 && is_hosts())
            || Some(node_name_of(process)) == choice.node_name
    });
    tracing::debug!(
        pids = ?candidates.iter().map(|process| process.pid).collect::<Vec<_>>(),
        owner = ?claimant,
        "kubelet candidates, without pods' processes, set-UID programs and other users' processes"
    );
    let kubelet = choose(candidates, &init, choice)?;

    let mut placement = Placement::default();
    let (root, netns, owner) = match &kubelet {
        Some(kubelet) => {
            placement.own_network = !kubelet.shares_network_with(&init);
            placement.own_pid_namespace =
                kubelet.in_own_pid_namespace || differs(kubelet, &init, "pid");
            placement.own_user_namespace = differs(kubelet, &init, "user");
            let apart = placement.own_network || differs(kubelet, &init, "mnt");
            placement.enter_through = apart.then(|| eldest_beside(kubelet, &processes));
            let (root, netns) = namespaces_of(kubelet, &agent, &host)?;
            (root, netns, Some(kubelet.owner.clone()))
        }
        None => (host.clone(), Netns::own(), None),
    };
    let owner = owner.filter(|owner| owner.uid != 0);
    let owner_uid = owner.as_ref().map_or(0, |owner| owner.uid);
    placement.untrusted_owner = Some(owner_uid)
        .filter(|&uid| uid != 0 && Some(uid) != choice.kubelet_uid && uid != agent.owner.uid);
    // A user's credentials are a rootless node's, and the host's files and sockets are not that
    // node's.
    let gone = followed
        .filter(|kubelet| !kubelet.on_host)
        .map(|kubelet| kubelet.uid);
    let gone = gone
        .or(installed_for.filter(|&uid| uid != 0))
        .filter(|_| kubelet.is_none());
    let view = View {
        runtime_silence: Default::default(),
        root: root.with_rights_of(owner),
        runtime_root: Default::default(),
        netns,
        host,
        processes,
        init,
        agent,
        kubelet,
        owner_uid,
        placement,
    };
    match gone {
        Some(owner_uid) => Err(LocateError::KubeletGone(Arc::new(View {
            owner_uid,
            ..view
        }))),
        None => Ok(view),
    }
}

/// Whether its `--kubeconfig` is this very file.
fn is_started_with(kubelet: &Proc, credentials: &Metadata) -> bool {
    let flags = Flags::parse(&kubelet.arguments().unwrap_or_default());
    let own = flags
        .last("kubeconfig")
        .and_then(|path| Root::new(kubelet.handle("root").ok()?).metadata(path).ok());
    own.is_some_and(|own| (own.dev(), own.ino()) == (credentials.dev(), credentials.ino()))
}

/// `k3s` is also kubectl and crictl, and rootless k3s leaves a parent outside its namespaces.
fn runs_kubelet(process: &Proc) -> bool {
    let is_outer_parent = || process.owner.uid != 0 && process.in_user_namespace() != Some(true);
    match process.short_name.as_str() {
        "k3s" => {
            process
                .words()
                .iter()
                .any(|word| word == "server" || word == "agent")
                && !is_outer_parent()
        }
        "k3s-server" | "k3s-agent" => !is_outer_parent(),
        _ => true,
    }
}

/// A container's init, or RootlessKit's child, outlives a restart of kubelet, so a fix enters the
/// node through it.
fn eldest_beside(kubelet: &Proc, processes: &ProcessTable) -> i32 {
    let is_beside = |other: &Proc| {
        let shares = |kind| {
            other.namespace(kind).is_some() && other.namespace(kind) == kubelet.namespace(kind)
        };
        other.owner.uid == kubelet.owner.uid
            && ["mnt", "net", "user", "pid"].into_iter().all(shares)
    };
    let open = |pid| Proc::open(pid).ok()?.filter(is_beside);
    let ancestors = std::iter::successors(open(kubelet.parent), |child| open(child.parent));
    // A rootless kubelet may have entered namespaces that another unit holds.
    let holder = || {
        let mounts = kubelet
            .namespace("mnt")
            .filter(|_| kubelet.owner.uid != 0)?;
        processes
            .pids_in("mnt", mounts)
            .filter_map(open)
            .min_by_key(|own| (own.start_ticks, own.pid))
    };
    ancestors
        .take(16)
        .last()
        .or_else(holder)
        .map_or(kubelet.pid, |eldest| eldest.pid)
}

fn differs(one: &Proc, other: &Proc, namespace: &str) -> bool {
    one.namespace(namespace)
        .zip(other.namespace(namespace))
        .is_some_and(|(one, other)| one != other)
}

/// PID 1's root when the agent runs on the host's network, in a container or in a unit's sandbox.
/// Else its own.
fn host_root(init: &Proc, agent: &Proc) -> io::Result<Root> {
    let own = Root::own()?;
    let inits = init.handle("root").ok().map(Root::new);
    Ok(inits
        .filter(|root| {
            agent.shares_network_with(init) && (agent.parent == 1 || !root.same_folder(&own))
        })
        .unwrap_or(own))
}

fn choose(
    mut candidates: Vec<Proc>,
    init: &Proc,
    choice: &Choice,
) -> Result<Option<Proc>, Unreadable> {
    // `kubelet --version`, and a child between fork and exec, are younger than the real one.
    candidates.sort_by_key(|process| {
        (
            process.owner.uid != 0,
            process.short_name != "kubelet",
            process.start_ticks,
            process.pid,
        )
    });
    let mut nodes: Vec<Proc> = Vec::new();
    for process in candidates {
        if !nodes
            .iter()
            .any(|older| older.shares_network_with(&process))
        {
            nodes.push(process);
        }
    }
    // The network decides: a unit's sandbox gives the host's kubelet a mount namespace of its own.
    if let Some(on_host) = nodes
        .iter()
        .position(|process| process.shares_network_with(init))
    {
        tracing::debug!(
            pid = nodes[on_host].pid,
            "chose the kubelet that shares the host's network"
        );
        return Ok(Some(nodes.swap_remove(on_host)));
    }
    if nodes.len() < 2 {
        tracing::debug!(
            pid = nodes.first().map(|only| only.pid),
            "no kubelet shares the host's network; chose the only other, if any"
        );
        return Ok(nodes.pop());
    }
    let names: Vec<String> = nodes.iter().map(node_name_of).collect();
    match names
        .iter()
        .position(|name| Some(name) == choice.node_name.as_ref())
    {
        Some(chosen) => {
            tracing::debug!(
                pid = nodes[chosen].pid,
                "chose the kubelet that --node-name names"
            );
            Ok(Some(nodes.swap_remove(chosen)))
        }
        None => {
            let found = list(
                nodes
                    .iter()
                    .zip(&names)
                    .map(|(process, name)| format!("{name} (pid {})", process.pid)),
            );
            Err(Unreadable::new(
                "the node",
                format_args!("several kubelets run here: {found}; choose one with --node-name"),
            ))
        }
    }
}

fn node_name_of(kubelet: &Proc) -> String {
    let flags = Flags::parse(&kubelet.arguments().unwrap_or_default());
    let name = flags
        .last("hostname-override")
        .map(str::to_owned)
        .or_else(|| super::hostname_of(kubelet));
    name.unwrap_or_default().trim().to_lowercase()
}

fn namespaces_of(kubelet: &Proc, agent: &Proc, host: &Root) -> Result<(Root, Netns), Unreadable> {
    let name = format!("/proc/{}/ns/net", kubelet.pid);
    match kubelet
        .handle("root")
        .and_then(|root| Ok((root, kubelet.open_file("ns/net")?)))
    {
        Ok((root, netns)) => Ok((Root::new(root), Netns::new(name, netns))),
        // Without privilege, a kubelet on the agent's own network is taken to see the agent's
        // files.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && kubelet.shares_network_with(agent) =>
        {
            Ok((host.clone(), Netns::own()))
        }
        Err(error) => Err(Unreadable::new(
            format_args!("/proc/{}/root", kubelet.pid),
            error,
        )),
    }
}
