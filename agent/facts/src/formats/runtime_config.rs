//! The runtimes' own settings for CNI and for low ports.

use serde_json::Value as Json;
use toml::{Table, Value};

use super::{Error, flags::Flags};
use crate::{
    facts::{Remark, RuntimeConfig, RuntimeKind},
    text::line_at,
};

/// The settings that a runtime has when no config file changes them.
pub fn defaults(kind: RuntimeKind) -> RuntimeConfig {
    RuntimeConfig {
        kind,
        source: "the runtime's defaults".to_owned(),
        cni_conf_dir: "/etc/cni/net.d".to_owned(),
        cni_bin_dirs: vec!["/opt/cni/bin".to_owned()],
        needs_loopback_plugin: kind != RuntimeKind::CriO,
        opens_low_ports: (kind == RuntimeKind::CriO).then_some(false),
        ..RuntimeConfig::default()
    }
}

pub fn parse_toml(text: &str) -> Result<Table, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        if error.message().contains("recurs") {
            Error::TooDeep
        } else {
            Error::NotTomlAt {
                line: line_at(text, error.span().map_or(0, |span| span.start)),
            }
        }
    })?;
    match table.get("version") {
        Some(version) if !version.is_integer() => Err(Error::VersionIsNoNumber),
        _ => Ok(table),
    }
}

fn at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    path[1..]
        .iter()
        .try_fold(table.get(path[0])?, |value, key| value.get(key))
}

/// The strings in a TOML array; empty for any other value.
pub fn strings(value: Option<&Value>) -> Vec<String> {
    value
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

fn set_folders(config: &mut RuntimeConfig, conf_dir: Option<&str>, bin_dirs: Vec<String>) {
    if let Some(folder) = conf_dir.filter(|folder| !folder.is_empty()) {
        config.cni_conf_dir = folder.trim_end_matches('/').to_owned();
    }
    let bin_dirs: Vec<String> = bin_dirs
        .into_iter()
        .filter(|folder| !folder.is_empty())
        .collect();
    if !bin_dirs.is_empty() {
        config.cni_bin_dirs = bin_dirs;
    }
}

/// The `config` that containerd gives with its verbose CRI status.
pub fn from_containerd_status(status: &Json) -> Option<RuntimeConfig> {
    let cni = status.get("cni")?;
    let mut config = defaults(RuntimeKind::Containerd);
    let listed = cni["binDirs"]
        .as_array()
        .filter(|folders| !folders.is_empty());
    let folders = listed.map_or(std::slice::from_ref(&cni["binDir"]), Vec::as_slice);
    set_folders(
        &mut config,
        cni["confDir"].as_str(),
        folders
            .iter()
            .filter_map(Json::as_str)
            .map(str::to_owned)
            .collect(),
    );
    config.needs_loopback_plugin = cni["useInternalLoopback"] != true;
    config.opens_low_ports = Some(status["enableUnprivilegedPorts"] == true);
    Some(config)
}

/// A config file of containerd's or CRI-O's.
pub struct File {
    pub path: String,
    pub text: String,
    pub table: Table,
}

const CRI_TABLES: [&str; 3] = [
    "cri",
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
];

fn version_of(file: &File) -> Option<i64> {
    file.table.get("version").and_then(Value::as_integer)
}

/// The name of the CRI table in each file. containerd 1, which knows versions 1 and 2, reads every
/// file by the last version that it met; containerd 2 converts each file by its own.
fn cri_tables(files: &[File]) -> impl Iterator<Item = (&File, &'static str)> {
    let main = files.first().and_then(version_of).unwrap_or(1);
    let last = files.iter().rev().find_map(version_of).unwrap_or(1);
    files.iter().map(move |file| {
        let version = if main < 3 {
            last
        } else {
            version_of(file).unwrap_or(main)
        };
        (file, CRI_TABLES[version.clamp(1, 3) as usize - 1])
    })
}

/// The CNI settings that containerd does not apply, and why.
pub fn containerd_remarks(files: &[File]) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let has_cni = |file: &File, name| at(&file.table, &["plugins", name, "cni"]).is_some();
    for (file, name) in cri_tables(files) {
        for other in CRI_TABLES
            .into_iter()
            .filter(|&other| other != name && has_cni(file, other))
        {
            let key = if other == "cri" { "plugins.cri" } else { other };
            let line = super::lines_with(&file.text, key).first().copied();
            let text = format!(
                "containerd ignores the CNI settings under {other}: this config version has them \
                 under {name}"
            );
            remarks.push(Remark::new(&file.path, line, text));
        }
        let cni = |key| at(&file.table, &["plugins", name, "cni", key]);
        if cni("bin_dir")
            .and_then(Value::as_str)
            .is_some_and(|dir| !dir.is_empty())
            && !strings(cni("bin_dirs")).is_empty()
        {
            let line = super::lines_with(&file.text, "bin_dir").first().copied();
            remarks.push(Remark::new(
                &file.path,
                line,
                "containerd 2.1 and later refuse bin_dir beside bin_dirs",
            ));
        }
    }
    remarks
}

/// The main file, then its imports.
pub fn from_containerd_files(files: &[File]) -> RuntimeConfig {
    let mut config = defaults(RuntimeKind::Containerd);
    let merges = files
        .first()
        .and_then(version_of)
        .is_some_and(|version| version >= 3);
    for (file, name) in cri_tables(files) {
        let Some(cri) = at(&file.table, &["plugins", name]).and_then(Value::as_table) else {
            continue;
        };
        if !merges {
            // containerd 1 replaces a plugin's whole table.
            config = defaults(RuntimeKind::Containerd);
        }
        let mut bin_dirs = strings(at(cri, &["cni", "bin_dirs"]));
        bin_dirs.extend(
            at(cri, &["cni", "bin_dir"])
                .and_then(Value::as_str)
                .map(str::to_owned),
        );
        set_folders(
            &mut config,
            at(cri, &["cni", "conf_dir"]).and_then(Value::as_str),
            bin_dirs,
        );
        if let Some(internal) = at(cri, &["cni", "use_internal_loopback"]).and_then(Value::as_bool)
        {
            config.needs_loopback_plugin = !internal;
        }
        config.opens_low_ports = cri
            .get("enable_unprivileged_ports")
            .and_then(Value::as_bool)
            .or(config.opens_low_ports);
    }
    config
}

/// `crio.conf`, then its drop-ins.
pub fn from_crio_files(files: &[File], flags: &Flags) -> RuntimeConfig {
    let mut config = defaults(RuntimeKind::CriO);
    for file in files.iter().map(|file| &file.table) {
        let network = |key| at(file, &["crio", "network", key]);
        set_folders(
            &mut config,
            network("network_dir").and_then(Value::as_str),
            strings(network("plugin_dirs")),
        );
        if let Some(name) = network("cni_default_network").and_then(Value::as_str) {
            config.default_network = Some(name.to_owned()).filter(|name| !name.is_empty());
        }
        if let Some(sysctls) = at(file, &["crio", "runtime", "default_sysctls"]) {
            let opens = |sysctl: &String| {
                sysctl.replace(' ', "") == "net.ipv4.ip_unprivileged_port_start=0"
            };
            config.opens_low_ports = Some(strings(Some(sysctls)).iter().any(opens));
        }
    }
    set_folders(
        &mut config,
        flags.last("cni-config-dir"),
        flags.list("cni-plugin-dir").map(str::to_owned).collect(),
    );
    config
}

/// The flags of cri-dockerd, or of a kubelet with the built-in dockershim.
pub fn from_docker_flags(flags: &Flags, shim_is_kubelet: bool) -> RuntimeConfig {
    let mut config = RuntimeConfig {
        shim_is_kubelet,
        ..defaults(RuntimeKind::Docker)
    };
    config.instead_of_cni =
        match flags
            .last("network-plugin")
            .unwrap_or(if shim_is_kubelet { "" } else { "cni" })
        {
            "cni" => None,
            "kubenet" => Some("kubenet".to_owned()),
            _ => Some("Docker's own bridge".to_owned()),
        };
    set_folders(
        &mut config,
        flags.last("cni-conf-dir"),
        flags.list("cni-bin-dir").map(str::to_owned).collect(),
    );
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tables(texts: &[&str]) -> Vec<File> {
        texts
            .iter()
            .map(|&text| File {
                path: "f".into(),
                text: text.into(),
                table: parse_toml(text).unwrap(),
            })
            .collect()
    }

    #[test]
    fn each_containerd_version_has_its_own_table() {
        for text in [
            "[plugins.cri.cni]\nbin_dir = '/b'",
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = \
             '/b'\n[plugins.cri.cni]\nbin_dir = '/x'",
            "version = 3\r\n[plugins.'io.containerd.cri.v1.runtime'.cni]\r\nbin_dir = \
             ''\r\nbin_dirs = ['/b']",
        ] {
            assert_eq!(
                from_containerd_files(&tables(&[text])).cni_bin_dirs,
                ["/b"],
                "{text}"
            );
        }
    }

    #[test]
    fn from_version_3_an_import_is_merged_and_a_table_of_another_version_is_named() {
        let files = tables(&[
            "version = 4\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nconf_dir = \
             '/a'\n[plugins.cri.cni]\nconf_dir = '/x'",
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/b'",
        ]);
        let config = from_containerd_files(&files);
        assert_eq!(
            (
                config.cni_conf_dir.as_str(),
                config.cni_bin_dirs[0].as_str()
            ),
            ("/a", "/b")
        );
        assert_eq!(
            containerd_remarks(&files)
                .iter()
                .map(Remark::place)
                .collect::<Vec<_>>(),
            ["f:4"]
        );
    }

    #[test]
    fn a_later_crio_drop_in_wins() {
        let files = tables(&[
            "[crio.network]\nnetwork_dir = '/a/'\nplugin_dirs = ['/p']",
            "[crio.network]\nnetwork_dir = '/b/'",
        ]);
        let config = from_crio_files(&files, &Flags::default());
        assert_eq!(
            (
                config.cni_conf_dir.as_str(),
                config.cni_bin_dirs[0].as_str()
            ),
            ("/b", "/p")
        );
    }

    #[test]
    fn broken_toml_is_refused_by_line() {
        assert_eq!(
            parse_toml("a = 1\nb = \n").unwrap_err().to_string(),
            "it is not valid TOML at line 2"
        );
        assert!(
            parse_toml("version = '2'")
                .unwrap_err()
                .to_string()
                .contains("not a number")
        );
    }
}
