//! The CNI files, and everything that they need.

use std::{collections::HashSet, net::IpAddr, os::unix::fs::MetadataExt};

use node53_facts::{
    Binary, Cni, CniFile, Fact, Lease, Pod, RuntimeConfig, Unreadable,
    formats::cni as format,
    known::cni::{PLUGIN_FOLDERS, PROVIDERS},
    text::absolute,
};

use crate::view::{Root, View};

const FILE_LIMIT: usize = 64;
/// The most leases whose owner is looked up.
const LEASE_READS: usize = 1024;

pub fn collect(view: &View, config: &RuntimeConfig, pods: &[Pod]) -> Result<Cni, Unreadable> {
    let root = view.runtime_root();
    let mut cni = Cni {
        flannel: Fact::Absent,
        ..Cni::default()
    };
    for name in root
        .list(&config.cni_conf_dir)
        .into_known()?
        .unwrap_or_default()
    {
        let path = absolute(&config.cni_conf_dir, &name);
        let is_folder = || root.metadata(&path).get().is_some_and(|meta| meta.is_dir());
        if !format::is_config_name(&name) || is_folder() {
            cni.other_files
                .extend((cni.other_files.len() < FILE_LIMIT).then_some(name));
        } else if cni.files.len() < FILE_LIMIT {
            let network = match root.bytes(&path) {
                Fact::Absent => {
                    Fact::Read(Err("it is a link to a file that does not exist".to_owned()))
                }
                Fact::Read(bytes) if format::is_too_deep(&bytes) => {
                    Fact::unreadable(&path, node53_facts::formats::Error::TooDeep)
                }
                bytes => bytes.map(|bytes| {
                    format::parse(&name, &bytes).map_err(|refusal| refusal.to_string())
                }),
            };
            cni.files.push(CniFile { path, network });
        }
    }

    let networks: Vec<_> = cni
        .files
        .iter()
        .filter_map(|file| file.network.get()?.as_ref().ok())
        .collect();
    let programs = networks
        .iter()
        .flat_map(|network| &network.programs)
        .map(String::as_str);
    for program in programs.chain(config.needs_loopback_plugin.then_some("loopback")) {
        cni.binaries
            .entry(program.to_owned())
            .or_insert_with(|| find_binary(root, &config.cni_bin_dirs, program));
    }
    for path in networks
        .iter()
        .filter_map(|network| network.plugins.first()?.state_file.as_ref())
    {
        cni.state_files
            .insert(path.to_owned(), root.metadata(path).map(|_| ()));
    }
    let plugins = || networks.iter().flat_map(|network| &network.plugins);
    if let Some(path) = plugins().find_map(|plugin| plugin.subnet_file.as_ref()) {
        cni.flannel = root
            .text(path)
            .map(|text| format::parse_flannel_subnet(&text));
    }
    let in_use: HashSet<IpAddr> = pods
        .iter()
        .flat_map(|pod| &pod.addresses)
        .copied()
        .collect();
    for folder in plugins().filter_map(|plugin| plugin.lease_dir.as_ref()) {
        cni.leases
            .entry(folder.clone())
            .or_insert_with(|| leases(root, folder, &in_use));
    }
    let agents: Vec<&str> = PROVIDERS
        .iter()
        .flat_map(|provider| provider.agents)
        .copied()
        .collect();
    cni.agents = Fact::from(view.daemons(&agents))
        .map(|found| found.iter().map(|agent| agent.full_name()).collect());
    Ok(cni)
}

/// libcni takes the first regular file of that name, whether or not it can be run.
fn find_binary(root: &Root, folders: &[String], program: &str) -> Binary {
    for path in folders.iter().map(|folder| absolute(folder, program)) {
        match root.metadata(&path) {
            Fact::Read(meta) if !meta.is_file() => {}
            Fact::Read(meta) if meta.mode() & 0o111 == 0 => {
                return Binary::NotExecutable(path);
            }
            Fact::Read(meta) if meta.len() == 0 => return Binary::Empty(path),
            Fact::Read(_) => return Binary::Runnable(path),
            Fact::Unreadable(error) => return Binary::Unreadable(error),
            Fact::Absent | Fact::NotCollected => {}
        }
    }
    let has_it = |folder: &&&str| {
        root.metadata(&absolute(folder, program))
            .get()
            .is_some_and(|meta| meta.is_file())
    };
    Binary::Missing(
        PLUGIN_FOLDERS
            .iter()
            .find(has_it)
            .map(|folder| (*folder).to_owned()),
    )
}

fn leases(root: &Root, folder: &str, in_use: &HashSet<IpAddr>) -> Fact<Vec<Lease>> {
    let owner = |name: &str| {
        Some(
            root.text(&absolute(folder, name))
                .ok()?
                .lines()
                .next()?
                .trim()
                .to_owned(),
        )
    };
    let mut reads = 0..LEASE_READS;
    root.list(folder).map(|names| {
        let lease = |name: &String| {
            let address = name.parse().ok()?;
            let worth_reading = !in_use.contains(&address) && reads.next().is_some();
            Some(Lease {
                address,
                sandbox: worth_reading
                    .then(|| owner(name))
                    .flatten()
                    .map(|id| node53_facts::text::clip(&id, 64)),
            })
        };
        names.iter().filter_map(lease).collect()
    })
}
