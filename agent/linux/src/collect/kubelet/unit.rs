//! The systemd unit that starts kubelet, or the program that has kubelet built in.

use std::collections::{BTreeMap, BTreeSet};

use node53_facts::{
    Mask, UnitFile, Unreadable,
    formats::unit::Service,
    known::layout::UNIT_FOLDERS,
    text::{absolute, file_name},
};

use crate::view::Root;

#[derive(Default)]
pub struct UnitFiles {
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// The unit's files and environment files, with their text, in rising priority.
    pub files: Vec<(String, String)>,
}

pub fn exists(root: &Root, unit: &str) -> bool {
    UNIT_FOLDERS
        .iter()
        .any(|folder| root.exists(&absolute(folder, unit)))
}

/// Those that a target or a unit pulls in. A link in /run does not outlast the boot.
pub fn enabled(root: &Root) -> Result<BTreeSet<String>, Unreadable> {
    let mut units = BTreeSet::new();
    for folder in UNIT_FOLDERS.iter().filter(|folder| !is_volatile(folder)) {
        for name in root.list(folder).into_known()?.unwrap_or_default() {
            if name.ends_with(".wants") || name.ends_with(".requires") {
                units.extend(
                    root.list(&absolute(folder, &name))
                        .into_known()?
                        .unwrap_or_default(),
                );
            }
        }
    }
    Ok(units)
}

pub fn is_enabled(root: &Root, unit: &str) -> bool {
    enabled(root).is_ok_and(|units| units.contains(unit))
}

fn is_volatile(folder: &str) -> bool {
    folder.starts_with("/run/")
}

/// `None` if it is not installed. The first file of that name counts, and masks the unit if it is
/// /dev/null or empty.
pub fn file_state(root: &Root, unit: &str) -> Option<UnitFile> {
    let (folder, file) = UNIT_FOLDERS
        .iter()
        .find_map(|folder| Some((folder, root.metadata(&absolute(folder, unit)).ok()?)))?;
    let mask = if is_volatile(folder) {
        Mask::Runtime
    } else {
        Mask::Persistent
    };
    Some(UnitFile {
        mask: (file.len() == 0).then_some(mask),
        is_enabled: is_enabled(root, unit),
    })
}

impl UnitFiles {
    pub fn read(root: &Root, unit: &str) -> Self {
        let with_text = |path: String| root.text(&path).ok().map(|text| (path, text));
        let Some(main) = UNIT_FOLDERS
            .iter()
            .find_map(|folder| with_text(absolute(folder, unit)))
        else {
            return Self::default();
        };
        let mut drop_ins = BTreeMap::new();
        for folder in UNIT_FOLDERS.iter().rev() {
            for path in root
                .glob(&format!("{folder}/{unit}.d/*.conf"))
                .ok()
                .unwrap_or_default()
            {
                drop_ins.insert(file_name(&path).to_owned(), path);
            }
        }
        let mut files: Vec<_> = std::iter::once(main)
            .chain(drop_ins.into_values().filter_map(with_text))
            .collect();
        let mut service = Service::default();
        files.iter().for_each(|(_, text)| service.apply(text));
        let environment: Vec<_> = service
            .environment_files
            .iter()
            .cloned()
            .filter_map(with_text)
            .collect();
        let variables = service.variables(
            &environment
                .iter()
                .map(|(_, text)| text.as_str())
                .collect::<Vec<_>>(),
        );
        files.extend(environment);
        Self {
            arguments: service.arguments(&variables),
            variables,
            files,
        }
    }

    /// The file of the highest priority that has the word outside a comment, with `_` for `-` or
    /// not.
    pub fn file_with(&self, word: &str) -> Option<String> {
        let word = word.replace('_', "-");
        let holds = |line: &str| {
            !line.trim_start().starts_with('#') && line.replace('_', "-").contains(&word)
        };
        self.files
            .iter()
            .rev()
            .find(|(_, text)| text.lines().any(holds))
            .map(|(path, _)| path.clone())
    }
}
