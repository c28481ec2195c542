//! Reads what a program was given, so that no quote from its log gives that away.

use jiff::Timestamp;
use node53_facts::{
    Unit,
    formats::{cni::is_config_name, flags::Flags, oci},
    known::components::{MOUNTS_WITHOUT_CONFIG, UNIT_CONFIG_FILES},
    secrets::{Inputs, Source},
    text::absolute,
};

use super::{dns_pod::Mounted, kubelet::UnitFiles};
use crate::view::{Root, View};

const FILES_IN_A_FOLDER: usize = 32;

/// `started_at` is that of the run whose spec this is. An earlier run may have had other variables,
/// and gets `None`.
pub fn of_container(
    view: &View,
    spec: Option<&oci::Spec>,
    started_at: Option<Timestamp>,
) -> Inputs {
    let mut inputs = Inputs::default();
    let Some(spec) = spec else { return inputs };
    let root = view.runtime_root();
    let mut has_every_volume = true;
    for mount in spec.mounts.iter().filter(|mount| may_hold_config(mount)) {
        let changed_at = add_volume(&mut inputs, root, mount);
        has_every_volume &= changed_at
            .zip(started_at)
            .is_some_and(|(changed, started)| changed < started);
    }
    let config = named_config(&spec.process.args).map(|path| absolute(&spec.process.cwd, &path));
    // A config that is in no volume is in the image.
    inputs.is_complete =
        has_every_volume && config.as_ref().is_some_and(|path| inputs.has_file(path));
    if let Some(path) = config.filter(|path| !inputs.has_file(path))
        && let Some(text) = (Mounted { root, spec }).text(&path).ok()
    {
        inputs.add(Source::File(path), &text);
    }
    inputs.add(Source::Arguments, &spec.process.args.join("\n"));
    inputs.add(Source::Environment, &spec.process.env.join("\n"));
    inputs
}

/// Never complete: systemd may be running an older unit, and kubelet and the runtime quote the
/// specs of pods.
pub fn of_unit(view: &View, unit: &Unit) -> Inputs {
    let mut inputs = Inputs::default();
    let UnitFiles {
        arguments, files, ..
    } = UnitFiles::read(&view.root, &unit.name);
    for (path, text) in files.into_iter().rev() {
        inputs.add(Source::File(path), &text);
    }
    let usual = UNIT_CONFIG_FILES
        .iter()
        .filter(|(name, _)| *name == unit.name)
        .map(|(_, path)| (*path).to_owned());
    add_files(
        &mut inputs,
        &view.root,
        named_config(&arguments).into_iter().chain(usual),
    );
    inputs
}

/// For the errors of CNI plugins, which the runtime and kubelet pass on.
pub fn of_cni(view: &View, folder: Option<&str>) -> Inputs {
    let mut inputs = Inputs::default();
    let Some(folder) = folder else { return inputs };
    let root = view.runtime_root();
    let names = root
        .list(folder)
        .ok()
        .unwrap_or_default()
        .into_iter()
        .filter(|name| is_config_name(name));
    add_files(
        &mut inputs,
        root,
        names
            .take(FILES_IN_A_FOLDER)
            .map(|name| absolute(folder, &name)),
    );
    inputs
}

fn add_files(inputs: &mut Inputs, root: &Root, paths: impl Iterator<Item = String>) {
    for path in paths {
        if let Some(text) = root.text(&path).ok() {
            inputs.add(Source::File(path), &text);
        }
    }
}

fn named_config(arguments: &[String]) -> Option<String> {
    let flags = Flags::parse(arguments);
    flags
        .last("conf")
        .or(flags.last("config"))
        .map(str::to_owned)
}

fn may_hold_config(mount: &oci::Mount) -> bool {
    let destination = std::path::Path::new(&mount.destination);
    mount.source.starts_with('/')
        && !MOUNTS_WITHOUT_CONFIG
            .iter()
            .any(|folder| destination.starts_with(folder))
}

/// Returns when the volume last changed, if all of it was read. Only a ConfigMap's or a Secret's
/// is: any other may be huge, hang, or hold a token.
fn add_volume(inputs: &mut Inputs, root: &Root, mount: &oci::Mount) -> Option<Timestamp> {
    if !["/kubernetes.io~configmap/", "/kubernetes.io~secret/"]
        .iter()
        .any(|kind| mount.source.contains(kind))
    {
        return None;
    }
    let volume = root.beneath(&mount.source).ok()?;
    let mut names = volume.list("/").ok()?;
    // kubelet's own folder and link, by which it replaces all files at once.
    names.retain(|name| !name.starts_with(".."));
    for name in names.iter().take(FILES_IN_A_FOLDER) {
        inputs.add(
            Source::File(absolute(&mount.destination, name)),
            &volume.text(&absolute("/", name)).ok()?,
        );
    }
    if names.len() > FILES_IN_A_FOLDER {
        return None;
    }
    volume.modified("/..data").ok()
}
