use node53_facts::{
    Fact,
    text::{count, escaped, quote, thousands},
};

use super::{Failure, UNKNOWN, complain, give_up, here::connect_as_agent, print, print_json};
use crate::{
    cli::{Format, Unpublish},
    fleet::Connection,
    progress::waiting,
    publish::node::unpublish::{self, Label, Outcome, Unpublisher},
};

pub async fn run(options: Unpublish) -> u8 {
    let done = if options.all {
        every_node(&options).await
    } else {
        own_node(&options).await
    };
    done.unwrap_or_else(give_up)
}

async fn own_node(options: &Unpublish) -> Result<u8, Failure> {
    let (name, api) = connect_as_agent(&options.node).await;
    let api = match api {
        Fact::Read(api) => api,
        Fact::Absent | Fact::NotCollected => {
            return Err(
                "this host has no credentials for an API server; --all clears every Node, with \
                 kubectl's"
                    .into(),
            );
        }
        Fact::Unreadable(error) => return Err(error.into()),
    };
    let mut unpublisher = Unpublisher::new(&api, &options.rootless_label);
    unpublisher
        .add_by_name(&name)
        .await
        .map_err(|error| format!("cannot change Node {name}: {error}"))?;
    let outcome = waiting("clearing", unpublisher.run()).await;
    let summary = if !outcome.failed.is_empty() {
        String::new()
    } else if outcome.cleared.is_empty() {
        format!("Node {} has nothing of node53's\n", escaped(&name))
    } else {
        format!("removed node53's marks from Node {}\n", escaped(&name))
    };
    Ok(show(&outcome, &summary, "kubectl", options.output))
}

async fn every_node(options: &Unpublish) -> Result<u8, Failure> {
    let mut connection = Connection::open(&options.context.with(&options.node))?;
    // The Service that a pod is given needs kube-proxy's rules, which may be what is broken.
    if connection.is_from_pod
        && let (_, Fact::Read(api)) = connect_as_agent(&options.node).await
    {
        connection.api = api;
    }
    let mut unpublisher = Unpublisher::new(&connection.api, &options.rootless_label);
    connection
        .list("nodes", &connection.nodes_path(), |node| {
            unpublisher.add(node)
        })
        .await?;
    let outcome = waiting("clearing", unpublisher.run()).await;
    Ok(show(
        &outcome,
        &summary_of_all(&outcome),
        &connection.kubectl,
        options.output,
    ))
}

fn summary_of_all(outcome: &Outcome) -> String {
    let mut text: String = outcome
        .vanished
        .iter()
        .map(|name| format!("Node {} was deleted meanwhile\n", escaped(name)))
        .collect();
    text += &format!(
        "removed node53's marks from {}",
        count(outcome.cleared.len(), "Node")
    );
    for (number, state) in [
        (outcome.unchanged.len(), "had none"),
        (outcome.failed.len(), "could not be changed"),
    ] {
        if number > 0 {
            text += &format!("; {} {state}", thousands(number));
        }
    }
    text + "\n"
}

fn show(outcome: &Outcome, summary: &str, kubectl: &str, format: Format) -> u8 {
    for Label { node, key } in &outcome.still_tainted {
        complain(format_args!(
            "warning: Node {node} has lost the label {key}, and still has that taint, so pods \
             that select the label no longer come and others stay away. Label it again, or run: \
             {kubectl} taint node {node} {}",
            quote(format!("{key}-"))
        ));
    }
    for Label { node, key } in &outcome.labels_left {
        complain(format_args!(
            "warning: Node {node} keeps the label {key}, since only the node's own annotation \
             called it node53's. If it is, run: {kubectl} label node {node} {}",
            quote(format!("{key}-"))
        ));
    }
    for unpublish::Failure { node, error } in &outcome.failed {
        complain(format_args!("cannot change Node {node}: {error}"));
    }
    let written = match format {
        Format::Text => print(summary),
        Format::Json => print_json(outcome),
    };
    if outcome.failed.is_empty() {
        written
    } else {
        UNKNOWN
    }
}
