//! What each source says about whether a node is rootless, and where they disagree.

use jiff::Timestamp;
use node53_diagnose::report::Rootless;
use node53_facts::text::{clip, escaped};
use serde::Serialize;

use crate::{
    cluster::Node,
    fleet::{
        Connection, RequestError, SCHEMA_VERSION,
        member::{Agent, Member},
    },
};

/// What `rootless -o json` gives.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    schema_version: u32,
    pub key: String,
    pub nodes: Vec<Standing>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub name: String,
    pub kubelet_version: String,
    /// The Node's own field: `true`, `false` or `absent`.
    pub running_in_user_namespace: String,
    /// The agent's verdict.
    pub rootless: Rootless,
    pub agent: Agent,
    pub label: Option<String>,
    /// `VALUE:EFFECT`
    pub taint: Option<String>,
    pub disagreements: Vec<String>,
}

impl Survey {
    pub async fn read(connection: &Connection, key: &str) -> Result<Self, RequestError> {
        let (mut nodes, now) = (Vec::new(), Timestamp::now());
        let add = |node: Node| {
            let mut member = Member::of(&node);
            member.expire(now);
            nodes.push(Standing::of(&node, &member, key));
        };
        connection
            .list("nodes", &connection.nodes_path(), add)
            .await?;
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            key: key.to_owned(),
            nodes,
        })
    }
}

impl Standing {
    pub fn of(node: &Node, member: &Member, key: &str) -> Self {
        let field = node.status.node_info.running_in_user_namespace;
        let label = node.metadata.labels.get(key);
        let taint = node.spec.taints.iter().find(|taint| taint.key == key);
        let truth = |value: &str| value.parse::<bool>().ok();
        let verdict = match member.rootless {
            Rootless::Rootless => Some(true),
            Rootless::Rootful => Some(false),
            Rootless::Mixed | Rootless::None | Rootless::Unknown => None,
        };
        let claims = [
            ("the agent", verdict),
            ("the Node", field),
            ("the label", label.and_then(|value| truth(value))),
            (
                "the taint",
                taint.map(|taint| truth(&taint.value).unwrap_or(true)),
            ),
        ];
        let mut claims = claims
            .into_iter()
            .filter_map(|(source, claim)| Some((source, claim?)));
        let word = |is_rootless| if is_rootless { "rootless" } else { "rootful" };
        let mut disagreements = Vec::new();
        if member.rootless == Rootless::Mixed {
            disagreements.push("only one of kubelet and the runtime is rootless".to_owned());
        }
        if let Some((first, truth)) = claims.next() {
            let contrary = claims.filter(|&(_, claim)| claim != truth);
            disagreements.extend(contrary.map(|(source, claim)| {
                format!("{source} says {}, {first} {}", word(claim), word(truth))
            }));
        }
        if taint.is_some() && label.is_none() {
            disagreements.push("it is tainted but not labelled".to_owned());
        }
        Self {
            name: member.name.clone(),
            kubelet_version: escaped(clip(&node.status.node_info.kubelet_version, 40)),
            running_in_user_namespace: field.map_or("absent".to_owned(), |field| field.to_string()),
            rootless: member.rootless,
            agent: member.agent,
            label: label.cloned(),
            taint: taint.map(|taint| format!("{}:{}", taint.value, taint.effect)),
            disagreements,
        }
    }
}
