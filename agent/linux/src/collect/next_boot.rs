//! The units that the next boot starts, the rules that they load, and firewalld's permanent ones.

use std::collections::{BTreeMap, BTreeSet};

use node53_facts::{
    Backend, Dump, Fact, NextBoot, RuleFile, Unit, Unreadable,
    formats::{firewalld, rule_files, unit},
    known::boot::{FIREWALLD_FOLDERS, RULE_LOADERS, RuleLoader},
    text::{absolute, file_name},
};

use super::{
    kubelet::{UnitFiles, enabled_units},
    parsed,
};
use crate::view::{Root, View};

/// Of firewalld's zones, policies and services together, and of one `include`.
const FILE_LIMIT: usize = 256;

/// `running` are system units whose programs cluster DNS needs.
pub fn collect(view: &View, running: Vec<Unit>) -> Result<NextBoot, Unreadable> {
    let root = view.boot_root();
    let enabled = enabled_units(root)?;
    let mut next = NextBoot {
        disabled_units: running
            .into_iter()
            .filter(|unit| is_left_out(root, unit, &enabled))
            .collect(),
        ..NextBoot::default()
    };
    for loader in RULE_LOADERS
        .iter()
        .filter(|loader| enabled.contains(loader.unit))
    {
        for (path, ipv6) in files_of(root, loader) {
            match rule_file(root, loader, path, ipv6) {
                Fact::Unreadable(error) => next.unread.push(error),
                file => next.rule_files.extend(file.ok()),
            }
        }
    }
    if !view.daemons(&["firewalld"])?.is_empty() {
        next.firewalld = firewalld_values(root).into();
    } else {
        next.firewalld = Fact::Absent;
        next.unread
            .extend(enabled.get("firewalld.service").map(|_| {
                Unreadable::new(
                    "the rules of firewalld",
                    "it is enabled, and does not run now",
                )
            }));
    }
    Ok(next)
}

/// A unit that cannot be enabled is some other program's to start.
fn is_left_out(root: &Root, unit: &Unit, enabled: &BTreeSet<String>) -> bool {
    let has = |name: &str, holds: &dyn Fn(&str) -> bool| {
        UnitFiles::read(root, name)
            .files
            .iter()
            .any(|(_, text)| holds(text))
    };
    !enabled.contains(&unit.name)
        && !enabled.contains(&format!("{}.socket", unit.stem()))
        && has(&unit.name, &unit::can_be_enabled)
        && !enabled
            .iter()
            .any(|other| has(other, &|text| unit::pulls_in(text, &unit.name)))
}

fn files_of(root: &Root, loader: &RuleLoader) -> Vec<(String, bool)> {
    if loader.backend != Backend::Nftables {
        return loader
            .files
            .iter()
            .map(|&(path, ipv6)| (path.to_owned(), ipv6))
            .collect();
    }
    let arguments = UnitFiles::read(root, loader.unit).arguments.into_iter();
    let named = arguments.skip_while(|word| word != "-f").skip(1).take(1);
    named.map(|path| (path, false)).collect()
}

fn rule_file(root: &Root, loader: &RuleLoader, path: String, ipv6: bool) -> Fact<RuleFile> {
    let listing = parsed(&path, root.text(&path), |text| match loader.backend {
        Backend::Nftables => rule_files::nftables(text, &|pattern| included(root, pattern)),
        _ => rule_files::iptables(text),
    });
    listing.map(|text| RuleFile {
        unit: loader.unit.to_owned(),
        path,
        dump: Dump {
            backend: loader.backend,
            ipv6,
            command: String::new(),
            text,
        },
    })
}

/// nft looks for a relative name in /etc.
fn included(root: &Root, pattern: &str) -> Option<Vec<String>> {
    let paths = root
        .glob(&absolute("/etc", pattern))
        .into_known()
        .ok()?
        .unwrap_or_default();
    if paths.len() > FILE_LIMIT || (paths.is_empty() && !pattern.contains('*')) {
        return None;
    }
    paths.iter().map(|path| root.text(path).ok()).collect()
}

fn firewalld_values(root: &Root) -> Result<Vec<String>, Unreadable> {
    let mut files = BTreeMap::new();
    for folder in FIREWALLD_FOLDERS.iter().rev() {
        for kind in ["zones", "policies"] {
            let paths = root.glob(&format!("{folder}/{kind}/*.xml")).into_known()?;
            files.extend(
                paths
                    .into_iter()
                    .flatten()
                    .map(|path| ((kind, file_name(&path).to_owned()), path)),
            );
        }
    }
    let mut unread: Vec<String> = files.into_values().collect();
    let (mut values, mut services) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..FILE_LIMIT {
        let Some(path) = unread.pop() else {
            return Ok(Vec::from_iter(values));
        };
        let matches = parsed(&path, root.text(&path), firewalld::parse).required(&path)?;
        values.extend(matches.values);
        for name in matches
            .services
            .into_iter()
            .filter(|name| services.insert(name.clone()))
        {
            let paths = FIREWALLD_FOLDERS.map(|folder| format!("{folder}/services/{name}.xml"));
            unread.extend(paths.into_iter().find(|path| root.exists(path)));
        }
    }
    Err(Unreadable::new(
        FIREWALLD_FOLDERS[0],
        format_args!("it has more than the limit of {FILE_LIMIT} files"),
    ))
}
