//! Watches the pods' queries on a thread of its own, beside the rounds.

use std::{ops::ControlFlow, time::Duration};

use node53_diagnose::model::{Node, Sources, lookup::Forwarding, traffic::Parties};
use node53_facts::{Facts, Unreadable, Window};
use node53_linux::{
    capture::{
        queries,
        queries::{NameMemory, Schedule, Setup, WAIT},
    },
    view::{Netns, READ_DEADLINE, Workers},
};
use tokio::{sync::oneshot, task::JoinHandle};

type Outcome = Result<(Vec<Window>, NameMemory), Unreadable>;

pub struct Watcher {
    task: JoinHandle<Outcome>,
    opened: Option<oneshot::Receiver<()>>,
}

pub fn setup(facts: &Facts) -> Setup {
    let node = Node::new(facts);
    let parties = Parties::of(&node);
    let listeners = node
        .servers()
        .flat_map(|server| &server.container.listeners)
        .map(|listener| listener.port);
    let upstreams = node
        .servers()
        .filter_map(|server| Forwarding::of_server(&node, server))
        .flat_map(|forwarding| forwarding.all_upstreams())
        .map(|upstream| upstream.port());
    let mut ports = vec![53];
    for port in node
        .endpoints
        .iter()
        .map(|endpoint| endpoint.address.port())
        .chain(listeners)
        .chain(upstreams)
    {
        ports.extend((!ports.contains(&port)).then_some(port));
    }
    let is_plain = !node.data_plane.hides_nat && !node.data_plane.bypasses_forwarding;
    let plain_pods = node
        .networked_pods()
        .filter(|pod| is_plain && Sources::unfit(pod).is_none());
    Setup {
        ports,
        has_proxy: node
            .data_plane
            .enforcer
            .is_some_and(|enforcer| enforcer.proxies_dns),
        cluster_domain: node.cluster_domain().to_owned(),
        clients: parties.on_node().collect(),
        servers: parties.cluster_dns().iter().copied().collect(),
        plain_pods: plain_pods
            .flat_map(|pod| pod.addresses.iter().copied())
            .collect(),
    }
}

impl Watcher {
    pub fn start(
        workers: &Workers,
        netns: Netns,
        plan: (Setup, Schedule),
        mut memory: NameMemory,
        delay: Duration,
    ) -> Self {
        let (workers, (on_open, opened)) = (workers.clone(), oneshot::channel());
        let deadline = plan.1.window * plan.1.windows as u32 + WAIT + READ_DEADLINE;
        let watch = move || {
            let mut windows = Vec::new();
            let keep = |counted: queries::Counted| {
                windows.push(counted.window);
                ControlFlow::Continue(())
            };
            queries::watch(
                &netns,
                (&plan.0, plan.1),
                &mut memory,
                || _ = on_open.send(()),
                keep,
            )?;
            Ok((windows, memory))
        };
        let task = tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            workers
                .run_within(deadline, "the pods' queries", watch)
                .await
                .flatten()
        });
        Self {
            task,
            opened: Some(opened),
        }
    }

    /// Until packets are seen, or it is known that none will be.
    pub async fn opened(&mut self) {
        if let Some(opened) = self.opened.take() {
            let _ = tokio::time::timeout(READ_DEADLINE, opened).await;
            // The first window starts a moment later.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    pub async fn finish(mut self) -> Outcome {
        (&mut self.task).await.unwrap_or_else(|_| {
            Err(Unreadable::new(
                "the pods' queries",
                "the watching was cut short",
            ))
        })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}
