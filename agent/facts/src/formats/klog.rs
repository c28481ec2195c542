//! A line of Kubernetes' own logger, as text or as JSON.

use serde_json::Value;

/// One klog record, split into its severity, message and key-value fields.
#[derive(Debug, Default, PartialEq)]
pub struct Line {
    pub is_error: bool,
    pub message: String,
    pub fields: Vec<(String, String)>,
}

impl Line {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .rev()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// The message and its error, without the other fields.
    pub fn sentence(&self) -> String {
        match self.field("err").or(self.field("error")) {
            Some(error) if self.message == "Unhandled Error" => error.to_owned(),
            Some(error) => format!("{}: {error}", self.message),
            None => self.message.clone(),
        }
    }
}

/// `None` for a line of another logger.
pub fn parse(line: &str) -> Option<Line> {
    if line.starts_with('{') {
        return from_json(&serde_json::from_str(line).ok()?);
    }
    let (header, rest) = line.split_once("] ")?;
    let (level, date) = (header.chars().next()?, header.get(1..5)?);
    if !"IWEF".contains(level) || !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let is_error = matches!(level, 'E' | 'F');
    let Some((message, mut rest)) = unquote(rest) else {
        return Some(Line {
            is_error,
            message: rest.to_owned(),
            fields: Vec::new(),
        });
    };
    let mut fields = Vec::new();
    while let Some((key, value)) = rest.trim_start().split_once('=') {
        let bare = value.split_once(' ').unwrap_or((value, ""));
        let (value, after) = unquote(value).unwrap_or((bare.0.to_owned(), bare.1));
        fields.push((key.to_owned(), value));
        rest = after;
    }
    Some(Line {
        is_error,
        message,
        fields,
    })
}

fn from_json(line: &Value) -> Option<Line> {
    let text = |value: &Value| match (value["namespace"].as_str(), value["name"].as_str()) {
        (Some(namespace), Some(name)) => Some(format!("{namespace}/{name}")),
        _ => value.as_str().map(str::to_owned),
    };
    let fields = line
        .as_object()?
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect();
    let has_error_level = line["level"]
        .as_str()
        .is_some_and(|level| ["error", "fatal"].contains(&level));
    let message = line["msg"].as_str()?.to_owned();
    Some(Line {
        is_error: has_error_level || line["err"].is_string(),
        message,
        fields,
    })
}

/// The string that Go's `%q` wrote at the start of the text, and what follows it.
pub fn unquote(text: &str) -> Option<(String, &str)> {
    let inside = text.strip_prefix('"')?;
    let (mut value, mut chars) = (String::new(), inside.char_indices());
    loop {
        match chars.next()? {
            (end, '"') => return Some((value, &inside[end + 1..])),
            (_, '\\') => match chars.next()?.1 {
                'n' | 't' | 'r' => value.push(' '),
                plain @ ('"' | '\\') => value.push(plain),
                other => value.extend(['\\', other]),
            },
            (_, plain) => value.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_json_give_the_same_line() {
        let text = r#"E0102 03:04:05.000006  7 a.go:8] "Sync failed" err="no \"b\" pod=\"x/y\"" n=3 pod="shop/web""#;
        let json = r#"{"ts":1,"msg":"Sync failed","err":"no \"b\" pod=\"x/y\"","pod":{"name":"web","namespace":"shop"}}"#;
        for line in [text, json].map(|line| parse(line).unwrap()) {
            assert!(line.is_error);
            assert_eq!(
                (line.sentence().as_str(), line.field("pod")),
                (r#"Sync failed: no "b" pod="x/y""#, Some("shop/web"))
            );
        }
        assert_eq!(parse("[INFO] plugin/ready: Still waiting"), None);
    }
}
