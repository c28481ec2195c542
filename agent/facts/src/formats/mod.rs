//! Parsers. Each reads its format as the program that owns the format does.

pub mod audit;
pub mod cgroup;
pub mod cni;
pub mod corefile;
pub mod docker;
pub mod elf;
pub mod firewalld;
pub mod flags;
pub mod journal;
pub mod klog;
pub mod kubelet_config;
pub mod kubelet_log;
pub mod log_errors;
pub mod manifests;
pub mod oci;
pub mod pod_log;
pub mod rancher_config;
pub mod resolv_conf;
pub mod resolved_links;
pub mod rule_files;
pub mod runtime_config;
pub mod server_flags;
pub mod sysctl_d;
pub mod unit;

use serde::de::DeserializeOwned;

/// For YAML, JSON and TOML.
pub const MAX_DEPTH: usize = 64;

/// Why a config file cannot be used. It names the place and quotes nothing: the file may hold keys.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it is past the limit on YAML's nodes or aliases")]
    YamlTooLarge,
    #[error("it is not valid YAML at line {line}, column {column}")]
    NotYamlAt { line: u64, column: u64 },
    #[error("it is not valid YAML")]
    NotYaml,
    #[error("it is not valid TOML at line {line}")]
    NotTomlAt { line: usize },
    #[error("it holds no KubeletConfiguration")]
    NoKubeletConfig,
    #[error("{key} is not a {wanted}, so kubelet refuses the file")]
    WrongType {
        key: &'static str,
        wanted: &'static str,
    },
    #[error("its version is not a number, so the runtime refuses it")]
    VersionIsNoNumber,
}

impl crate::Cause for Error {}

/// Reads YAML, and so JSON.
pub fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let text = text.trim_start_matches('\u{feff}');
    // Kubernetes reads the first document and ignores the rest.
    let end = end_of_first_document(text).unwrap_or(text.len());
    serde_saphyr::from_str_with_options(&text[..end], yaml_options()).map_err(yaml_error)
}

fn yaml_options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options
}

fn yaml_error(error: serde_saphyr::Error) -> Error {
    use serde_saphyr::{Error::Budget, budget::BudgetBreach::Depth};
    match (error.without_snippet(), error.location()) {
        (
            Budget {
                breach: Depth { .. },
                ..
            },
            _,
        ) => Error::TooDeep,
        (Budget { .. }, _) => Error::YamlTooLarge,
        (other, _) if other.to_string().contains("recursion limit") => Error::TooDeep,
        (_, Some(place)) => Error::NotYamlAt {
            line: place.line(),
            column: place.column(),
        },
        (_, None) => Error::NotYaml,
    }
}

/// `None` when no second document follows.
pub fn end_of_first_document(text: &str) -> Option<usize> {
    let is_preamble = |line: &&str| {
        matches!(line.trim(), "" | "---") || line.trim_start().starts_with(['#', '%'])
    };
    let start: usize = text
        .split_inclusive('\n')
        .take_while(is_preamble)
        .map(str::len)
        .sum();
    text[start..].find("\n---").map(|at| start + at)
}

/// The lines on which a key of YAML, JSON or TOML stands.
pub fn lines_with(text: &str, key: &str) -> Vec<usize> {
    let is_word = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let has_key = |line: &str| {
        line.match_indices(key).any(|(at, _)| {
            let after = line[at + key.len()..].trim_start_matches(['"', '\'', ' ', '\t']);
            !line[..at].ends_with(is_word) && after.starts_with([':', '=', ']', '.'])
        })
    };
    let code = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or(line));
    (1..)
        .zip(code)
        .filter(|(_, line)| has_key(line))
        .map(|(number, _)| number)
        .collect()
}

/// `KEY=value` lines, as in systemd's environment files and flannel's `subnet.env`.
pub fn assignments(text: &str) -> Vec<(String, String)> {
    let joined = text.replace("\r\n", "\n").replace("\\\n", "");
    let assignment = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let value = value.trim();
        let unquoted = ['"', '\'']
            .iter()
            .find_map(|&mark| value.strip_prefix(mark)?.strip_suffix(mark));
        Some((key.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
    };
    joined
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(assignment)
        .collect()
}

/// The names and UIDs in `/etc/passwd`. libc's look-up would load the host's NSS modules.
pub fn passwd_entries(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?))
    })
}

/// The home folder of the user with this UID, from the text of `/etc/passwd`.
pub fn home_of(passwd: &str, uid: u32) -> Option<&str> {
    passwd
        .lines()
        .find(|line| passwd_entries(line).any(|entry| entry.1 == uid))?
        .split(':')
        .nth(5)
}
