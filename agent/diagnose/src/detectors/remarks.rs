//! What a program ignores in its own configuration. A person who wrote it there believes that it
//! counts.

use node53_facts::{Facts, Remark, text::absolute};

use crate::report::{CheckId, Claim, Finding, Reason, Severity};

entries! {
    ConfigIgnored =>
        "kubelet, the runtime or systemd-sysctl ignores or rejects part of its configuration. By itself it changes no status.",
        "Each file is parsed as its own program parses it. The finding names the file and the line.",
        "Correct the file name, the key or the encoding, or remove the unused part.";
}

const SHOWN: usize = 8;
pub const IGNORED_NAMESERVER: &str =
    "kubelet ignores this line: it has a byte order mark, capitals or another encoding";

pub fn findings(check: CheckId, facts: &Facts) -> Vec<Finding> {
    let finding = |remark: Remark| {
        let message = format!("{}: {}", remark.place(), remark.text);
        let finding = Claim::new(
            Reason::ConfigIgnored,
            Severity::Info,
            remark.place(),
            message,
        );
        Finding {
            check,
            ..finding.on_node(remark.place(), &remark.text)
        }
    };
    of(check, facts)
        .unwrap_or_default()
        .into_iter()
        .take(SHOWN)
        .map(finding)
        .collect()
}

fn of(check: CheckId, facts: &Facts) -> Option<Vec<Remark>> {
    match check {
        CheckId::Cni => {
            let config = facts.runtime_config.get()?;
            let names = facts.cni.get().into_iter().flat_map(|cni| &cni.other_files);
            // Cilium sets its rivals aside on purpose.
            let backups = names.filter(|name| {
                (name.contains(".conf") || name.contains(".json")) && !name.ends_with(".cilium_bak")
            });
            let text =
                "the runtime ignores a file whose name does not end in .conf, .conflist or .json";
            let backups =
                backups.map(|name| Remark::new(&absolute(&config.cni_conf_dir, name), None, text));
            Some(config.remarks.iter().cloned().chain(backups).collect())
        }
        CheckId::Resolver => {
            let resolver = facts.resolver.get()?;
            let lines = resolver
                .file
                .get()
                .into_iter()
                .flat_map(|conf| &conf.ignored_lines);
            let lines =
                lines.map(|&line| Remark::new(&resolver.path, Some(line), IGNORED_NAMESERVER));
            Some(
                facts
                    .kubelet
                    .get()?
                    .remarks
                    .iter()
                    .cloned()
                    .chain(lines)
                    .collect(),
            )
        }
        CheckId::Network => Some(facts.sysctls.get()?.remarks.clone()),
        _ => None,
    }
}
