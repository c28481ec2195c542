//! kubelet's settings: from its arguments while it runs, else from its unit.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::parsed;
use crate::{
    facts::{Fact, Kubelet, Unreadable},
    formats::{flags::Flags, kubelet_config, unit::Service},
    known::layout,
    text::absolute,
    view::{Root, View, hostname_of},
};

const DROP_IN_DEPTH: usize = 8;

/// How kubelet was started, or would be.
pub struct Invocation {
    pub flags: Flags,
    working_folder: String,
    /// The unit's files and environment files, with their text, in rising priority.
    unit_files: Vec<(String, String)>,
}

impl Invocation {
    pub fn read(view: &View) -> Result<Self, Unreadable> {
        let unit = view.kubelet.as_ref().and_then(|kubelet| kubelet.cgroups.unit());
        let unit = unit.map(|unit| unit.name).filter(|name| name.ends_with(".service"));
        let (unit_arguments, unit_files) = read_unit(&view.root, unit.as_deref().unwrap_or("kubelet.service"));
        let Some(kubelet) = &view.kubelet else {
            return Ok(Self { flags: Flags::parse(&unit_arguments), working_folder: "/".to_owned(), unit_files });
        };
        let unreadable = |cause: String| Unreadable::new(format_args!("/proc/{}/cmdline", kubelet.pid), cause);
        let arguments = kubelet.arguments().map_err(|error| unreadable(error.to_string()))?;
        if arguments.is_empty() {
            return Err(unreadable("kubelet exited while it was read".to_owned()));
        }
        Ok(Self { flags: Flags::parse(&arguments), working_folder: kubelet.working_folder(), unit_files })
    }

    fn path(&self, flag: &str) -> Option<String> {
        self.flags.last(flag).filter(|path| !path.is_empty()).map(|path| absolute(&self.working_folder, path))
    }

    pub fn node_name(&self, view: &View) -> String {
        let named = self.flags.last("hostname-override").filter(|name| !name.is_empty()).map(str::to_owned);
        let name = named.or_else(|| hostname_of(view.kubelet.as_ref().unwrap_or(&view.init)));
        name.unwrap_or_default().trim().to_lowercase()
    }

    pub fn kubeconfig(&self, view: &View) -> Option<String> {
        let on_disk = || layout::KUBECONFIGS.iter().find(|path| !view.root.metadata(path).is_absent());
        self.path("kubeconfig").or_else(|| on_disk().map(|path| (*path).to_owned()))
    }

    pub fn joined_at(&self, view: &View) -> Fact<Timestamp> {
        let written = self.kubeconfig(view).map_or(Fact::Absent, |path| view.root.modified(&path));
        let has_credentials = self.path("kubeconfig").is_some();
        match &view.kubelet {
            Some(kubelet) if has_credentials && written.get().is_none() => {
                Fact::Read(kubelet.started_at().unwrap_or_default())
            }
            _ => written,
        }
    }

    pub fn settings(&self, view: &View) -> Result<Kubelet, Unreadable> {
        let runs = view.kubelet.is_some();
        let config_file = self.path("config").or_else(|| (!runs).then(|| layout::KUBELET_CONFIG.to_owned()));
        let mut paths: Vec<String> = config_file.iter().cloned().collect();
        if let Some(folder) = self.path("config-dir") {
            add_drop_ins(&view.root, &folder, DROP_IN_DEPTH, &mut paths)?;
        }
        let mut files = Vec::new();
        for path in paths {
            match parsed(&path, view.root.text(&path), kubelet_config::parse) {
                // kubeadm writes the file only when the host joins.
                Fact::Absent if !runs => {}
                file => files.push((path.clone(), file.required(&path)?)),
            }
        }
        let file_with_flag = |flag: &str| {
            let holds = |line: &str| {
                !line.trim_start().starts_with('#') && line.replace('_', "-").contains(&format!("--{flag}"))
            };
            self.unit_files.iter().rev().find(|(_, text)| text.lines().any(holds)).map(|(path, _)| path.clone())
        };
        let sources = kubelet_config::Sources {
            files: &files,
            flags: &self.flags,
            working_folder: &self.working_folder,
            file_with_flag: &file_with_flag,
        };
        let started_at = view.kubelet.as_ref().and_then(|kubelet| kubelet.started_at());
        // A process's start is known to a clock tick.
        let read_by = started_at.and_then(|at| at.checked_add(jiff::SignedDuration::from_millis(100)).ok());
        let is_newer = |path: &&String| view.root.modified(path).ok().zip(read_by).is_some_and(|(at, read)| at > read);
        Ok(Kubelet {
            configured: runs || !files.is_empty() || self.flags.last("resolv-conf").is_some(),
            changed_since_start: files.iter().map(|(path, _)| path).find(is_newer).cloned(),
            config_file: config_file.filter(|_| !files.is_empty()),
            ..sources.settings()
        })
    }
}

/// kubelet takes `*.conf` alone, from subfolders too, in lexical order.
fn add_drop_ins(root: &Root, folder: &str, depth: usize, paths: &mut Vec<String>) -> Result<(), Unreadable> {
    for name in root.list(folder).into_known()?.unwrap_or_default() {
        let path = absolute(folder, &name);
        if root.metadata(&path).get().is_some_and(|meta| meta.is_dir()) {
            let too_deep =
                || Unreadable::new(&path, format_args!("it lies deeper than the limit of {DROP_IN_DEPTH} folders"));
            add_drop_ins(root, &path, depth.checked_sub(1).ok_or_else(too_deep)?, paths)?;
        } else if name.ends_with(".conf") {
            paths.push(path);
        }
    }
    Ok(())
}

fn read_unit(root: &Root, unit: &str) -> (Vec<String>, Vec<(String, String)>) {
    let with_text = |path: String| root.text(&path).ok().map(|text| (path, text));
    let Some(main) = layout::UNIT_FOLDERS.iter().find_map(|folder| with_text(absolute(folder, unit))) else {
        return Default::default();
    };
    let mut drop_ins = BTreeMap::new();
    for folder in layout::UNIT_FOLDERS.iter().rev() {
        for path in root.glob(&format!("{folder}/{unit}.d/*.conf")).ok().unwrap_or_default() {
            drop_ins.insert(crate::text::file_name(&path).to_owned(), path);
        }
    }
    let mut files: Vec<_> = std::iter::once(main).chain(drop_ins.into_values().filter_map(with_text)).collect();
    let mut service = Service::default();
    files.iter().for_each(|(_, text)| service.apply(text));
    let environment: Vec<_> = service.environment_files.iter().cloned().filter_map(with_text).collect();
    let arguments = service.arguments(&environment.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>());
    files.extend(environment);
    (arguments, files)
}
