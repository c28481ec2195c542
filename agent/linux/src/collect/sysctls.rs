//! The sysctls that pod traffic depends on, now and after the next boot.

use std::collections::BTreeMap;

use node53_facts::{
    BootSetting, CONNTRACK_COUNT, CONNTRACK_MAX, Fact, IPV4_BRIDGE_FILTER, IPV4_FORWARDING,
    IPV6_BRIDGE_FILTER, IPV6_FORWARDING, Network, Sysctls, Unreadable, formats::sysctl_d,
    text::file_name,
};

use super::modules;
use crate::view::{Root, View};

const SWITCHES: [&str; 4] = [
    IPV4_FORWARDING,
    IPV6_FORWARDING,
    IPV4_BRIDGE_FILTER,
    IPV6_BRIDGE_FILTER,
];
const LINK_LIMIT: usize = 16;
const FILE_LIMIT: usize = 256;

pub fn collect(view: &View, network: Option<&Network>) -> Sysctls {
    let links = network
        .into_iter()
        .flat_map(|network| &network.links)
        .filter(|link| !link.addresses.is_empty() && link.name != "lo");
    let per_link = links
        .filter(|link| link.addresses.iter().any(|own| own.addr().is_ipv4()))
        .take(LINK_LIMIT);
    let keys = SWITCHES
        .into_iter()
        .chain([CONNTRACK_COUNT, CONNTRACK_MAX])
        .map(str::to_owned);
    let keys = keys.chain(per_link.map(|link| Sysctls::link_forwarding(&link.name)));
    let loads_it = |(_, text): &(String, String)| {
        text.lines()
            .any(|line| line.trim().replace('-', "_").split(' ').next() == Some("br_netfilter"))
    };
    let is_unlisted = || {
        boot_files(&view.host, "modules-load.d", "/etc/modules")
            .is_ok_and(|files| !files.iter().any(loads_it))
    };
    let own_files = view
        .boot_root()
        .glob("/etc/sysctl.d/*")
        .ok()
        .unwrap_or_default();
    let remark =
        |path: &String| sysctl_d::remark(path, &view.boot_root().text(path).ok()?, &SWITCHES);
    Sysctls {
        remarks: own_files
            .iter()
            .take(FILE_LIMIT)
            .filter_map(remark)
            .collect(),
        now: keys
            .map(|key| (key.clone(), view.netns.sysctl(&key)))
            .collect(),
        at_boot: Fact::from(boot_files(view.boot_root(), "sysctl.d", "/etc/sysctl.conf"))
            .map(|files| sysctl_d::final_values(&files, &SWITCHES)),
        bridge_module_is_unlisted: modules::is_loaded_module("br_netfilter") && is_unlisted(),
    }
}

/// By each of these links' names, `default` and `*`.
pub fn rp_filter_at_boot(view: &View, names: &[&str]) -> BTreeMap<String, BootSetting> {
    let names = [names, &["default", "*"]].concat();
    let keys: Vec<String> = names
        .iter()
        .map(|name| format!("net.ipv4.conf.{name}.rp_filter"))
        .collect();
    let files = boot_files(view.boot_root(), "sysctl.d", "/etc/sysctl.conf").unwrap_or_default();
    let mut set =
        sysctl_d::final_values(&files, &keys.iter().map(String::as_str).collect::<Vec<_>>());
    names
        .iter()
        .zip(&keys)
        .filter_map(|(name, key)| Some(((*name).to_owned(), set.remove(key)?)))
        .collect()
}

/// By name, with `/etc` overriding `/usr`. `/run` is empty at boot. Distributions link the old
/// single file into the folder; where they do not, it is taken to come first, so that it decides
/// only what nothing else sets.
fn boot_files(
    root: &Root,
    folder: &str,
    single_file: &str,
) -> Result<Vec<(String, String)>, Unreadable> {
    let mut paths = BTreeMap::from([(String::new(), single_file.to_owned())]);
    for prefix in ["/lib", "/usr/lib", "/usr/local/lib", "/etc"] {
        for path in root
            .glob(&format!("{prefix}/{folder}/*.conf"))
            .into_known()?
            .unwrap_or_default()
        {
            paths.insert(file_name(&path).to_owned(), path);
        }
    }
    let mut files = Vec::new();
    for (name, path) in paths {
        // A link to /dev/null masks a file, and a hidden file is ignored.
        if !name.starts_with('.')
            && root
                .metadata(&path)
                .into_known()?
                .is_some_and(|meta| meta.is_file())
        {
            files.extend(root.text(&path).into_known()?.map(|text| (path, text)));
        }
    }
    Ok(files)
}
