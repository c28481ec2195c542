//! What the runtime ignores in its configuration and in the CNI's folder.

use node53_facts::{Remark, text::absolute};

use crate::{detectors::remarks, hypothesis::Hypothesis, model::Model};

const WRONG_NAME: &str =
    "the runtime ignores a file whose name does not end in .conf, .conflist or .json";

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some(config) = model.facts.runtime_config.get() else {
        return Vec::new();
    };
    let names = model.facts.cni.each(|cni| &cni.other_files);
    // Cilium sets its rivals aside on purpose.
    let backups = names.filter(|name| {
        (name.contains(".conf") || name.contains(".json")) && !name.ends_with(".cilium_bak")
    });
    let backups =
        backups.map(|name| Remark::new(&absolute(&config.cni_conf_dir, name), None, WRONG_NAME));
    remarks::word(config.remarks.iter().cloned().chain(backups))
}
