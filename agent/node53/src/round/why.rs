//! What `why` does on the node: the lookup, and then only as much inspection as its result calls
//! for.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
};

use jiff::Timestamp;
use node53_diagnose::{
    model::case::{Case, PastLimit, Stubs},
    plan::{
        Focus,
        lookups::{about_case, failed_names},
        round::{FULL_WAIT, Pace},
    },
};
use node53_facts::{
    ErrorKind, Fact, Facts, Hop, Pod, Probe, Protocol, Question, RecordKind, Unreadable,
    client::{Client, Service},
    known::dns::PLAIN_HANDLERS,
    text::nearest,
};
use node53_linux::{
    collect,
    collect::{client::Sought, rules::Depth},
    probe::lookup::{HESITATION, TIME_LIMIT, transcribe},
    view,
    view::{LocateError, Netns, READ_DEADLINE},
};

use super::{
    Inspector, Located,
    collectors::on,
    probing::waiting,
    wave::{self, Owners},
};
use crate::cluster::{Api, client_pod, dns_service, policies, services};

/// Why nothing can be told on this machine.
#[derive(Debug, thiserror::Error)]
pub enum Unasked {
    /// The runtime answers, and has no such pod.
    #[error("{0}")]
    NoSuchPod(String),
    #[error("asking from a pod's network takes root: run node53 with sudo")]
    NotRoot,
    #[error("kubelet does not run")]
    NoKubelet,
    #[error("no container runtime answers at {socket}")]
    NoRuntime { socket: String },
    #[error(
        "pod {pod} runs under the runtime handler {handler}, which may be sandboxed: its network \
         stack cannot be entered from the node"
    )]
    Sandboxed { pod: String, handler: String },
    #[error("{0}; --kubelet-user vouches for that user")]
    ForeignNetwork(Unreadable),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    PastLimit(#[from] PastLimit),
}

impl Inspector {
    pub async fn investigate(
        &mut self,
        namespace: &str,
        pod: &str,
        name: &str,
        kind: Option<RecordKind>,
    ) -> Result<Case, Unasked> {
        if !nix::unistd::geteuid().is_root() {
            return Err(Unasked::NotRoot);
        }
        let located = self.locate().await.map_err(|error| match error {
            LocateError::Unreadable(error) => error.into(),
            LocateError::KubeletGone(_) => Unasked::NoKubelet,
        })?;
        let (client, netns) = self.find_client(&located, namespace, pod).await?;
        let stubs = Arc::new(Stubs::new(&client, name, kind)?);
        let (workers, inner, network, asked) = (
            self.workers.clone(),
            stubs.clone(),
            netns.clone(),
            name.to_owned(),
        );
        let mut transcript =
            pin!(
                workers.run_within(TIME_LIMIT + READ_DEADLINE, "the lookup", move || {
                    let lookup = || {
                        view::block_on(transcribe(
                            |so_far| inner.pending(so_far, &asked),
                            inner.possible_queries(),
                        ))
                    };
                    network
                        .enter(lookup)?
                        .map_err(|error| Unreadable::new("the lookup", error))
                })
            );
        // While a server keeps the lookup waiting, the node is inspected beside it.
        let (transcript, facts) = match tokio::time::timeout(HESITATION, &mut transcript).await {
            Ok(transcript) => (transcript, None),
            Err(_) => {
                let servers = stubs.first().config.nameservers.iter();
                let ways = servers
                    .flat_map(|&server| [(server, Protocol::Udp), (server, Protocol::Tcp)])
                    .collect();
                let mut inspection = pin!(self.inspect_for(&client.pod, ways));
                tokio::select! {
                    facts = &mut inspection => (transcript.await, Some(facts)),
                    transcript = &mut transcript => {
                        let case = transcript.clone().flatten().ok().and_then(|own| Case::new(name, client.clone(), &stubs, own).ok());
                        (transcript, if case.is_some_and(|case| case.is_clean()) { None } else { Some(inspection.await) })
                    }
                }
            }
        };
        let mut case = Case::new(name, client, &stubs, transcript.flatten()?)?;
        case.facts = match facts {
            Some(facts) => facts,
            None if case.is_clean() && (case.may_be_service() || case.has_error()) => Facts {
                probes: Fact::Read(Vec::new()),
                ..self.begin().await.facts
            },
            None if case.is_clean() => self.kubelets_facts(&located).await,
            None => {
                let ways = case
                    .silent_servers()
                    .into_iter()
                    .map(|(server, protocol, _)| (server, protocol))
                    .collect();
                self.inspect_for(&case.client.pod, ways).await
            }
        };
        let is_down = case
            .facts
            .cluster
            .node
            .error()
            .filter(|error| error.kind == ErrorKind::Unreachable)
            .cloned();
        let api = match (&self.api, is_down) {
            _ if self.settings.offline => Fact::unreadable("the API server", "--offline is set"),
            (_, Some(error)) => error.fact(),
            (api, None) => api.clone(),
        };
        self.read_objects(&api, &mut case).await;
        self.ask_other_servers(&located, &mut case).await;
        if !case.is_clean() {
            case.inside = self.read_inside(&located, netns, &case).await;
        }
        Ok(case)
    }

    async fn find_client(
        &mut self,
        located: &Located,
        namespace: &str,
        name: &str,
    ) -> Result<(Client, Netns), Unasked> {
        let (socket, own) = (
            located.runtime.socket.clone(),
            (namespace.to_owned(), name.to_owned()),
        );
        let sought = on(&self.workers, &located.view, "the pod", move |view| {
            collect::client::find(view, &socket, &own.0, &own.1)
        });
        let sought = sought.await.and_then(Fact::into_known)?;
        let (client, netns) = match sought.ok_or_else(|| Unasked::NoRuntime {
            socket: located.runtime.socket.clone(),
        })? {
            Sought::Running(client, netns) => (*client, netns),
            Sought::Missing(others) => {
                return Err(Unasked::NoSuchPod(
                    self.why_missing(located, namespace, name, others).await,
                ));
            }
        };
        let pod = &client.pod;
        if !PLAIN_HANDLERS.contains(&pod.runtime_handler.as_str()) {
            return Err(Unasked::Sandboxed {
                pod: pod.full_name(),
                handler: pod.runtime_handler.clone(),
            });
        }
        let view = &located.view;
        let kubelet_process = view.kubelet.as_ref().map_or(Fact::Absent, |own| {
            Fact::Read(collect::components::describe(view, own))
        });
        let owners = Owners::of(&Facts {
            placement: view.placement.clone(),
            kubelet_process,
            ..Facts::default()
        });
        Ok((
            client,
            owners.admit(netns).map_err(Unasked::ForeignNetwork)?,
        ))
    }

    async fn why_missing(
        &mut self,
        located: &Located,
        namespace: &str,
        name: &str,
        others: Vec<String>,
    ) -> String {
        let (pod, here) = (format!("{namespace}/{name}"), self.node_name());
        if !self.settings.offline {
            self.refresh_api(Some(located)).await;
        }
        let spec = match self.api.get() {
            Some(api) => client_pod::read(api, namespace, name).await,
            None => Fact::NotCollected,
        };
        let near = Some(nearest(&pod, others))
            .filter(|near| strsim::normalized_levenshtein(near, &pod) > 0.6);
        let near = near.map_or(String::new(), |near| {
            format!("; the nearest here is {near}")
        });
        match spec {
            Fact::Read(spec) if spec.node_name.is_empty() => {
                format!("pod {pod} is not scheduled, and has no network yet")
            }
            Fact::Read(spec) if spec.node_name != here => {
                format!(
                    "pod {pod} is on the node {}: run node53 why there, or give --kubeconfig",
                    spec.node_name
                )
            }
            Fact::Read(spec) if ["Succeeded", "Failed"].contains(&spec.phase.as_str()) => {
                format!(
                    "pod {pod} has ended ({}), and has no network any more",
                    spec.phase
                )
            }
            Fact::Read(_) => {
                format!(
                    "pod {pod} has no network yet, since its sandbox is not ready; kubectl \
                     describe pod says why"
                )
            }
            Fact::Absent => format!("there is no pod {pod}{near}"),
            _ => format!(
                "no pod {pod} runs on {here}: it does not exist, is on another node, or has no \
                 network yet{near}"
            ),
        }
    }

    /// For a lookup that works. With `--kubeconfig`, its policies are read all the same.
    async fn kubelets_facts(&mut self, located: &Located) -> Facts {
        let mut facts = Facts {
            collected_at: Timestamp::now(),
            node_name: self.node_name(),
            kubelet: located.kubelet.clone(),
            ..Facts::default()
        };
        self.api = Fact::NotCollected;
        if self.settings.node.kubeconfig.is_some() && !self.settings.offline {
            self.refresh_api(Some(located)).await;
            let addresses = located
                .kubelet
                .get()
                .map_or(&[][..], |kubelet| &kubelet.cluster_dns.value);
            if let Some(api) = self.api.get() {
                let service =
                    tokio::time::timeout(FULL_WAIT, dns_service::service(api, addresses)).await;
                facts.cluster.dns_service = service
                    .ok()
                    .and_then(Result::ok)
                    .map_or(Fact::NotCollected, Fact::Read);
            }
        }
        facts
    }

    /// A round in which the pod also asks its own nameservers. One on loopback is inside the pod.
    async fn inspect_for(&mut self, pod: &Pod, ways: Vec<(IpAddr, Protocol)>) -> Facts {
        let ways = ways
            .into_iter()
            .filter(|(server, _)| !server.is_loopback() && !server.is_unspecified());
        let questions = ways.map(|(server, protocol)| {
            Question::new(
                Hop::Nameserver,
                Some(pod),
                SocketAddr::new(server, 53),
                protocol,
                "",
            )
        });
        self.pacing.focus = Focus::on_nameservers(questions.collect());
        let collected = self.begin().await;
        self.finish(collected, Pace::Single).await
    }

    async fn read_objects(&self, api: &Fact<Api>, case: &mut Case) {
        let Fact::Read(api) = api else {
            if let Some(error) = api.error().filter(|_| !case.is_clean()) {
                (case.spec, case.services, case.policies) =
                    (error.fact(), error.fact(), error.fact());
            }
            return;
        };
        let (pod, name) = (&case.client.pod, case.service_name());
        let wanted: Vec<(&str, &str)> = name
            .readings
            .iter()
            .map(|own| (own.namespace.as_str(), own.service.as_str()))
            .collect();
        let services = async {
            match case.lookup().resolves() {
                true if case.may_be_service() => services::exactly(api, &wanted).await,
                false if !wanted.is_empty() => services::near(api, &wanted).await,
                _ => Fact::NotCollected,
            }
        };
        let policies = async {
            let groups = policies::groups(api).await;
            let policies = match self.settings.node.kubeconfig {
                Some(_) => policies::read(
                    api,
                    Some(&[&pod.namespace]),
                    case.facts.dns_service(),
                    &groups,
                )
                .await
                .into(),
                None => Fact::NotCollected,
            };
            (policies, groups)
        };
        (
            case.spec,
            case.services,
            (case.policies, case.policy_groups),
        ) = tokio::join!(
            client_pod::read(api, &pod.namespace, &pod.name),
            services,
            policies
        );
        if let Some(&(namespace, name)) = wanted
            .first()
            .filter(|_| !case.lookup().resolves() && case.service().is_none())
        {
            case.is_pods_name = client_pod::read(api, namespace, name).await.get().is_some();
        }
        case.compared = case
            .service()
            .map(Service::record)
            .filter(|own| own.is_settled(case.facts.collected_at));
        if let Some(service) = case.service().filter(|service| service.is_headless) {
            case.members = services::members(api, service).await;
        }
    }

    /// The second wave repeats what the first was told wrongly.
    async fn ask_other_servers(&self, located: &Located, case: &mut Case) {
        if case.facts.probes.get().is_none() {
            return;
        }
        if !case.is_clean() {
            self.read_domain_routes(located, &mut case.facts).await;
        }
        for _ in 0..2 {
            let questions = waiting(about_case(case), FULL_WAIT);
            let sent = wave::send(&self.workers, located, &case.facts, questions, None).await;
            if let Fact::Read(probes) = &mut case.facts.probes {
                probes.extend(sent.unwrap_or_default());
            }
        }
        let names = failed_names(&case.facts);
        if !names.is_empty() {
            self.read_logged_errors(located, &mut case.facts, names)
                .await;
        }
    }

    /// The rules inside the pod, if it has any and has lost a query.
    async fn read_inside(&self, located: &Located, netns: Netns, case: &Case) -> Option<Facts> {
        let is_lost = |probe: &&Probe| {
            probe.question.hop == Hop::Nameserver
                && probe.outcome.was_stopped()
                && probe.sender.get().is_some_and(|own| own.has_firewall)
        };
        let as_its_own = |probe: &Probe| Probe {
            source: probe.source,
            ..Probe::new(
                Question {
                    pod_uid: None,
                    ..probe.question.clone()
                },
                probe.outcome.clone(),
            )
        };
        let probes: Vec<Probe> = case
            .facts
            .probes
            .iter()
            .filter(is_lost)
            .map(as_its_own)
            .collect();
        probes.first()?;
        let read = on(
            &self.workers,
            &located.view,
            "the pod's own rules",
            move |view| {
                let network = collect::network::collect(&netns);
                let rules = network.as_ref().map(|network| {
                    Arc::new(collect::rules::collect(
                        view,
                        &netns,
                        network,
                        &[],
                        Depth::Filters,
                    ))
                });
                Facts {
                    network,
                    rules,
                    probes: Fact::Read(probes),
                    ..Facts::default()
                }
            },
        );
        read.await.ok()
    }
}
