//! What kubelet ignores in its configuration and in its resolver file.

use node53_facts::Remark;

use crate::{
    detectors::remarks::{self, IGNORED_NAMESERVER},
    hypothesis::Hypothesis,
    model::Model,
};

pub fn detect(model: &Model) -> Vec<Hypothesis> {
    let Some((kubelet, resolver)) = model.facts.kubelet.get().zip(model.facts.resolver.get())
    else {
        return Vec::new();
    };
    let lines = resolver.file.each(|conf| &conf.ignored_lines);
    let lines = lines.map(|&line| Remark::new(&resolver.path, Some(line), IGNORED_NAMESERVER));
    remarks::word(kubelet.remarks.iter().cloned().chain(lines))
}
