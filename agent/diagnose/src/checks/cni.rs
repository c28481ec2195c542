//! The check `cni`.

use node53_facts::{Unreadable, known::cni::name_of, text::file_name};

use super::{Coverage, Notes, skipped};
use crate::{
    detectors::cni::{config::is_missing, leases::usage},
    model::{Model, winner},
};

pub fn cover(model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    let facts = model.facts;
    let config = facts
        .runtime_config
        .as_ref()
        .required("the runtime's configuration")?;
    if let Some(other) = &config.instead_of_cni {
        return skipped(&format!(
            "pods get their network from {other}, and not from CNI files"
        ));
    }
    let cni = facts.cni.as_ref().required("the CNI files")?;
    notes.optional("whether the runtime has loaded it", &facts.runtime);
    if facts.runtime.is_absent() && model.is_member() {
        notes.unverified("whether the runtime has loaded it (no runtime answers)");
    }
    let Some(file) = winner(cni, config).filter(|&file| !is_missing(cni, Some(file))) else {
        return Ok(Coverage::Verified(format!(
            "no CNI configuration in {} yet",
            config.cni_conf_dir
        )));
    };
    file.network.known()?;
    let Some(setup) = &model.cni else {
        return Ok(Coverage::Verified(format!("{} is not valid", file.path)));
    };
    notes.optional("the pods' addresses", &facts.pods);
    if let Some(leases) = setup
        .main_plugin()
        .and_then(|plugin| cni.leases.get(plugin.lease_dir.as_ref()?))
    {
        notes.optional("the leases left", leases);
    }
    let in_use =
        usage(facts, setup).map_or(String::new(), |usage| match u32::try_from(usage.total) {
            Ok(total) => format!(", {} of {total} addresses in use", usage.leased),
            // The size of an IPv6 subnet tells nothing.
            Err(_) => format!(", addresses in use: {}", usage.leased),
        });
    Ok(Coverage::Verified(format!(
        "{} ({}){in_use}",
        name_of(setup.network),
        file_name(&file.path)
    )))
}
