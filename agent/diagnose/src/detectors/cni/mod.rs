//! Will the runtime's CNI set-up work?

pub mod addresses;
pub mod config;
pub mod duplicates;
pub mod leases;
pub mod programs;
mod routes;
pub mod shadowed;

use node53_facts::{known::cni::name_of, text::file_name};

pub(super) use self::leases::usage;
use super::{Notes, Outcome, Verdict};
use crate::{
    model::{Model, winner},
    report::Severity,
};

pub(super) fn check(model: &Model, notes: &mut Notes) -> Outcome {
    let facts = model.facts;
    let runtime_config = facts
        .runtime_config
        .as_ref()
        .required("the runtime's configuration")?;
    if let Some(other) = &runtime_config.instead_of_cni {
        return Ok(Verdict::Skipped(format!(
            "pods get their network from {other}, and not from CNI files"
        )));
    }
    let cni = facts.cni.as_ref().required("the CNI files")?;
    notes.optional("whether the runtime has loaded it", &facts.runtime);
    if facts.runtime.is_absent() && model.is_member() {
        notes.unverified("whether the runtime has loaded it (no runtime answers)");
    }
    let file = winner(cni, runtime_config);
    if let Some(file) = file {
        file.network.known()?;
    }
    let fault = config::detect(cni, file);
    let is_missing = matches!(fault, Some(config::Fault::Missing { .. }));
    notes.add_all(fault.map(|fault| config::word(model, cni, runtime_config, fault)));
    let Some(file) = file.filter(|_| !is_missing) else {
        return Ok(Verdict::Verified(format!(
            "no CNI configuration in {} yet",
            runtime_config.cni_conf_dir
        )));
    };
    let Some(setup) = &model.cni else {
        return Ok(Verdict::Verified(format!("{} is not valid", file.path)));
    };

    programs::check(model, setup, notes)?;
    if notes
        .findings
        .iter()
        .all(|finding| finding.severity != Severity::Failing)
    {
        notes.add_all(
            config::detect_not_loaded(facts, setup)
                .map(|fault| config::word_not_loaded(facts, setup, fault)),
        );
    }
    addresses::check(model, setup, notes)?;
    notes.add_all(duplicates::detect(model, setup));
    routes::check(model, setup, notes);
    leases::check(model, setup, notes);
    let in_use =
        usage(facts, setup).map_or(String::new(), |usage| match u32::try_from(usage.total) {
            Ok(total) => format!(", {} of {total} addresses in use", usage.leased),
            // The size of an IPv6 subnet tells nothing.
            Err(_) => format!(", addresses in use: {}", usage.leased),
        });
    Ok(Verdict::Verified(format!(
        "{} ({}){in_use}",
        name_of(setup.network),
        file_name(&file.path)
    )))
}
