//! The schema of the chart's values, so that Helm refuses what the daemon would not start with.

use clap::Arg;
use node53::cli::config;
use node53_diagnose::report::CATALOGUE;
use serde_json::{Map, Value, json};

const DURATION: &str = "([0-9.]+ *(n|u|µ|m)?(s|sec|secs|seconds?)|[0-9.]+ *(m|min|mins|minutes?|h|hr|hrs|hours?|d|days?|w|weeks?))";

fn object(properties: Value) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn matching(pattern: &str) -> Value {
    json!({"type": "string", "pattern": format!("^({pattern})$")})
}

fn setting(key: &Arg) -> Value {
    if !key.get_action().takes_values() {
        return json!({"enum": [true, false, "true", "false"]});
    }
    let choices = key.get_possible_values();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    let kind = key.get_value_names().map_or("", |names| &names[0]);
    let pattern = match kind.trim_end_matches(",...") {
        _ if !choices.is_empty() => choices.join("|"),
        "REASON" => {
            Vec::from_iter(CATALOGUE.iter().map(|entry| entry.reason.to_string())).join("|")
        }
        "DURATION" => return json!({"anyOf": [{"$ref": "#/definitions/duration"}, {"const": 0}]}),
        "PERCENT" => r"0?\.[1-9][0-9]*%|[1-9][0-9]?(\.[0-9]+)?%|100%".to_owned(),
        "FILE" | "FOLDER" => "(unix://)?/.*".to_owned(),
        "USER" => return json!({"type": ["string", "integer"]}),
        _ => r"\S*".to_owned(),
    };
    match key.get_value_delimiter() {
        None => matching(&pattern),
        Some(_) => {
            let several = matching(&format!("(({pattern})(,|$))*"));
            json!({"anyOf": [{"type": "array", "items": matching(&pattern)}, several]})
        }
    }
}

pub fn values_schema() -> String {
    let mut settings = Map::new();
    for key in config::keys() {
        let name = key.get_long().unwrap_or_default().replace('-', "[-_]");
        settings.insert(format!("^{name}$"), setting(&key));
    }
    let (text, switch) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let texts = json!({"type": "object", "additionalProperties": text});
    let objects = json!({"type": "array", "items": {"type": "object"}});
    let port = json!({"type": "integer", "minimum": 1, "maximum": 65535});
    let mut schema = object(json!({
        "global": {"type": "object"},
        "enabled": switch,
        "image": object(json!({
            "repository": text,
            "tag": {"type": ["string", "number"]},
            "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        })),
        "imagePullSecrets": objects,
        "settings": {"type": "object", "additionalProperties": false, "patternProperties": settings},
        "port": port,
        "stateDir": matching("/.*"),
        "metrics": object(json!({"enabled": switch, "port": port})),
        "podMonitor": object(json!({"enabled": switch, "interval": text, "labels": texts})),
        "prometheusRule": object(json!({"enabled": switch, "labels": texts})),
        "dashboard": object(json!({"enabled": switch, "labels": texts})),
        "rootlessLabel": object(json!({"enabled": switch, "key": text})),
        "canary": object(json!({"enabled": switch})),
        "resources": {"type": "object"},
        "nodeSelector": texts,
        "tolerations": objects,
        "priorityClassName": text,
        "labels": texts,
        "podAnnotations": texts,
    }));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["definitions"] = json!({"duration": matching(&format!("0|({DURATION} *)+"))});
    serde_json::to_string_pretty(&schema).unwrap_or_default() + "\n"
}
