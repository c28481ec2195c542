//! Sorts the documents of the user's files into a change.

use node53_facts::{
    DnsRole,
    change::{Change, Excerpt, Place, ProposedCorefile, ProposedKubeletConfig, ProposedPolicy},
    client::{PodSpec, Policy},
    formats::{
        self, corefile,
        manifests::{Document, documents},
    },
    known::{
        dns::{SYSTEM_NAMESPACES, role_of},
        policy_kinds::{self, NETWORK_POLICY, PolicyKind},
    },
    text::file_name,
};
use serde_json::{Value, json};

use crate::cluster::{client_pod, pods};

/// Why a file cannot be judged.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] formats::Error),
    #[error("it is empty")]
    Empty,
    #[error("line 1 starts neither a Corefile nor a Kubernetes object")]
    Unrecognised,
    #[error("the {kind} on line {line} {flaw}")]
    Invalid {
        kind: String,
        line: usize,
        flaw: &'static str,
    },
}

/// One file, while its documents are sorted.
struct File<'a> {
    name: &'a str,
    lines: Vec<&'a str>,
    /// For an object that names none.
    namespace: &'a str,
    /// kubeadm fills in what its KubeletConfiguration leaves out.
    is_for_kubeadm: bool,
}

/// Adds one file to the change.
pub fn add(change: &mut Change, name: &str, text: &str, namespace: &str) -> Result<(), Error> {
    let text = text.trim_start_matches('\u{feff}');
    if is_import(name) || corefile::looks_like_one(text) {
        change.judged += 1;
        add_text(change, file_name(name), Excerpt::whole(name, text), None);
        return Ok(());
    }
    let documents = documents(text)?;
    let file = File {
        name,
        lines: text.lines().collect(),
        namespace,
        is_for_kubeadm: text.contains("kubeadm.k8s.io/"),
    };
    match documents[..] {
        [] => return Err(Error::Empty),
        [Document::Scalar(_)] => return Err(Error::Unrecognised),
        _ => {}
    }
    for document in &documents {
        match file.add(change, document)? {
            true => change.judged += 1,
            false => change.passed_over += 1,
        }
    }
    Ok(())
}

fn is_import(name: &str) -> bool {
    name.ends_with(".server") || name.ends_with(".override")
}

/// `config_map` is the namespace and the name of the one that holds it.
fn add_text(change: &mut Change, key: &str, excerpt: Excerpt, config_map: Option<(&str, &str)>) {
    if is_import(key) {
        return change.imports.push((key.to_owned(), excerpt));
    }
    let parsed = corefile::parse(&excerpt.text, 53, &corefile::Nowhere).unwrap_or_default();
    let has_plugin = parsed
        .servers
        .iter()
        .any(|block| !block.cluster_zones.is_empty());
    let is_cache = !has_plugin
        && parsed
            .reachable_blocks()
            .any(|(zone, _)| zone == "cluster.local" || zone.starts_with("__pillar__"));
    let is_cluster_dns = match config_map {
        None => !is_cache,
        Some((namespace, name)) => {
            (namespace.is_empty() || SYSTEM_NAMESPACES.contains(&namespace))
                && (name == "coredns" || has_plugin)
        }
    };
    change.corefiles.push(ProposedCorefile {
        excerpt,
        is_cluster_dns,
    });
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl File<'_> {
    /// Returns whether the document is one that is judged.
    fn add(&self, change: &mut Change, document: &Document) -> Result<bool, Error> {
        let field = |key| {
            document
                .get(key)
                .map(|(_, value)| value.json())
                .unwrap_or_default()
        };
        let (kind, version, metadata) = (field("kind"), field("apiVersion"), field("metadata"));
        match text(&kind) {
            "ConfigMap" => return self.config_map(change, document, &metadata),
            "KubeletConfiguration" => change.kubelet_configs.push(self.kubelet_config(document)),
            kind if let Some(policy) = policy_kinds::named(text(&version), kind) => {
                change.policies.push(self.policy(policy, document)?)
            }
            kind => {
                self.context(change, kind, document, &metadata);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn place(&self, line: usize) -> Place {
        Place {
            file: self.name.to_owned(),
            line,
        }
    }

    fn config_map(
        &self,
        change: &mut Change,
        document: &Document,
        metadata: &Value,
    ) -> Result<bool, Error> {
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let mut is_judged = false;
        for (key, line, value) in document
            .get("data")
            .into_iter()
            .flat_map(|(_, data)| data.entries())
        {
            let Document::Scalar(Value::String(content)) = value else {
                continue;
            };
            let has_own_lines = self
                .lines
                .get(line.saturating_sub(1))
                .is_some_and(|own| own.contains(": |"));
            let excerpt = Excerpt {
                start: self.place(line + usize::from(has_own_lines)),
                has_own_lines,
                text: content.clone(),
            };
            if key == "Corefile" || (is_import(key) && name.contains("coredns")) {
                add_text(change, key, excerpt, Some((namespace, name)));
            } else if content.contains("kind: KubeletConfiguration")
                && let Ok(object @ Value::Object(_)) = formats::yaml(content)
            {
                change.kubelet_configs.push(ProposedKubeletConfig {
                    excerpt,
                    object,
                    is_partial: name == "kubelet-config",
                });
            } else {
                continue;
            }
            is_judged = true;
        }
        Ok(is_judged)
    }

    fn kubelet_config(&self, document: &Document) -> ProposedKubeletConfig {
        let (first, last) = document.lines().unwrap_or((1, 1));
        let lines = self.lines.get(first - 1..last).unwrap_or_default();
        ProposedKubeletConfig {
            excerpt: Excerpt {
                start: self.place(first),
                has_own_lines: true,
                text: lines.join("\n"),
            },
            object: document.json(),
            is_partial: self.is_for_kubeadm || self.name.ends_with(".conf"),
        }
    }

    fn namespace_of(&self, metadata: &Value) -> String {
        metadata["namespace"]
            .as_str()
            .unwrap_or(self.namespace)
            .to_owned()
    }

    fn policy(
        &self,
        kind: &'static PolicyKind,
        document: &Document,
    ) -> Result<ProposedPolicy, Error> {
        let mut object = document.json();
        let first = document.lines().map_or(1, |(first, _)| first);
        let invalid = |flaw| Error::Invalid {
            kind: kind.title.to_owned(),
            line: first,
            flaw,
        };
        if !object["metadata"]["name"].is_string() {
            return Err(invalid("has no name"));
        }
        let spec = &object["spec"];
        if !(spec.is_null() || spec.is_object())
            || ["egress", "ingress", "policyTypes"]
                .iter()
                .any(|key| !(spec[key].is_null() || spec[key].is_array()))
        {
            return Err(invalid("has a spec that the API server would refuse"));
        }
        let mut types = ["policyTypes", "types"]
            .iter()
            .filter_map(|key| spec[key].as_array())
            .flatten();
        if types.any(|own| own != "Ingress" && own != "Egress") {
            return Err(invalid("has a policy type other than Ingress and Egress"));
        }
        if kind.resource == NETWORK_POLICY.resource && spec["policyTypes"][0].is_null() {
            // As the API server fills it in.
            object["spec"]["policyTypes"] = if spec["egress"][0].is_null() {
                json!(["Ingress"])
            } else {
                json!(["Ingress", "Egress"])
            };
        }
        let place_of = |direction: &str| {
            let keys = [
                direction,
                &format!("{direction}Deny"),
                "policyTypes",
                "types",
            ];
            let spec = document.get("spec").map(|(_, spec)| spec);
            self.place(
                keys.iter()
                    .find_map(|key| spec?.get(key))
                    .map_or(first, |(line, _)| line),
            )
        };
        Ok(ProposedPolicy {
            policy: Policy::of(
                kind,
                kind.is_namespaced
                    .then(|| self.namespace_of(&object["metadata"])),
                &object,
            ),
            egress: place_of("egress"),
            ingress: place_of("ingress"),
        })
    }

    /// A namespace's labels and a workload's pods are what the policies beside them select.
    fn context(&self, change: &mut Change, kind: &str, document: &Document, metadata: &Value) {
        let pointer = match kind {
            "Namespace" => {
                let labels = serde_json::from_value(metadata["labels"].clone()).unwrap_or_default();
                change
                    .namespace_labels
                    .insert(text(&metadata["name"]).to_owned(), labels);
                return;
            }
            "Pod" => "",
            "Deployment" | "StatefulSet" | "DaemonSet" | "Job" => "/spec/template",
            "CronJob" => "/spec/jobTemplate/spec/template",
            _ => return,
        };
        let object = document.json();
        let Some(template) = object.pointer(pointer) else {
            return;
        };
        let pod = PodSpec {
            namespace: self.namespace_of(metadata),
            name: text(&metadata["name"]).to_owned(),
            ..client_pod::describe(template)
        };
        if role_of(&pod.namespace, &pod.name, &pod.labels) == Some(DnsRole::Cluster) {
            change.dns_template = serde_json::from_value::<pods::Object>(template.clone())
                .ok()
                .map(|own| own.pod_status());
        } else {
            change.pods.push(pod);
        }
    }
}
