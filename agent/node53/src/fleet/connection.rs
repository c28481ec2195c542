//! The API server as kubectl would reach it, and lists in pages.

use std::{
    io::{IsTerminal, Write},
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use http::StatusCode;
use kube::config::Kubeconfig;
use node53_facts::text::{quote, thousands};
use node53_linux::view::Root;
use serde::{Deserialize, de::DeserializeOwned};

use crate::cluster::{Api, ApiError, Credentials};

const PAGE_SIZE: usize = 500;
const RETRIES: u32 = 5;

/// How a command finds the cluster, and which of its nodes it shows.
pub struct ClusterAccess {
    pub selector: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The kubeconfig may come from the node's config file, and nobody at the keyboard chose it.
    pub may_be_the_nodes: bool,
}

pub struct Connection {
    pub api: Api,
    pub context: String,
    /// `kubectl`, with the options that lead to this cluster.
    pub kubectl: String,
    /// Those options alone, which node53 takes too.
    pub options: Vec<String>,
    /// There is no kubeconfig, and it has a pod's service account.
    pub is_from_pod: bool,
    selector: String,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
    remaining_item_count: usize,
}

impl Connection {
    pub fn open(options: &ClusterAccess) -> Result<Self, String> {
        let file = merged_kubeconfig(options)?;
        let is_from_pod = file.is_none();
        let (config, context) = match file {
            Some(mut file) => {
                let chosen = options.context.clone().or(file.current_context.take()).filter(|name| !name.is_empty());
                let context = chosen.ok_or("the kubeconfig has no current context; name one with --context")?;
                if file.contexts.iter().all(|known| known.name != context) {
                    return Err(format!("the kubeconfig has no context \"{context}\""));
                }
                file.current_context = Some(context.clone());
                (config_of(file).map_err(|error| format!("context {context}: {error}"))?, context)
            }
            None => {
                let none = |_| "there is no kubeconfig: give --kubeconfig, or set KUBECONFIG as for kubectl";
                (kube::Config::incluster().map_err(none)?, "this cluster".to_owned())
            }
        };
        let credentials = Credentials { config, identity: format!("the credentials of {context}"), fingerprint: 0 };
        let given = [
            options.kubeconfig.as_ref().map(|path| ["--kubeconfig".to_owned(), path.to_string_lossy().into_owned()]),
            options.context.as_ref().map(|name| ["--context".to_owned(), name.clone()]),
        ];
        let mut connection = Self {
            api: Api::new(credentials).map_err(|error| error.to_string())?,
            context,
            kubectl: "kubectl".to_owned(),
            options: given.into_iter().flatten().flatten().collect(),
            is_from_pod,
            selector: options.selector.clone().unwrap_or_default(),
        };
        connection.kubectl += &connection.option_words();
        Ok(connection)
    }

    /// The options as the end of a command, each after a space.
    pub fn option_words(&self) -> String {
        self.options.iter().map(|word| format!(" {}", quote(word))).collect()
    }

    pub fn nodes_path(&self) -> String {
        format!("/api/v1/nodes?labelSelector={}", encode(&self.selector))
    }

    pub async fn get<T: DeserializeOwned>(&self, resource: &str, path: &str) -> Result<T, String> {
        self.api.get(path).await.map_err(|error| self.failure("get", resource, &error))
    }

    /// Holds one page at a time. `path` has a query already. Returns the version from which a watch goes on.
    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: &str,
        path: &str,
        mut on_item: impl FnMut(T),
    ) -> Result<String, String> {
        let mut progress = Progress::default();
        let (mut size, mut token, mut seen, mut retries) = (PAGE_SIZE, String::new(), 0, 0..RETRIES);
        loop {
            match self.api.get_page::<Page<T>>(&format!("{path}&limit={size}&continue={}", encode(&token))).await {
                Ok(Page { metadata, items }) => {
                    seen += items.as_ref().map_or(0, Vec::len);
                    items.into_iter().flatten().for_each(&mut on_item);
                    if metadata.r#continue.is_empty() {
                        return Ok(metadata.resource_version);
                    }
                    progress.show(resource, seen, metadata.remaining_item_count);
                    (size, token) = ((size * 2).min(PAGE_SIZE), metadata.r#continue);
                }
                // Any node can make its own object large.
                Err(error) if error.status == Some(StatusCode::PAYLOAD_TOO_LARGE) && size > 1 => {
                    size = size.div_ceil(8)
                }
                Err(error) if error.status == Some(StatusCode::TOO_MANY_REQUESTS) && retries.next().is_some() => {
                    let pause = error.retry_after.unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(Duration::from_secs(10))).await;
                }
                Err(error) => return Err(self.failure("list", resource, &error)),
            }
        }
    }

    pub fn failure(&self, verb: &str, resource: &str, error: &ApiError) -> String {
        match error.status {
            Some(StatusCode::FORBIDDEN) => {
                format!("no permission to {verb} {resource} in {}: {}", self.context, error.message)
            }
            _ => format!("cannot {verb} {resource} in {}: {error}", self.context),
        }
    }
}

/// As in kubectl, the environment's proxy is not for a server on loopback.
fn config_of(file: Kubeconfig) -> Result<kube::Config, kube::config::KubeconfigError> {
    let named: Vec<http::Uri> =
        file.clusters.iter().filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok()).collect();
    let mut config = kube::Config::try_from(file)?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    config.proxy_url.take_if(|proxy| is_loopback && !named.contains(proxy));
    Ok(config)
}

/// `--kubeconfig`, else the files of `$KUBECONFIG` that exist, else `~/.kube/config`.
fn merged_kubeconfig(options: &ClusterAccess) -> Result<Option<Kubeconfig>, String> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let found: Vec<PathBuf> = match listed {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let existing = || found.into_iter().filter(|path| path.exists()).collect();
    let mut merged: Option<Kubeconfig> = None;
    for path in options.kubeconfig.clone().map_or_else(existing, |path| vec![path]) {
        let fault = |cause: &dyn std::fmt::Display| format!("cannot read the kubeconfig {}: {cause}", path.display());
        // The library's own account of a syntax error quotes the line, which may hold a key.
        let own_account = || match std::fs::read(&path) {
            Ok(bytes) => node53_facts::formats::yaml::<Kubeconfig>(&String::from_utf8_lossy(&bytes)).err(),
            Err(error) => Some(error.to_string()),
        };
        let mut file = Kubeconfig::read_from(&path)
            .map_err(|_| fault(&own_account().unwrap_or_else(|| "it is not a valid kubeconfig".to_owned())))?;
        if options.may_be_the_nodes && nix::unistd::geteuid().is_root() && has_unguarded_plugin(&path, &file) {
            return Err(fault(
                &"its credential plugin would run as root, and another user can write it or the kubeconfig",
            ));
        }
        file.current_context.take_if(|name| name.is_empty());
        merged = Some(match merged {
            Some(earlier) => earlier.merge(file).map_err(|error| fault(&error))?,
            None => file,
        });
    }
    Ok(merged)
}

/// A bare name is looked up on root's own PATH.
fn has_unguarded_plugin(path: &Path, file: &Kubeconfig) -> bool {
    let is_guarded = |path: &Path| {
        let (root, path) = (Root::own(), std::path::absolute(path));
        root.is_ok_and(|root| path.is_ok_and(|path| root.only_root_can_write(&path.to_string_lossy())))
    };
    let mut plugins =
        file.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()?.exec.as_ref()?.command.as_ref());
    plugins.any(|program| !is_guarded(path) || (program.contains('/') && !is_guarded(Path::new(program))))
}

pub fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// One line on a terminal, wiped when the list ends.
#[derive(Default)]
struct Progress {
    is_shown: bool,
}

impl Progress {
    fn show(&mut self, resource: &str, seen: usize, remaining: usize) {
        if std::io::stderr().is_terminal() {
            let total = if remaining > 0 { format!(" of {}", thousands(seen + remaining)) } else { String::new() };
            self.is_shown = write!(std::io::stderr(), "\rreading {resource}: {}{total}", thousands(seen)).is_ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_is_unguarded_where_others_can_write_it_or_its_kubeconfig() {
        let with = |user: &str| Kubeconfig::from_yaml(&format!("users: [{{name: a, user: {user}}}]")).unwrap();
        let (shared, guarded) = (Path::new("/tmp"), Path::new("/"));
        assert!(!has_unguarded_plugin(shared, &with("{token: t}")));
        assert!(has_unguarded_plugin(shared, &with("{exec: {command: aws}}")));
        assert!(has_unguarded_plugin(guarded, &with("{exec: {command: /tmp/aws}}")));
    }
}
