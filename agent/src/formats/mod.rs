//! Pure parsers. Each reads its format as the program that owns the format does.

pub mod cgroup;
pub mod cni;
pub mod corefile;
pub mod flags;
pub mod kubelet_config;
pub mod oci;
pub mod pod_log;
pub mod resolv_conf;
pub mod runtime_config;
pub mod server_flags;
pub mod sysctl_d;
pub mod unit;

use serde::de::DeserializeOwned;

/// Reads YAML, and so JSON. The error names the place and quotes nothing: the file may hold keys.
pub fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let text = text.trim_start_matches('\u{feff}');
    // Kubernetes reads the first document and ignores the rest.
    let end = text.match_indices("\n---").map(|(at, _)| at).find(|&at| {
        text[..at].lines().any(|line| !line.trim().is_empty() && !line.starts_with(['#', '%']) && line.trim() != "---")
    });
    serde_saphyr::from_str_with_options(&text[..end.unwrap_or(text.len())], options).map_err(|error| {
        match error.location() {
            Some(place) => format!("it is not valid YAML at line {}, column {}", place.line(), place.column()),
            None => "it is not valid YAML".to_owned(),
        }
    })
}

/// `KEY=value` lines, as in systemd's environment files and flannel's `subnet.env`.
pub fn assignments(text: &str) -> Vec<(String, String)> {
    let joined = text.replace("\r\n", "\n").replace("\\\n", "");
    let assignment = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let value = value.trim();
        let unquoted = ['"', '\''].iter().find_map(|&mark| value.strip_prefix(mark)?.strip_suffix(mark));
        Some((key.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
    };
    joined.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])).filter_map(assignment).collect()
}

pub fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].iter().filter(|&&byte| byte == b'\n').count() + 1
}

/// The names and UIDs in `/etc/passwd`. libc's look-up would load the host's NSS modules.
pub fn passwd_entries(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?))
    })
}
