//! Kubernetes objects as people keep them, each with the lines that its keys stand on.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Error;
use crate::text::line_at;

/// A chart with many CRDs has some hundred thousand.
const MAX_NODES: usize = 4_000_000;
const MAX_DOCUMENTS: usize = 50_000;

/// A YAML node whose keys know their lines.
#[derive(Clone)]
pub enum Document {
    Map(Vec<(String, usize, Document)>),
    List(Vec<Document>),
    Scalar(Value),
}

/// Those of a stream of YAML or of JSON. A List gives its items, and an empty document nothing.
pub fn documents(text: &str) -> Result<Vec<Document>, Error> {
    let mut options = super::yaml_options();
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events, budget.max_documents) =
            (MAX_NODES, 2 * MAX_NODES, MAX_DOCUMENTS);
    }
    let parsed: Vec<Document> = match json_values(text)[..] {
        [] | [_] => {
            serde_saphyr::from_multiple_with_options(text, options).map_err(super::yaml_error)?
        }
        ref ends => {
            let starts = [0].into_iter().chain(ends.iter().copied());
            let mut parsed = Vec::new();
            let mut lines_above = 0;
            for (start, &end) in starts.zip(ends) {
                let one = serde_saphyr::from_str_with_options(&text[start..end], options.clone());
                parsed.push(Document::moved_down(
                    one.map_err(super::yaml_error)?,
                    lines_above,
                ));
                lines_above += line_at(&text[start..end], end) - 1;
            }
            parsed
        }
    };
    Ok(parsed.into_iter().flat_map(Document::objects).collect())
}

/// Where each ends, if the text is JSON. kubectl takes one value after another, and YAML does not.
fn json_values(text: &str) -> Vec<usize> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let ends = std::iter::from_fn(|| Some(stream.next()?.map(|_| stream.byte_offset())));
    ends.collect::<Result<_, _>>().unwrap_or_default()
}

impl Document {
    /// The line of the key, and its value.
    pub fn get(&self, key: &str) -> Option<(usize, &Self)> {
        self.entries()
            .iter()
            .rfind(|own| own.0 == key)
            .map(|(_, line, value)| (*line, value))
    }

    /// Each key with its line and its value; none unless it is a map.
    pub fn entries(&self) -> &[(String, usize, Self)] {
        match self {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The lines of its first key and of its last, at any depth.
    pub fn lines(&self) -> Option<(usize, usize)> {
        let spans: Vec<(usize, usize)> = match self {
            Self::Map(entries) => entries
                .iter()
                .map(|(_, line, value)| (*line, value.lines().map_or(*line, |own| own.1)))
                .collect(),
            Self::List(items) => items.iter().filter_map(Self::lines).collect(),
            Self::Scalar(_) => Vec::new(),
        };
        spans
            .into_iter()
            .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
    }

    /// As the API server would get it. A null is the same as no key.
    pub fn json(&self) -> Value {
        match self {
            Self::Map(entries) => {
                let fields = entries
                    .iter()
                    .map(|(key, _, value)| (key.clone(), value.json()));
                Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
            }
            Self::List(items) => items.iter().map(Self::json).collect(),
            Self::Scalar(value) => value.clone(),
        }
    }

    fn objects(self) -> Vec<Self> {
        let kind = self
            .get("kind")
            .map(|(_, kind)| kind.json())
            .unwrap_or_default();
        match (&self, self.get("items")) {
            (Self::Scalar(Value::Null), _) => Vec::new(),
            (Self::List(items), _) if items.iter().all(|own| own.get("kind").is_some()) => {
                items.clone()
            }
            (_, Some((_, Self::List(items))))
                if kind.as_str().is_some_and(|own| own.ends_with("List")) =>
            {
                items.clone()
            }
            _ => vec![self],
        }
    }

    fn moved_down(self, lines: usize) -> Self {
        match self {
            Self::Map(entries) => Self::Map(
                entries
                    .into_iter()
                    .map(|(key, line, value)| (key, line + lines, value.moved_down(lines)))
                    .collect(),
            ),
            Self::List(items) => {
                Self::List(items.into_iter().map(|own| own.moved_down(lines)).collect())
            }
            scalar => scalar,
        }
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! scalars {
    ($($visit:ident($kind:ty)),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Document, E> {
            Ok(Document::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Document, E> {
        Ok(Document::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Document, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Document::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Document>()? {
            entries.push((key.value, key.referenced.line() as usize, value));
        }
        Ok(Document::Map(entries))
    }
}
