//! Changes one of kubelet's settings, in the terms of the distribution that owns it.

use node53_facts::{Addition, Distribution, Facts, Origin, known::managers::Asset, text::absolute};

use super::{
    commands,
    steps::{
        self, Placed,
        cluster::by_hand,
        files::{self, substitute},
    },
};
use crate::report::{Affects, Fix, Need, Step};

/// A setting of kubelet's, by both of its names.
pub struct KubeletSetting<'a> {
    pub key: &'a str,
    pub flag: &'a str,
    pub origin: &'a Origin,
    pub old: &'a str,
}

impl KubeletSetting<'_> {
    pub fn place(&self, facts: &Facts) -> String {
        let title = facts.distribution().layout().title;
        match self.origin {
            Origin::Default => format!("{} (kubelet's default)", self.key),
            Origin::File(file) => format!("{} in {file}", self.key),
            Origin::Flag(Some(file)) => format!("--{} in {file}", self.flag),
            Origin::Flag(None) => format!("kubelet's --{}", self.flag),
            Origin::Launcher(Some(file)) => format!("{} in {file}", self.flag),
            Origin::Launcher(None) => format!("{}, as {title} set it", self.key),
            Origin::Assumed => format!("{} ({title}'s usual value)", self.key),
            Origin::Override => format!("{} in node53's configuration", self.flag),
        }
    }

    /// `then` follows kubelet's restart. A fix has no commands when no simple edit is sure to work.
    pub fn fix(
        &self,
        facts: &Facts,
        summary: &str,
        new: &str,
        then: &[Step],
        risk: Option<&str>,
    ) -> Fix {
        let fix = |summary: String, steps: Option<Vec<Step>>| {
            Fix::new(Affects::Node, summary)
                .run_all(
                    steps
                        .iter()
                        .flat_map(|first| first.iter().chain(then))
                        .cloned(),
                )
                .needs(Need::Unmanaged(Asset::KubeletConfig))
                .risk_if(risk)
        };
        let launcher_file = facts
            .installation
            .get()
            .and_then(|installation| installation.launcher_file.as_deref());
        let how = match (facts.distribution(), self.origin, launcher_file) {
            (Distribution::K0s, Origin::File(_) | Origin::Default, _) => {
                let flag = format!("--kubelet-extra-args=--{}={new}", self.flag);
                let unit = commands::kubelet_unit(facts);
                let steps = vec![
                    by_hand(commands::systemctl(facts, "edit --full", &unit)),
                    steps::units::restart_kubelet(facts),
                ];
                return fix(
                    format!("{summary}: add {flag} to ExecStart of {}", unit.name),
                    Some(steps),
                );
            }
            (_, Origin::Launcher(Some(file)), _) => {
                format!("{summary}: change {} in {file}", self.flag)
            }
            (_, Origin::Launcher(None) | Origin::Assumed, Some(file))
                if self.flag == "resolv-conf" =>
            {
                format!("{summary}: set {} in {file}", self.flag)
            }
            (_, Origin::Launcher(None) | Origin::Assumed, Some(file)) => {
                format!(
                    "{summary}: set {} in {file} on the servers, and restart them and then this \
                     node's service",
                    self.flag
                )
            }
            _ => summary.to_owned(),
        };
        fix(how, self.edit(facts, new))
    }

    fn edit(&self, facts: &Facts, new: &str) -> Option<Vec<Step>> {
        let value = if self.key == "clusterDNS" {
            format!("[\"{new}\"]")
        } else {
            new.to_owned()
        };
        let line = format!("{}: {value}", self.key);
        let any_spelling = self.flag.replace('-', "[-_]");
        let lead = match self.origin {
            Origin::Flag(_) => format!("--{}=", self.flag),
            Origin::Launcher(_) => format!("{}: ", self.flag),
            _ => format!("{}: ", self.key),
        };
        let edit = match self.origin {
            Origin::Launcher(None) if self.flag == "resolv-conf" => {
                let file = facts.installation.get()?.launcher_file.as_ref()?;
                files::append_or_create(
                    file,
                    &[&format!("{}: {new}", self.flag)],
                    &format!("^{}:", self.flag),
                )
            }
            Origin::Flag(None) | Origin::Launcher(None) | Origin::Assumed | Origin::Override => {
                return None;
            }
            Origin::Default => match facts.kubelet.get()?.new_settings_go.as_ref()? {
                Addition::YamlFile(file) => {
                    files::append(file, &[&line], &format!("^{}:", self.key))
                }
                Addition::ArgumentsFile(file) => files::append(
                    file,
                    &[&format!("--{}={new}", self.flag)],
                    &format!("^--{any_spelling}"),
                ),
                Addition::DropInFolder(folder) => files::create(
                    &absolute(folder, &format!("99-{}.conf", self.flag)),
                    &[
                        "apiVersion: kubelet.config.k8s.io/v1beta1",
                        "kind: KubeletConfiguration",
                        &line,
                    ],
                ),
            },
            // Other settings nearby are `true` as well.
            Origin::File(file) | Origin::Flag(Some(file)) | Origin::Launcher(Some(file))
                if self.old == "true" =>
            {
                let name = format!(r#"({}"?\s*:\s*|{any_spelling}=)"#, self.key);
                let swap =
                    |from: &str, to: &str| files::sed(file, &format!(r"s#{name}{from}#\1{to}#"));
                files::edit(
                    files::swapping(file, &lead, self.old, new),
                    swap(self.old, new),
                    swap(new, self.old),
                )
            }
            Origin::File(file) if self.old.is_empty() => {
                let (value, empty) = if value == new {
                    (format!("\"{new}\""), r#""""#)
                } else {
                    (value, "[]")
                };
                let swap = |from: &str, to: &str| {
                    files::sed(
                        file,
                        &format!(
                            r#"s#({}"?\s*:)\s*{from}#\1 {}#"#,
                            self.key,
                            files::replacement(to)
                        ),
                    )
                };
                files::edit(
                    files::swapping(file, &lead, empty, &value),
                    swap(r#"(""|''|\[\s*\])"#, &value),
                    swap(&files::pattern(&value), empty),
                )
            }
            _ if self.old.is_empty() => return None,
            // The undo could not tell the new value from the one that is listed already.
            _ if facts
                .kubelet
                .get()?
                .cluster_dns
                .value
                .iter()
                .any(|own| own.to_string() == new) =>
            {
                return None;
            }
            // A value can stand on the lines after its key or flag.
            Origin::File(file) => {
                substitute(file, &format!("/{}/,+3", self.key), &lead, self.old, new)
            }
            Origin::Flag(Some(file)) => substitute(
                file,
                &format!("/--{any_spelling}/,+1"),
                &lead,
                self.old,
                new,
            ),
            Origin::Launcher(Some(file)) => {
                substitute(file, &format!("/{any_spelling}/I,+1"), &lead, self.old, new)
            }
        };
        let is_unit = matches!(self.origin, Origin::Flag(Some(file)) | Origin::Launcher(Some(file)) if file.contains("/systemd/"));
        let reload = is_unit.then(|| {
            Step::reload(commands::with_manager(
                facts,
                &commands::kubelet_unit(facts),
                "daemon-reload",
            ))
        });
        Some(
            [
                Some(edit.in_node(facts)),
                reload,
                Some(steps::units::restart_kubelet(facts)),
            ]
            .into_iter()
            .flatten()
            .collect(),
        )
    }
}
