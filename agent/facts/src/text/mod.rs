//! Helpers for text, which every crate uses.

mod escape;
mod paths;
mod prose;

pub use self::{escape::*, paths::*, prose::*};

/// The leading numbers of a version, in an order that compares.
pub fn version(text: &str) -> Vec<u32> {
    text.trim_start_matches('v')
        .split(['.', '-', '+', '~'])
        .map_while(|part| part.parse().ok())
        .collect()
}

/// Whether a DNS name is the zone's own or lies below it. Neither has a final dot, but for the
/// root.
pub fn is_in_zone(name: &str, zone: &str) -> bool {
    let (name, zone) = (name.to_lowercase(), zone.to_lowercase());
    zone == "."
        || name
            .strip_suffix(&zone)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The number of the line that holds this byte offset, counted from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())]
        .iter()
        .filter(|&&byte| byte == b'\n')
        .count()
        + 1
}

/// Prints an enum as the JSON spells it.
#[macro_export]
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(serde_json::to_value(self).unwrap_or_default().as_str().unwrap_or_default())
            }
        }
    )*};
}
