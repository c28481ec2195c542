//! Objects of the cluster, changed with kubectl.

use node53_facts::{DnsRole, Facts, Pod, Workload, known::managers::Asset, text::quote};
use serde_json::{Value, json};

use super::{Backup, Placed, files, only_if};
use crate::{
    detectors::commands::kubectl,
    report::{Edit, Need, Step},
};

/// A Kubernetes object that a fix changes, as kubectl commands refer to it.
pub struct Object {
    /// With the namespace.
    kubectl: String,
    /// The kind and the name, as arguments.
    target: String,
    /// What the names of its backups start with.
    /// As a person would name it.
    title: String,
    place: String,
    /// Of each step that changes it.
    need: Option<Need>,
}

impl Object {
    pub fn new(facts: &Facts, namespace: &str, kind: &str, name: &str) -> Self {
        Self {
            kubectl: format!("{} -n {}", kubectl(facts), quote(namespace)),
            target: format!("{kind} {}", quote(name)),
            title: format!("{kind} {namespace}/{name}"),
            place: place(facts, namespace),
            need: None,
        }
    }

    /// `None` for a pod whose controller is not known.
    pub fn owner_of(facts: &Facts, pod: &Pod) -> Option<Self> {
        let object = match &pod.workload {
            Workload::Deployment(name) => Self::new(facts, &pod.namespace, "deployment", name),
            Workload::DaemonSet(name) => Self::new(facts, &pod.namespace, "daemonset", name),
            Workload::Static | Workload::Other => return None,
        };
        Some(Self {
            need: if_cluster_dns(pod, Asset::DnsWorkload),
            ..object
        })
    }

    pub fn managed_as(self, asset: Asset) -> Self {
        Self {
            need: Some(Need::Unmanaged(asset)),
            ..self
        }
    }

    fn change(&self, command: String, undo: String) -> Step {
        Step::change(command, undo).needs_all(self.need.clone())
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    fn command(&self, verb: &str, options: &str) -> String {
        format!("{} {verb} {} {options}", self.kubectl, self.target)
            .trim_end()
            .to_owned()
    }

    fn get(&self, path: &str) -> String {
        self.command(
            "get",
            &format!("-o {}", quote(format!("jsonpath={{{path}}}"))),
        )
    }

    fn json_patch(&self, operations: &Value) -> String {
        self.command(
            "patch",
            &format!("--type json -p {}", quote(operations.to_string())),
        )
    }

    pub fn patch(&self, operations: &Value, undo: &Value) -> Step {
        self.change(self.json_patch(operations), self.json_patch(undo))
            .showing(Edit::adding(&self.title, patched(operations)).replacing(patched(undo)))
    }

    pub fn set(&self, field: &str, new: Value, old: Value) -> Step {
        let [new, old] = [new, old]
            .map(|value| json!([{"op": "add", "path": format!("/spec/{field}"), "value": value}]));
        self.patch(&new, &old)
    }

    /// For a Service whose present selector was not read.
    pub fn select(&self, label: &str, value: &str) -> Step {
        let selector = json!({label: value});
        let is_other = format!(
            "! {} | grep -qxF {}",
            self.get(".spec.selector"),
            quote(selector.to_string())
        );
        let set =
            self.json_patch(&json!([{"op": "add", "path": "/spec/selector", "value": selector}]));
        self.backup()
            .around(
                &is_other,
                &self.command("get", "-o json"),
                &set,
                &self.replace_from_backup(""),
            )
            .showing(Edit::adding(
                &self.title,
                [format!("spec.selector: {selector}")],
            ))
            .needs_all(self.need.clone())
    }

    /// For a change that takes a new object.
    pub fn replace_headless(&self, service: &Value) -> Step {
        let is_headless = format!("{} | grep -qx None", self.get(".spec.clusterIP"));
        let replace = format!(
            "echo {} | {} replace --force -f -",
            quote(service.to_string()),
            self.kubectl
        );
        self.backup()
            .around(
                &is_headless,
                &self.command("get", "-o json"),
                &replace,
                &self.replace_from_backup(" --force"),
            )
            .showing(
                Edit::adding(&self.title, fields("spec", &service["spec"]))
                    .replacing(["spec.clusterIP: None"]),
            )
            .needs_all(self.need.clone())
    }

    fn backup(&self) -> Backup {
        Backup::at_home(&format!("{}-{}", self.place, self.target))
    }

    fn replace_from_backup(&self, options: &str) -> String {
        format!(
            "{{ sed /resourceVersion/d | {} replace{options} -f -; }}",
            self.kubectl
        )
    }

    /// Adds to a list of the spec, if that still has `length` items.
    pub fn append(&self, list: &str, length: usize, item: &Value) -> Step {
        let place = format!("/spec/{list}/{length}");
        let add = match length {
            0 => json!([{"op": "add", "path": format!("/spec/{list}"), "value": [item]}]),
            _ => json!([{"op": "add", "path": place, "value": item}]),
        };
        let remove =
            json!([{"op": "test", "path": place, "value": item}, {"op": "remove", "path": place}]);
        let is_longer = format!(
            "{} 2>/dev/null | grep -q .",
            self.get(&format!(".spec.{list}[{length}]"))
        );
        self.change(
            format!("{is_longer} || {}", self.json_patch(&add)),
            self.json_patch(&remove),
        )
        .showing(Edit::adding(&self.title, patched(&add)))
    }

    pub fn create(&self, object: &Value) -> Step {
        let apply = format!(
            "echo {} | {} apply -f -",
            quote(object.to_string()),
            self.kubectl
        );
        self.change(apply, self.command("delete", "--ignore-not-found"))
            .showing(Edit::adding(&self.title, fields("spec", &object["spec"])))
    }

    pub fn unlabel(&self, key: &str, value: &str) -> Step {
        let put_back = format!("--overwrite {}", quote(format!("{key}={value}")));
        self.change(
            self.command("label", &quote(format!("{key}-"))),
            self.command("label", &put_back),
        )
        .showing(
            Edit::adding(&self.title, [""; 0])
                .replacing([format!("metadata.labels.{key}: {value}")]),
        )
    }

    pub fn scale(&self, new: usize, old: usize) -> Step {
        self.change(
            self.command("scale", &format!("--replicas {new}")),
            self.command("scale", &format!("--replicas {old}")),
        )
        .showing(files::swapping(
            &self.title,
            "spec.replicas: ",
            &old.to_string(),
            &new.to_string(),
        ))
    }

    pub fn edit(&self) -> Step {
        by_hand(self.command("edit", ""))
    }

    /// A second rollback would return to where the first began, so a file that is named after the
    /// pod marks the first.
    pub fn roll_back(&self, pod: &Pod) -> Step {
        let (mark, roll_back) = (
            Backup::at_home(&format!("{}-rollback-{}", self.place, pod.name)),
            self.command("rollout undo", ""),
        );
        let mark = mark.path();
        self.change(
            only_if(
                &format!("[ ! -e {mark} ]"),
                &format!("{roll_back} && touch {mark}"),
            ),
            only_if(
                &format!("[ -e {mark} ]"),
                &format!("{roll_back} && rm {mark}"),
            ),
        )
    }
}

/// Distributions manage the pods of cluster DNS, and leave a node's cache to whoever installed it.
/// A line for each value, under its dotted path.
fn fields(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(members) if !members.is_empty() => members
            .iter()
            .flat_map(|(key, member)| fields(&format!("{path}.{key}"), member))
            .collect(),
        Value::String(text) => vec![format!("{path}: {text}")],
        other => vec![format!("{path}: {other}")],
    }
}

/// The values that a JSON patch writes.
fn patched(operations: &Value) -> Vec<String> {
    let operations = operations.as_array().into_iter().flatten();
    let writes = operations.filter(|own| own["op"] == "add" || own["op"] == "replace");
    let line = |write: &Value| {
        let path = write["path"]
            .as_str()
            .unwrap_or_default()
            .trim_start_matches('/');
        fields(&path.replace('/', "."), &write["value"])
    };
    writes.flat_map(line).collect()
}

fn if_cluster_dns(pod: &Pod, asset: Asset) -> Option<Need> {
    (pod.dns_role == Some(DnsRole::Cluster)).then_some(Need::Unmanaged(asset))
}

/// One home folder serves many clusters, and the node's name is all that a node knows of its own.
fn place(facts: &Facts, namespace: &str) -> String {
    format!("{}-{namespace}", facts.node_name)
}

/// What a person does in an editor, they take back there.
pub fn by_hand(editor: String) -> Step {
    Step::change(editor.clone(), editor)
}

/// The risk of `recreate`.
pub const BARE_PODS: &str = "A pod that no controller owns does not come back.";

/// One step for each namespace.
pub fn recreate<'a>(facts: &Facts, pods: impl IntoIterator<Item = &'a Pod>) -> Vec<Step> {
    let (fixed, mut managed): (Vec<&Pod>, Vec<&Pod>) = pods
        .into_iter()
        .partition(|pod| pod.workload == Workload::Static);
    managed.sort_by_key(|pod| (&pod.namespace, &pod.name));
    managed.dedup_by_key(|pod| &pod.uid);
    let delete = |pods: &[&Pod]| {
        let names: Vec<&String> = pods.iter().map(|pod| &pod.name).collect();
        let command = delete_pods(facts, &pods[0].namespace, &names);
        match pods.iter().any(|pod| pod.workload == Workload::Other) {
            true => Step::irreversible(
                command,
                "create each pod anew that no controller has brought back",
            ),
            false => Step::renew(command),
        }
    };
    // Deleting a static pod's mirror leaves the pod running.
    let socket = facts
        .runtime
        .get()
        .map(|runtime| format!(" -r {}", quote(format!("unix://{}", runtime.socket))));
    let crictl = format!("crictl{}", socket.unwrap_or_default());
    let remove = fixed.iter().map(|pod| {
        Step::renew(format!(
            "{crictl} pods -q --id {} | xargs -r {crictl} rmp -f",
            quote(&pod.sandbox)
        ))
        .in_node(facts)
    });
    managed
        .chunk_by(|a, b| a.namespace == b.namespace)
        .map(delete)
        .chain(remove)
        .collect()
}

/// For pods of a controller, of which only the names are known.
pub fn recreate_named(facts: &Facts, namespace: &str, names: &[&String]) -> Step {
    Step::renew(delete_pods(facts, namespace, names))
}

fn delete_pods(facts: &Facts, namespace: &str, names: &[&String]) -> String {
    let names: Vec<String> = names.iter().map(quote).collect();
    format!(
        "{} -n {} delete pod {} --ignore-not-found",
        kubectl(facts),
        quote(namespace),
        names.join(" ")
    )
}

/// `None` for a pod whose controller is not known.
pub fn patch_pod_spec(facts: &Facts, pod: &Pod, spec: Value) -> Option<Step> {
    let (owner, patch) = (
        Object::owner_of(facts, pod)?,
        json!({"spec": {"template": {"spec": spec}}}),
    );
    Some(
        owner
            .change(
                owner.command("patch", &format!("-p {}", quote(patch.to_string()))),
                owner.command("rollout undo", ""),
            )
            .showing(Edit::adding(&owner.title, fields("spec", &patch["spec"]))),
    )
}

/// Every distribution names the Corefile's ConfigMap after the workload.
pub fn edit_corefile(pod: &Pod) -> Step {
    let name = match &pod.workload {
        Workload::Deployment(name) | Workload::DaemonSet(name) if name != "kube-dns" => name,
        _ if pod.dns_role == Some(DnsRole::NodeCache) => "node-local-dns",
        _ => "coredns",
    };
    by_hand(format!(
        "kubectl -n {} edit configmap {}",
        quote(&pod.namespace),
        quote(name)
    ))
    .needs_all(if_cluster_dns(pod, Asset::Corefile))
}

/// For a node that has no DNS pod to go by.
pub fn edit_usual_corefile() -> Step {
    by_hand("kubectl -n kube-system edit configmap coredns".to_owned())
        .needs(Need::Unmanaged(Asset::Corefile))
}

/// A node cannot see a pod that is bound to none, so the step does nothing unless there are no
/// replicas.
pub fn scale_from_zero(facts: &Facts, namespace: &str, selector: &str) -> Step {
    let kubectl = format!("{} -n {}", kubectl(facts), quote(namespace));
    let find = format!(
        "{kubectl} get deployments -l {selector} -o \
         'jsonpath={{.items[?(@.spec.replicas==0)].metadata.name}}'"
    );
    let (backup, scale) = (
        Backup::at_home(&format!("{}-scaled-up", place(facts, namespace))),
        format!("xargs {kubectl} scale deployment"),
    );
    let scale_up = format!("{scale} --replicas=2 < {}", backup.path());
    backup.around(
        &format!("{find} | grep -q ."),
        &find,
        &scale_up,
        &format!("{scale} --replicas=0"),
    )
}

/// `kind` is `clusterrole` or `clusterrolebinding`, and `options` are those of `kubectl create`.
pub fn grant(facts: &Facts, kind: &str, name: &str, options: &str) -> Step {
    let (kubectl, name) = (kubectl(facts), quote(name));
    Step::change(
        format!(
            "{kubectl} create {kind} {name} {options} --dry-run=client -o yaml | {kubectl} apply \
             -f -"
        ),
        format!("{kubectl} delete {kind} {name} --ignore-not-found"),
    )
}
