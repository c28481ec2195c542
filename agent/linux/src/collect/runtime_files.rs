//! The runtime's config files and flags.

use std::collections::VecDeque;

use node53_facts::{
    Remark, RuntimeConfig, RuntimeKind, Unreadable,
    formats::{flags::Flags, runtime_config as format, runtime_config::File},
    text::{absolute, file_name, parent},
};

use super::runtime_location::RuntimeLocation;
use crate::view::{Proc, Root, View};

const MAX_FILES: usize = 256;

/// `told` is what the runtime said over its socket, which beats any reading of its files.
pub fn collect(
    view: &View,
    place: &RuntimeLocation,
    kind: RuntimeKind,
    process: Option<&Proc>,
    told: Option<RuntimeConfig>,
) -> Result<RuntimeConfig, Unreadable> {
    let mut config = match (told, from_files(view, place, kind, process)) {
        (Some(told), Ok(written)) => RuntimeConfig {
            file: written.file,
            remarks: written.remarks,
            ..told
        },
        (Some(told), Err(error)) => RuntimeConfig {
            remarks: vec![Remark::new(&error.what, None, error.cause)],
            ..told
        },
        (None, written) => written?,
    };
    let overrides = &place.overrides;
    if let Some(folder) = &overrides.cni_conf_dir {
        (config.cni_conf_dir, config.source) =
            (folder.clone(), "node53's configuration".to_owned());
    }
    if !overrides.cni_bin_dir.is_empty() {
        config.cni_bin_dirs.clone_from(&overrides.cni_bin_dir);
    }
    Ok(config)
}

fn flags_of(process: Option<&Proc>) -> Flags {
    Flags::parse(
        &process
            .and_then(|process| process.arguments().ok())
            .unwrap_or_default(),
    )
}

fn from_files(
    view: &View,
    place: &RuntimeLocation,
    kind: RuntimeKind,
    process: Option<&Proc>,
) -> Result<RuntimeConfig, Unreadable> {
    let (flags, installation) = (flags_of(process), &place.installation);
    let layout = installation.distribution.layout();
    let main = |default: &str| {
        let named = place
            .overrides
            .runtime_config
            .as_deref()
            .or(flags.last("config"))
            .or(flags.last("c"));
        named.map_or_else(|| installation.expand(default), str::to_owned)
    };
    let (mut config, files) = match kind {
        RuntimeKind::Containerd => {
            let own = layout
                .runtime
                .as_ref()
                .filter(|runtime| runtime.socket == place.socket);
            let path = main(own.map_or("/etc/containerd/config.toml", |runtime| runtime.config));
            let files = with_imports(view.runtime_root(), &path)?;
            let remarks = format::containerd_remarks(&files);
            (
                RuntimeConfig {
                    file: Some(path),
                    remarks,
                    ..format::from_containerd_files(&files)
                },
                files,
            )
        }
        RuntimeKind::CriO => {
            let path = main("/etc/crio/crio.conf");
            let folder = flags.last("config-dir").unwrap_or("/etc/crio/crio.conf.d");
            let drop_ins = view
                .runtime_root()
                .glob(&absolute(folder, "*"))
                .into_known()?
                .unwrap_or_default();
            let is_file = |path: &&String| {
                view.runtime_root()
                    .metadata(path)
                    .get()
                    .is_none_or(|meta| !meta.is_dir())
            };
            let paths = std::iter::once(&path)
                .chain(drop_ins.iter().filter(is_file))
                .take(MAX_FILES);
            let files: Vec<File> = paths
                .filter_map(|path| read(view.runtime_root(), path).transpose())
                .collect::<Result<_, _>>()?;
            (
                RuntimeConfig {
                    file: Some(path),
                    ..format::from_crio_files(&files, &flags)
                },
                files,
            )
        }
        RuntimeKind::Docker if file_name(&place.socket) == "dockershim.sock" => {
            return Ok(format::from_docker_flags(&place.kubelet_flags, true));
        }
        RuntimeKind::Docker => (
            format::from_docker_flags(&flags_of(view.daemons(&["cri-dockerd"])?.first()), false),
            Vec::new(),
        ),
    };
    let defaults = format::defaults(kind);
    match files.first() {
        Some(file) => config.source.clone_from(&file.path),
        None if (&config.cni_conf_dir, &config.cni_bin_dirs)
            == (&defaults.cni_conf_dir, &defaults.cni_bin_dirs) =>
        {
            // k3s leaves the runtime's own folders in place when its flannel is off.
            let own_folder = layout
                .cni_conf_dir
                .map(|folder| installation.expand(folder));
            if own_folder.as_ref().is_none_or(|folder| {
                view.runtime_root().exists(folder)
                    || !view.runtime_root().exists(&defaults.cni_conf_dir)
            }) {
                config.cni_conf_dir = own_folder.unwrap_or(defaults.cni_conf_dir);
                let folders: Vec<_> = layout
                    .cni_bin_dirs
                    .iter()
                    .map(|folder| installation.expand(folder))
                    .collect();
                config.cni_bin_dirs = if folders.is_empty() {
                    defaults.cni_bin_dirs
                } else {
                    folders
                };
            }
        }
        None => {}
    }
    Ok(config)
}

fn read(root: &Root, path: &str) -> Result<Option<File>, Unreadable> {
    let Some(text) = root.text(path).into_known()? else {
        return Ok(None);
    };
    let table = format::parse_toml(&text).map_err(|cause| Unreadable::new(path, cause))?;
    Ok(Some(File {
        path: path.to_owned(),
        text,
        table,
    }))
}

fn with_imports(root: &Root, main: &str) -> Result<Vec<File>, Unreadable> {
    let mut pending = VecDeque::from([main.to_owned()]);
    let mut files: Vec<File> = Vec::new();
    while let Some(path) = pending.pop_front() {
        if files.iter().any(|file| file.path == path) {
            continue;
        }
        if files.len() == MAX_FILES {
            return Err(Unreadable::new(
                path,
                format_args!("it is past the limit of {MAX_FILES} imports"),
            ));
        }
        let Some(file) = read(root, &path)? else {
            continue;
        };
        for pattern in format::strings(file.table.get("imports")) {
            pending.extend(
                root.glob(&absolute(parent(&path), &pattern))
                    .into_known()?
                    .unwrap_or_default(),
            );
        }
        files.push(file);
    }
    Ok(files)
}
