//! Opens version 1 snapshots, which had prose where later ones have kinds. No other code matches on
//! prose.

use serde_json::{Value, json};

pub fn migrate(mut snapshot: Value) -> Value {
    let Some(facts) = snapshot.get_mut("facts").and_then(Value::as_object_mut) else {
        return snapshot;
    };
    // Version 1 had no "not collected", and said "absent" for what a round had not looked at.
    for key in ["probes", "rules", "staleFlows"] {
        if facts.get(key).is_some_and(|fact| fact == "absent") {
            facts.remove(key);
        }
    }
    if let Some(flows) = facts.remove("staleFlows") {
        facts.insert("dnsFlows".to_owned(), flows);
    }
    facts.values_mut().for_each(add_kinds);
    snapshot
}

fn add_kinds(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_kinds),
        Value::Object(fields) => {
            fields.values_mut().for_each(add_kinds);
            let text_of = |key: &str| fields.get(key).and_then(Value::as_str);
            if let (Some(_), Some(cause)) = (text_of("what"), text_of("cause")) {
                fields.insert("kind".to_owned(), error_kind(cause).into());
            } else if let (Some(_), Some(remark)) = (text_of("file"), text_of("text")) {
                fields.insert(
                    "is_fatal".to_owned(),
                    remark.starts_with("kubelet refuses").into(),
                );
            } else if let Some([path, flaw]) = fields
                .get("unusable")
                .and_then(Value::as_array)
                .map(Vec::as_slice)
            {
                *value = if flaw == "is empty" {
                    json!({"empty": path})
                } else {
                    json!({"notExecutable": path})
                };
            }
        }
        _ => {}
    }
}

fn error_kind(cause: &str) -> &'static str {
    if cause.contains("(os error 13)") || cause.contains("(os error 1)") {
        "permissionDenied"
    } else if cause.contains("no answer within") {
        "timedOut"
    } else {
        "other"
    }
}

#[cfg(test)]
mod tests {
    use node53_facts::{Binary, ErrorKind, Fact, Remark, Unreadable};

    use super::*;

    fn migrated<T: serde::de::DeserializeOwned>(key: &str, old: Value) -> T {
        serde_json::from_value(migrate(json!({"facts": {key: old}}))["facts"][key].take()).unwrap()
    }

    #[test]
    fn prose_becomes_kinds() {
        let error: Unreadable = migrated(
            "any",
            json!({"what": "/a", "cause": "Permission denied (os error 13)"}),
        );
        assert_eq!(error.kind, ErrorKind::PermissionDenied);
        let remark: Remark = migrated(
            "any",
            json!({"file": "/a", "line": 1, "text": "kubelet refuses to start"}),
        );
        assert!(remark.is_fatal);
        let binary: Binary = migrated("any", json!({"unusable": ["/a", "is not executable"]}));
        assert_eq!(binary, Binary::NotExecutable("/a".into()));
    }

    #[test]
    fn what_was_not_looked_at_is_not_collected_and_so_is_a_missing_field() {
        assert_eq!(
            migrated::<Fact<()>>("rules", json!("absent")),
            Fact::NotCollected
        );
        assert_eq!(
            migrated::<Fact<()>>("portStart", json!("absent")),
            Fact::Absent
        );
        let cluster: node53_facts::Cluster = serde_json::from_str("{}").unwrap();
        assert_eq!(cluster.endpoints, Fact::NotCollected);
    }
}
