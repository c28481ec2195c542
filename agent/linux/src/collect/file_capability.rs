//! The file capability of a container's executable, whether or not the container still has a
//! process.

use node53_facts::{
    Fact, FileCapability, Unreadable,
    formats::oci,
    text::{absolute, parent},
};
use rustix::io::Errno;

use super::cri::Cri;
use crate::view::{Root, View};

pub async fn collect(
    view: &View,
    cri: &Cri,
    id: &str,
    info: &oci::Info,
    spec: &oci::Spec,
) -> Fact<FileCapability> {
    let program = spec.process.args.first().map_or("", String::as_str);
    let what = format!(
        "{program} in container {}",
        node53_facts::text::clip(id, 15)
    );
    let layers = match &info.layers {
        Some(layers) => Ok(layers.clone()),
        None if info.snapshot_key.is_empty() => Ok(storage_layers(view.runtime_root(), spec)),
        None => cri.layers(info).await,
    };
    let file = layers.and_then(|layers| {
        let layers: Vec<Root> = layers
            .iter()
            .map(|path| view.runtime_root().beneath(path).required(path))
            .collect::<Result<_, _>>()?;
        let open = |path: &String| match spec.mount_of(path) {
            Some((source, "")) => view.runtime_root().open(source),
            Some((source, below)) => view
                .runtime_root()
                .beneath(source)
                .and_then(|volume| volume.open(below)),
            None => layers
                .iter()
                .map(|layer| layer.open(path))
                .find(|file| !file.is_absent())
                .unwrap_or(Fact::Absent),
        };
        let found = candidates(program, spec)
            .iter()
            .map(open)
            .find(|file| !file.is_absent());
        found
            .unwrap_or(Fact::Absent)
            .into_known()?
            .ok_or_else(|| Unreadable::new(&what, "it is in none of the image's layers"))
    });
    Fact::from(file).and_then(|file| {
        let mut attribute = [0; 24];
        match rustix::fs::fgetxattr(&file, "security.capability", &mut attribute[..]) {
            Ok(size) => oci::parse_file_capability(&attribute[..size], view.owner_uid)
                .map_or(Fact::Absent, Fact::Read),
            Err(Errno::NODATA | Errno::NOTSUP) => Fact::Absent,
            Err(error) => Fact::unreadable(
                format_args!("the file capability of {what}"),
                std::io::Error::from(error),
            ),
        }
    })
}

fn candidates(program: &str, spec: &oci::Spec) -> Vec<String> {
    if program.contains('/') {
        return vec![absolute(&spec.process.cwd, program)];
    }
    spec.variable("PATH")
        .unwrap_or_default()
        .split(':')
        .map(|folder| absolute(folder, program))
        .collect()
}

/// CRI-O's overlay store: a layer's `lower` file names those below it, relative to the store.
fn storage_layers(root: &Root, spec: &oci::Spec) -> Vec<String> {
    let layer = parent(&spec.root.path);
    match root.text(&absolute(layer, "lower")) {
        Fact::Read(lower) => {
            let below = lower
                .trim()
                .split(':')
                .map(|link| absolute(parent(layer), link));
            std::iter::once(absolute(layer, "diff"))
                .chain(below)
                .collect()
        }
        _ => vec![spec.root.path.clone()],
    }
}
