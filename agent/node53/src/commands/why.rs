use std::time::Duration;

use jiff::Timestamp;
use node53_diagnose::report::Answer;
use node53_facts::{
    Fact, RecordKind,
    client::PodSpec,
    stub::{InvalidName, reverse_name},
    text::{escaped, quote},
};

use super::{
    UNKNOWN, bad_usage, complain, exit_code, give_up, here, logging, look, print, print_json,
};
use crate::{
    cli::{FailOn, Format, Why},
    cluster::client_pod::{self, WorkloadKind},
    fleet::{
        AccessError, Connection, afar,
        remote::{self, Visit},
    },
    publish::terminal,
};

/// Why the lookup was not made on this machine.
pub enum NotAsked {
    BadUsage(String),
    /// It is no node, or the user is not root.
    NoAccess(String),
    OnNode {
        node: String,
        /// The runtime answers, and has no such pod.
        is_absent: bool,
        cause: String,
    },
}

pub async fn run(mut options: Why, for_node: &[String]) -> u8 {
    match (options.name.parse(), options.kind) {
        (Ok(address), Some(RecordKind::Ptr)) => options.name = reverse_name(address) + ".",
        (Ok(_), _) => {
            return bad_usage(format_args!(
                "{}: {}; --type PTR asks for its name",
                options.name,
                InvalidName::Address
            ));
        }
        (Err(_), _) => {}
    }
    logging::start(Format::Text, options.logging.log_level);
    let question = Question {
        options: &options,
        for_node,
    };
    let (prefix, name) = (options.pod.0.as_deref(), options.pod.1.as_str());
    match (prefix, options.remote.namespace.as_deref()) {
        (Some(prefix), Some(namespace)) if let Some(kind) = WorkloadKind::named(prefix) => {
            question.of_workload(namespace, kind, name).await
        }
        (Some(namespace), _) | (None, Some(namespace)) => question.of_pod(namespace, name).await,
        (None, None) => match question.connect() {
            Some(Ok(connection)) => question.of_pod(&connection.namespace, name).await,
            _ => bad_usage(format_args!(
                "{name}: give the namespace too, as in default/web-0"
            )),
        },
    }
}

struct Question<'a> {
    options: &'a Why,
    for_node: &'a [String],
}

impl Question<'_> {
    fn connect(&self) -> Option<Result<Connection, AccessError>> {
        let options = self.options;
        (!options.offline).then(|| Connection::open(&options.context.with(&options.node)))
    }

    async fn of_workload(&self, namespace: &str, kind: &WorkloadKind, name: &str) -> u8 {
        let workload = format!("{namespace}/{}/{name}", kind.names[0]);
        let connection = match self.connect() {
            Some(Ok(connection)) => connection,
            Some(Err(error)) => return bad_usage(error),
            None => {
                return bad_usage(
                    "a workload's pods are found through the API server, and --offline is set",
                );
            }
        };
        match kind.pod(&connection.api, namespace, name).await {
            Fact::Read(spec) if spec.phase.is_empty() => {
                self.through_api(&connection, spec, "it has no pod now")
                    .await
            }
            Fact::Read(spec) => self.of_pod(namespace, &spec.name).await,
            Fact::Unreadable(error) => self.cannot_tell("", &workload, &error.to_string()),
            _ => self.cannot_tell(
                "",
                &workload,
                &format!("there is no {workload} in {}", connection.context),
            ),
        }
    }

    async fn of_pod(&self, namespace: &str, name: &str) -> u8 {
        let (own_node, is_absent, cause) = match here::why(self.options, namespace, name).await {
            Ok(answer) => return self.show(&answer),
            Err(NotAsked::BadUsage(cause)) => return bad_usage(cause),
            Err(NotAsked::NoAccess(cause)) => (String::new(), false, cause),
            Err(NotAsked::OnNode {
                node,
                is_absent,
                cause,
            }) => (node, is_absent, cause),
        };
        let pod = format!("{namespace}/{name}");
        let connection = match self.connect() {
            Some(Ok(connection)) => connection,
            Some(Err(error)) if own_node.is_empty() => {
                return self.cannot_tell("", &pod, &format!("{cause}; and {error}"));
            }
            _ => return self.cannot_tell(&own_node, &pod, &cause),
        };
        let cause = match client_pod::read(&connection.api, namespace, name).await {
            Fact::Read(spec) if let Some(state) = lacks_a_network(&spec) => {
                return self.through_api(&connection, spec, &state).await;
            }
            Fact::Read(spec) if spec.node_name != own_node => {
                return self.on_its_node(&connection, spec).await;
            }
            Fact::Absent if !is_absent => {
                let hint = WorkloadKind::named(namespace)
                    .map_or("", |_| "; a workload takes -n NAMESPACE");
                format!("there is no pod {pod} in {}{hint}", connection.context)
            }
            Fact::Unreadable(error) if own_node.is_empty() => error.to_string(),
            Fact::Unreadable(error) if !is_absent => format!("{cause}; and {error}"),
            _ => cause,
        };
        self.cannot_tell(&own_node, &pod, &cause)
    }

    async fn on_its_node(&self, connection: &Connection, spec: PodSpec) -> u8 {
        let mut arguments = self.for_node.to_vec();
        arguments.extend([
            format!("{}/{}", spec.namespace, spec.name),
            self.options.name.clone(),
        ]);
        let node = spec.node_name.clone();
        let mut remote = self.options.remote.clone();
        // A pod that sees the node has no place in the tenant's own namespace.
        remote.namespace.take_if(|own| *own == spec.namespace);
        match Visit::new(connection, &node, &remote)
            .ask::<Answer>(&arguments, Duration::ZERO)
            .await
        {
            Ok(answer) if answer.status.is_healthy() => self.show(&answer),
            Ok(mut answer) => {
                // The user may read policies and Services, which the node's credentials may not.
                let mut suspects = afar::answer(&connection.api, spec, &self.options.name, "")
                    .await
                    .findings;
                suspects.retain(|suspect| {
                    answer
                        .findings
                        .iter()
                        .all(|known| known.reason != suspect.reason)
                });
                answer.findings.extend(suspects);
                self.show(&answer)
            }
            Err(cause @ remote::Error::Interrupted) => give_up(cause),
            Err(cause) => {
                let state = format!("node53 could not run on its node {node}");
                let mut answer =
                    afar::answer(&connection.api, spec, &self.options.name, &state).await;
                answer
                    .unverified
                    .insert(0, escaped(format!("the lookup itself: {cause}")));
                answer.command =
                    (!cause.is_refusal()).then(|| debug_line(connection, &node, &arguments));
                self.show(&answer)
            }
        }
    }

    /// `state` says why no query can be sent.
    async fn through_api(&self, connection: &Connection, spec: PodSpec, state: &str) -> u8 {
        self.show(&afar::answer(&connection.api, spec, &self.options.name, state).await)
    }

    fn cannot_tell(&self, node: &str, pod: &str, cause: &str) -> u8 {
        if self.options.output == Format::Text {
            complain(cause);
            return UNKNOWN;
        }
        self.show(&Answer::unknown(
            node,
            Timestamp::now(),
            pod,
            &self.options.name,
            cause,
        ))
    }

    fn show(&self, answer: &Answer) -> u8 {
        let written = match self.options.output {
            Format::Text => print(&terminal::answer::render(answer, look())),
            Format::Json => print_json(answer),
        };
        written.max(exit_code(answer.status, FailOn::Failing))
    }
}

fn lacks_a_network(spec: &PodSpec) -> Option<String> {
    match spec.phase.as_str() {
        _ if spec.node_name.is_empty() => Some("the pod is not scheduled".to_owned()),
        "Succeeded" | "Failed" => Some(format!("the pod has ended ({})", spec.phase)),
        _ => None,
    }
}

/// For a node that has the package. A debugging pod has the node's root at `/host`.
fn debug_line(connection: &Connection, node: &str, arguments: &[String]) -> String {
    let words: Vec<String> = arguments.iter().map(quote).collect();
    format!(
        "{} debug node/{} -it --profile=sysadmin --image=busybox -- chroot /host node53 {}",
        connection.kubectl,
        quote(node),
        words.join(" ")
    )
}
