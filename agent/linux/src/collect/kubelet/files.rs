//! kubelet's config file and its drop-ins.

use node53_facts::{Addition, Fact, Remark, Unreadable, formats::kubelet_config, text::absolute};
use serde_json::Value;

use crate::view::Root;

const DROP_IN_DEPTH: usize = 8;
const DROP_IN_LIMIT: usize = 256;

#[derive(Default)]
pub struct ConfigFiles {
    pub main: Option<String>,
    /// In rising priority.
    pub files: Vec<(String, Value)>,
    pub addition: Option<Addition>,
    pub remarks: Vec<Remark>,
}

impl ConfigFiles {
    pub fn read(
        root: &Root,
        main: Option<String>,
        folder: Option<String>,
        runs: bool,
    ) -> Result<Self, Unreadable> {
        let mut paths: Vec<String> = main.iter().cloned().collect();
        let mut config = Self {
            main,
            addition: folder.clone().map(Addition::DropInFolder),
            ..Self::default()
        };
        if let Some(folder) = &folder {
            config.add_drop_ins(root, folder, DROP_IN_DEPTH, &mut paths)?;
        }
        for path in paths {
            let text = match root.text(&path) {
                // kubeadm writes the file only when the host joins.
                Fact::Absent if !runs => continue,
                text => text.required(&path)?,
            };
            let file =
                kubelet_config::parse(&text).map_err(|cause| Unreadable::new(&path, cause))?;
            config
                .remarks
                .extend(kubelet_config::remarks(&path, &text, &file));
            if config.main.as_ref() == Some(&path) && kubelet_config::takes_another_line(&text) {
                config.addition = Some(Addition::YamlFile(path.clone()));
            }
            config.files.push((path, file));
        }
        Ok(config)
    }

    /// kubelet takes `*.conf` alone, from subfolders too, in lexical order.
    fn add_drop_ins(
        &mut self,
        root: &Root,
        folder: &str,
        depth: usize,
        paths: &mut Vec<String>,
    ) -> Result<(), Unreadable> {
        for name in root.list(folder).into_known()?.unwrap_or_default() {
            let path = absolute(folder, &name);
            if paths.len() + self.remarks.len() > DROP_IN_LIMIT {
                return Err(Unreadable::new(
                    folder,
                    format_args!("it has more than the limit of {DROP_IN_LIMIT} files"),
                ));
            }
            if root.metadata(&path).get().is_some_and(|meta| meta.is_dir()) {
                // kubelet follows no link to a folder, such as the `..data` of a mounted ConfigMap.
                if root.is_link(&path) {
                    continue;
                }
                let too_deep = || {
                    Unreadable::new(
                        &path,
                        format_args!("it lies deeper than the limit of {DROP_IN_DEPTH} folders"),
                    )
                };
                self.add_drop_ins(
                    root,
                    &path,
                    depth.checked_sub(1).ok_or_else(too_deep)?,
                    paths,
                )?;
            } else if name.ends_with(".conf") {
                paths.push(path);
            } else {
                self.remarks.push(Remark::new(
                    &path,
                    None,
                    "kubelet ignores a drop-in whose name does not end in .conf",
                ));
            }
        }
        Ok(())
    }
}
