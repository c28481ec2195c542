//! Finds the cluster and the credentials as kubectl does.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use kube::config::{Kubeconfig, KubeconfigError};
use node53_facts::{Unreadable, formats};

/// How a command finds the cluster, and which of its nodes it shows.
pub struct ClusterAccess {
    pub selector: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The kubeconfig may come from the node's config file, and nobody at the keyboard chose it.
    pub may_be_the_nodes: bool,
}

pub struct Cluster {
    pub config: kube::Config,
    pub context: String,
    /// There is no kubeconfig, and it has a pod's service account.
    pub is_from_pod: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("there is no kubeconfig: give --kubeconfig, or set KUBECONFIG as for kubectl")]
    NoKubeconfig,
    #[error("cannot read the kubeconfig {}: {cause}", path.display())]
    File { path: PathBuf, cause: FileError },
    #[error("the kubeconfig has no current context; name one with --context")]
    NoCurrentContext,
    #[error("the kubeconfig has no context \"{0}\"")]
    NoSuchContext(String),
    #[error("context {name}: {cause}")]
    Context {
        name: String,
        cause: KubeconfigError,
    },
    #[error(transparent)]
    Client(#[from] Unreadable),
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Syntax(#[from] formats::Error),
    #[error("it is not a valid kubeconfig")]
    Invalid,
    #[error(
        "its credential plugin would run as root, and another user can write it or the kubeconfig"
    )]
    UnguardedPlugin,
    #[error(transparent)]
    Merge(KubeconfigError),
}

impl ClusterAccess {
    pub(super) fn find(&self) -> Result<Cluster, AccessError> {
        let Some(mut file) = self.merged_files()? else {
            let config = kube::Config::incluster().map_err(|_| AccessError::NoKubeconfig)?;
            return Ok(Cluster {
                config,
                context: "this cluster".to_owned(),
                is_from_pod: true,
            });
        };
        let chosen = self
            .context
            .clone()
            .or(file.current_context.take())
            .filter(|name| !name.is_empty());
        let context = chosen.ok_or(AccessError::NoCurrentContext)?;
        if file.contexts.iter().all(|known| known.name != context) {
            return Err(AccessError::NoSuchContext(context));
        }
        file.current_context = Some(context.clone());
        match config_of(file) {
            Ok(config) => Ok(Cluster {
                config,
                context,
                is_from_pod: false,
            }),
            Err(cause) => Err(AccessError::Context {
                name: context,
                cause,
            }),
        }
    }

    /// `--kubeconfig`, else the files of `$KUBECONFIG` that exist, else `~/.kube/config`.
    fn paths(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        let found: Vec<PathBuf> =
            match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
                Some(list) => std::env::split_paths(&list).collect(),
                None => std::env::home_dir()
                    .map(|home| home.join(".kube/config"))
                    .into_iter()
                    .collect(),
            };
        found.into_iter().filter(|path| path.exists()).collect()
    }

    fn merged_files(&self) -> Result<Option<Kubeconfig>, AccessError> {
        let mut merged = None;
        for path in self.paths() {
            merged = Some(
                self.merge(merged, &path)
                    .map_err(|cause| AccessError::File { path, cause })?,
            );
        }
        Ok(merged)
    }

    fn merge(&self, earlier: Option<Kubeconfig>, path: &Path) -> Result<Kubeconfig, FileError> {
        let Ok(mut file) = Kubeconfig::read_from(path) else {
            // The library's own account of a syntax error quotes the line, which may hold a key.
            formats::yaml::<Kubeconfig>(&String::from_utf8_lossy(&std::fs::read(path)?))?;
            return Err(FileError::Invalid);
        };
        #[cfg(target_os = "linux")]
        if self.may_be_the_nodes
            && nix::unistd::geteuid().is_root()
            && has_unguarded_plugin(path, &file)
        {
            return Err(FileError::UnguardedPlugin);
        }
        file.current_context.take_if(|name| name.is_empty());
        match earlier {
            Some(earlier) => earlier.merge(file).map_err(FileError::Merge),
            None => Ok(file),
        }
    }
}

/// As in kubectl, the environment's proxy is not for a server on loopback.
fn config_of(file: Kubeconfig) -> Result<kube::Config, KubeconfigError> {
    let named: Vec<http::Uri> = file
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok())
        .collect();
    let mut config = kube::Config::try_from(file)?;
    let host = config
        .cluster_url
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    let is_loopback = host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    config
        .proxy_url
        .take_if(|proxy| is_loopback && !named.contains(proxy));
    Ok(config)
}

/// A bare name is looked up on root's own PATH.
#[cfg(target_os = "linux")]
fn has_unguarded_plugin(path: &Path, file: &Kubeconfig) -> bool {
    let is_guarded = |path: &Path| {
        let (root, path) = (node53_linux::view::Root::own(), std::path::absolute(path));
        root.is_ok_and(|root| {
            path.is_ok_and(|path| root.only_root_can_write(&path.to_string_lossy()))
        })
    };
    let mut plugins = file
        .auth_infos
        .iter()
        .filter_map(|named| named.auth_info.as_ref()?.exec.as_ref()?.command.as_ref());
    plugins.any(|program| {
        !is_guarded(path) || (program.contains('/') && !is_guarded(Path::new(program)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_is_unguarded_where_others_can_write_it_or_its_kubeconfig() {
        let with = |user: &str| {
            Kubeconfig::from_yaml(&format!("users: [{{name: a, user: {user}}}]")).unwrap()
        };
        let (shared, guarded) = (Path::new("/tmp"), Path::new("/"));
        assert!(!has_unguarded_plugin(shared, &with("{token: t}")));
        assert!(has_unguarded_plugin(
            shared,
            &with("{exec: {command: aws}}")
        ));
        assert!(has_unguarded_plugin(
            guarded,
            &with("{exec: {command: /tmp/aws}}")
        ));
    }
}
