//! What the checks of a cluster can verify on a host that has not joined one.

use node53_facts::{Unreadable, text::list};

use super::{Coverage, Notes, skipped};
use crate::{
    model::{Model, lookup::Lookups},
    report::CheckId,
};

pub fn cover(id: CheckId, model: &Model, notes: &mut Notes) -> Result<Coverage, Unreadable> {
    let facts = model.facts;
    let mut names = Lookups::new(model).required_before_joining();
    names.retain(|name| name.known().is_some());
    let verified = match id {
        CheckId::ClusterDns if let Some(runtime) = facts.runtime.get() => {
            format!("{} serves the CRI", runtime.name)
        }
        CheckId::Network if model.is_about_to_join() => network(model, notes),
        CheckId::Lookup if !names.is_empty() => {
            format!(
                "the host's upstreams know {}",
                list(names.iter().map(|name| &name.text))
            )
        }
        _ => return skipped("this host has joined no cluster"),
    };
    Ok(Coverage::Verified(verified))
}

fn network(model: &Model, notes: &mut Notes) -> String {
    super::network::note_next_boot(model, notes);
    match notes.optional("the firewall's rules", &model.facts.rules) {
        Some(rules) => {
            notes.unread(&rules.unread);
            "read forwarding, and the rules that pods and their tunnel would meet".to_owned()
        }
        None => "read forwarding, and no rule".to_owned(),
    }
}
