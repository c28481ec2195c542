//! Opens version 2 snapshots, whose probes knew two record types, and whose Corefile lines had no
//! conditions.

use serde_json::Value;

pub fn migrate(mut snapshot: Value) -> Value {
    update(&mut snapshot);
    snapshot
}

fn update(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(update),
        Value::Object(fields) => {
            fields.values_mut().for_each(update);
            if fields
                .remove("wantsIpv6")
                .is_some_and(|wants| wants == true)
            {
                fields.insert("type".to_owned(), "AAAA".into());
            } else if let (Some(directive), Some(effect)) =
                (fields.get("directive"), fields.get("effect"))
            {
                // Of a template, its patterns and its answer were not kept.
                let is_sure = effect == "takesAll";
                if is_sure && directive == "template" {
                    fields.insert("effect".to_owned(), "takesSome".into());
                }
                fields.insert("isSure".to_owned(), is_sure.into());
            }
        }
        _ => {}
    }
}
