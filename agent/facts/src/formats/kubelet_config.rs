//! kubelet's settings, merged in its own order: defaults, config file, drop-ins, flags.

use serde_json::Value;

use super::{Error, flags::Flags};
use crate::{
    facts::{Kubelet, Origin, Remark, Setting},
    known::kubelet_errors::HOST_CHECKS,
    secrets::redact_values,
    text::{absolute, parent},
};

/// The config files and flags that kubelet's settings are merged from.
pub struct Sources<'a> {
    /// The config file, then each drop-in, with their paths.
    pub files: &'a [(String, Value)],
    pub main_file: Option<&'a str>,
    pub flags: &'a Flags,
    pub working_folder: &'a str,
    /// Finds the unit or environment file that holds a flag.
    pub file_with_flag: &'a dyn Fn(&str) -> Option<String>,
}

impl Sources<'_> {
    fn in_files(&self, key: &str) -> Option<(&Value, Origin)> {
        let (path, value) = self
            .files
            .iter()
            .rev()
            .find_map(|(path, file)| Some((path, file.get(key)?)))?;
        (!value.is_null()).then(|| (value, Origin::File(path.clone())))
    }

    fn text(&self, flag: &str, key: &str) -> Option<Setting<String>> {
        if let Some(value) = self.flags.last(flag) {
            return Some(Setting {
                value: value.to_owned(),
                origin: Origin::Flag((self.file_with_flag)(flag)),
            });
        }
        let (value, origin) = self.in_files(key)?;
        Some(Setting {
            value: value.as_str()?.to_owned(),
            origin,
        })
    }

    fn switch(&self, flag: &str, key: &str) -> Option<Setting<String>> {
        let in_files = || {
            self.in_files(key).map(|(value, origin)| Setting {
                value: value.to_string(),
                origin,
            })
        };
        self.text(flag, "").or_else(in_files)
    }

    fn path(&self, flag: &str, key: &str, default: &str) -> Setting<String> {
        let Some(Setting { value, origin }) = self.text(flag, key) else {
            return Setting {
                value: default.to_owned(),
                origin: Origin::Default,
            };
        };
        // kubelet resolves a relative path against its main file, and not against a drop-in.
        let value = match &origin {
            Origin::File(file) if Some(file.as_str()) == self.main_file => {
                join_as_text(parent(file), &value)
            }
            _ => absolute(self.working_folder, &value),
        };
        Setting { value, origin }
    }

    fn cluster_dns(&self) -> Setting<Vec<std::net::IpAddr>> {
        let (listed, origin): (Vec<&str>, _) = if self.flags.last("cluster-dns").is_some() {
            (
                self.flags.list("cluster-dns").collect(),
                Origin::Flag((self.file_with_flag)("cluster-dns")),
            )
        } else if let Some((value, origin)) = self.in_files("clusterDNS") {
            (
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .collect(),
                origin,
            )
        } else {
            return Setting::default();
        };
        Setting {
            value: listed
                .iter()
                .filter_map(|address| address.parse().ok())
                .collect(),
            origin,
        }
    }

    pub fn settings(&self) -> Kubelet {
        let plain = |flag, key| {
            self.text(flag, key)
                .map(|setting| setting.value)
                .filter(|value| !value.is_empty())
        };
        let defaults = Kubelet::with_default_folders();
        Kubelet {
            resolv_conf: self.path("resolv-conf", "resolvConf", "/etc/resolv.conf"),
            relative_resolv_conf: plain("resolv-conf", "resolvConf")
                .filter(|path| !path.starts_with('/')),
            cluster_dns: self.cluster_dns(),
            cluster_domain: self
                .text("cluster-domain", "clusterDomain")
                .unwrap_or_default(),
            runtime_endpoint: plain("container-runtime-endpoint", "containerRuntimeEndpoint")
                .map(|endpoint| socket_of(&endpoint)),
            cgroup_root: plain("cgroup-root", "cgroupRoot"),
            host_checks: HOST_CHECKS
                .iter()
                .filter_map(|check| {
                    Some((check.key.to_owned(), self.switch(check.flag, check.key)?))
                })
                .collect(),
            root_dir: self.path("root-dir", "", &defaults.root_dir).value,
            pod_logs_dir: plain("", "podLogsDir").unwrap_or(defaults.pod_logs_dir),
            ..Kubelet::default()
        }
    }
}

/// Those of a kubelet that has this one file, and no flag.
pub fn settings_of(path: &str, config: &Value) -> Kubelet {
    let sources = Sources {
        files: &[(path.to_owned(), config.clone())],
        main_file: None,
        flags: &Flags::default(),
        working_folder: "/",
        file_with_flag: &|_| None,
    };
    Kubelet {
        configured: true,
        ..sources.settings()
    }
}

/// kubelet takes no other kind of URL, and one may have a login.
fn socket_of(endpoint: &str) -> String {
    let socket = endpoint.trim_start_matches("unix://");
    if socket.starts_with('/') {
        socket.to_owned()
    } else {
        redact_values(endpoint)
    }
}

/// As Go joins paths: `..` drops the name before it, even if that is a link.
fn join_as_text(folder: &str, path: &str) -> String {
    match (path.strip_prefix("../"), path.strip_prefix("./")) {
        (Some(rest), _) => join_as_text(parent(folder), rest),
        (_, Some(rest)) => join_as_text(folder, rest),
        _ => absolute(folder, path),
    }
}

/// A kubelet config file as JSON, once its DNS settings are known to have the right types.
pub fn parse(text: &str) -> Result<Value, Error> {
    let config: Value = super::yaml(text)?;
    if !config.is_object() {
        return Err(Error::NoKubeletConfig);
    }
    let wrong_type =
        |key: &str, fits: fn(&Value) -> bool| !config[key].is_null() && !fits(&config[key]);
    if wrong_type("clusterDNS", Value::is_array) {
        return Err(Error::WrongType {
            key: "clusterDNS",
            wanted: "list",
        });
    }
    match ["resolvConf", "clusterDomain"]
        .into_iter()
        .find(|key| wrong_type(key, Value::is_string))
    {
        Some(key) => Err(Error::WrongType {
            key,
            wanted: "string",
        }),
        None => Ok(config),
    }
}

const KEYS: [&str; 5] = [
    "resolvConf",
    "clusterDNS",
    "clusterDomain",
    "containerRuntimeEndpoint",
    "podLogsDir",
];

/// What kubelet would ignore or refuse in a file that parses.
pub fn remarks(path: &str, text: &str, config: &Value) -> Vec<Remark> {
    let at = |key: &str, remark: String| {
        Remark::new(path, super::lines_with(text, key).first().copied(), remark)
    };
    let plain = |key: &str| key.replace(['-', '_'], "").to_lowercase();
    let mut remarks = Vec::new();
    for (key, wanted) in [
        ("kind", "KubeletConfiguration"),
        ("apiVersion", "kubelet.config.k8s.io/v1beta1"),
    ] {
        if remarks.is_empty() && config[key] != wanted {
            let remark = at(
                key,
                format!("kubelet refuses to start with a file whose {key} is not {wanted}"),
            );
            remarks.push(Remark {
                is_fatal: true,
                ..remark
            });
        }
    }
    let first_document = &text[..super::end_of_first_document(text).unwrap_or(text.len())];
    for key in KEYS {
        let is_misspelt = |other: &&String| {
            *other != key && strsim::damerau_levenshtein(&plain(other), &plain(key)) < 2
        };
        let others = config
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
            .filter(|other| other.len().abs_diff(key.len()) < 4);
        remarks.extend(
            others
                .filter(is_misspelt)
                .map(|other| at(other, format!("kubelet ignores {other}; it knows {key}"))),
        );
        let (lines, in_first) = (
            super::lines_with(text, key),
            super::lines_with(first_document, key).len(),
        );
        let remark = match config.get(key) {
            _ if lines.len() > in_first => {
                Some((lines[in_first], "after the file's first document"))
            }
            None => lines.first().map(|&line| (line, "under another key")),
            Some(_) => lines
                .first()
                .filter(|_| lines.len() > 1)
                .map(|&line| (line, "here: a later line sets it again")),
        };
        remarks.extend(remark.map(|(line, place)| {
            Remark::new(path, Some(line), format!("kubelet ignores {key} {place}"))
        }));
    }
    let is_no_address = |item: &Value| {
        item.as_str()
            .is_none_or(|text| text.parse::<std::net::IpAddr>().is_err())
    };
    if config["clusterDNS"]
        .as_array()
        .is_some_and(|items| items.iter().any(is_no_address))
    {
        remarks.push(at(
            "clusterDNS",
            "kubelet ignores an item of clusterDNS that is no IP address".to_owned(),
        ));
    }
    remarks
}

/// Whether a `key: value` line at the end would count: not in JSON, in an indented file or after a
/// first document.
pub fn takes_another_line(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}');
    let is_flush = text.lines().any(|line| line.starts_with("kind:"));
    is_flush && super::end_of_first_document(text).is_none() && !text.contains("\n...")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(files: &[&str], arguments: &[&str]) -> Kubelet {
        let files: Vec<_> = (0..)
            .zip(files)
            .map(|(n, text)| (format!("/k/{n}"), parse(text).unwrap()))
            .collect();
        let flags = Flags::parse(
            &arguments
                .iter()
                .map(|word| word.to_string())
                .collect::<Vec<_>>(),
        );
        Sources {
            files: &files,
            main_file: Some("/k/0"),
            flags: &flags,
            working_folder: "/",
            file_with_flag: &|_| None,
        }
        .settings()
    }

    #[test]
    fn flags_beat_drop_ins_and_drop_ins_beat_the_file() {
        let file = "\u{feff}---\r\nresolvConf: /a\r\nclusterDNS:\r\n- 10.0.0.1\r\nclusterDomain: \
                    a # b\r\n---\r\nx: 1";
        let kubelet = settings(
            &[file, r#"{"resolvConf":"b.conf"}"#],
            &["--cluster_dns", "10.0.0.2"],
        );
        assert_eq!(kubelet.resolv_conf.value, "/b.conf");
        assert_eq!(kubelet.resolv_conf.origin, Origin::File("/k/1".into()));
        assert_eq!(
            kubelet.cluster_dns.value,
            [std::net::IpAddr::from([10, 0, 0, 2])]
        );
        assert_eq!(kubelet.cluster_domain.value, "a");
    }

    #[test]
    fn an_empty_resolv_conf_is_not_the_default() {
        assert_eq!(settings(&["resolvConf: \"\""], &[]).resolv_conf.value, "");
        assert_eq!(
            settings(&["resolvConf:"], &[]).resolv_conf.value,
            "/etc/resolv.conf"
        );
    }

    #[test]
    fn what_kubelet_passes_over_is_named_by_line() {
        let text = "kind: KubeletConfiguration\napiVersion: \
                    kubelet.config.k8s.io/v1beta1\nclusterDns: [10.0.0.1]\nlogging:\n  \
                    resolvConf: /a\nclusterDomain: a\nclusterDomain: b\n# podLogsDir: \
                    /x\n---\npodLogsDir: /y";
        let lines: Vec<_> = remarks("k", text, &parse(text).unwrap())
            .iter()
            .map(Remark::place)
            .collect();
        assert_eq!(lines, ["k:5", "k:3", "k:6", "k:10"]);
        assert!(!takes_another_line(text) && !takes_another_line(r#"{"kind": "a"}"#));
    }

    #[test]
    fn a_runtime_endpoint_keeps_no_login() {
        let kubelet = settings(
            &["containerRuntimeEndpoint: tcp://admin:hunter2@127.0.0.1:1"],
            &[],
        );
        assert_eq!(
            kubelet.runtime_endpoint.unwrap(),
            "tcp://127.0.0.1:1/[redacted]"
        );
    }

    #[test]
    fn an_error_names_the_line_and_quotes_nothing() {
        let error = parse("a: 1\nsecret: [hunter2\nb: {")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("line") && !error.contains("hunter2"),
            "{error}"
        );
        assert!(
            parse("clusterDNS: 10.0.0.1")
                .unwrap_err()
                .to_string()
                .contains("not a list")
        );
    }
}
