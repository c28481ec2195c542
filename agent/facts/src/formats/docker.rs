//! What Docker says of a container, as the OCI spec that Docker makes of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::oci;
use crate::text::version;

const DEFAULT_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP \
                                    NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE SETFCAP";

/// The parts of `docker inspect` output that say how a container is started.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Container {
    path: String,
    args: Option<Vec<String>>,
    config: Config,
    host_config: HostConfig,
    #[serde(default)]
    graph_driver: serde_json::Value,
    mounts: Option<Vec<Mount>>,
    #[serde(default)]
    app_armor_profile: String,
    #[serde(default)]
    process_label: String,
    #[serde(skip)]
    docker_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    user: String,
    env: Option<Vec<String>>,
    working_dir: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    privileged: bool,
    cap_add: Option<Vec<String>>,
    cap_drop: Option<Vec<String>>,
    security_opt: Option<Vec<String>>,
    sysctls: Option<BTreeMap<String, String>>,
    memory: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    source: String,
    destination: String,
}

/// The whole HTTP/1.0 response to `GET /containers/ID/json`.
pub fn parse(response: &str) -> Option<Container> {
    let (head, body) = response.split_once("\r\n\r\n")?;
    let docker_version = head
        .lines()
        .find_map(|line| line.strip_prefix("Server: Docker/"))?
        .to_owned();
    Some(Container {
        docker_version,
        ..serde_json::from_str(body).ok()?
    })
}

/// Whether this Docker leaves a non-root user no permitted capability.
pub fn empties_capabilities(docker_version: &str) -> bool {
    match version(docker_version)[..] {
        [23, 0, patch, ..] => patch < 7,
        [24, 0, patch, ..] => patch < 6,
        [major, ..] => major < 23,
        [] => false,
    }
}

impl Container {
    /// A number, or a name in the image's `/etc/passwd`.
    pub fn user(&self) -> &str {
        self.config
            .user
            .split(':')
            .next()
            .filter(|user| !user.is_empty())
            .unwrap_or("0")
    }

    /// Topmost first. Only the overlay drivers name them.
    pub fn layers(&self) -> Vec<String> {
        let folders = ["UpperDir", "LowerDir"]
            .into_iter()
            .filter_map(|key| self.graph_driver["Data"][key].as_str());
        folders
            .flat_map(|list| list.split(':'))
            .map(str::to_owned)
            .collect()
    }

    fn bounding_set(&self) -> u64 {
        let host = &self.host_config;
        let mask = |names: &Option<Vec<String>>| {
            let names = names.iter().flatten().map(|name| name.to_uppercase());
            names.fold(0, |mask, name| {
                mask | if name == "ALL" {
                    u64::MAX
                } else {
                    oci::capability(&name)
                }
            })
        };
        let default = DEFAULT_CAPABILITIES
            .split(' ')
            .fold(0, |mask, name| mask | oci::capability(name));
        match (mask(&host.cap_add), mask(&host.cap_drop)) {
            _ if host.privileged => u64::MAX,
            (u64::MAX, dropped) if dropped != u64::MAX => !dropped,
            (added, dropped) => (default & !dropped) | added,
        }
    }

    pub fn into_spec(self, uid: u32) -> oci::Spec {
        let bounding = self.bounding_set();
        let permitted = if uid != 0 && empties_capabilities(&self.docker_version) {
            0
        } else {
            bounding
        };
        let set = |name: &str, mask| {
            (
                name.to_owned(),
                Some(
                    oci::capability_names(mask)
                        .iter()
                        .map(|name| format!("CAP_{name}"))
                        .collect(),
                ),
            )
        };
        let mut spec = oci::Spec::default();
        let mut options = self.host_config.security_opt.iter().flatten();
        spec.process = oci::Process {
            user: oci::User {
                uid,
                ..oci::User::default()
            },
            no_new_privileges: options.any(|option| {
                option.starts_with("no-new-privileges") && !option.ends_with("false")
            }),
            args: std::iter::once(self.path)
                .chain(self.args.unwrap_or_default())
                .collect(),
            env: self.config.env.unwrap_or_default(),
            cwd: if self.config.working_dir.is_empty() {
                "/".to_owned()
            } else {
                self.config.working_dir
            },
            capabilities: [set("bounding", bounding), set("permitted", permitted)].into(),
            apparmor_profile: self.app_armor_profile,
            selinux_label: self.process_label,
        };
        let mounts = self.mounts.into_iter().flatten();
        spec.mounts = mounts
            .map(
                |Mount {
                     source,
                     destination,
                 }| oci::Mount {
                    source,
                    destination,
                },
            )
            .collect();
        spec.linux.sysctl = self.host_config.sysctls.unwrap_or_default();
        spec.linux.resources = json!({"memory": {"limit": self.host_config.memory}});
        spec
    }
}

#[cfg(test)]
mod tests {
    use super::{oci::NET_BIND_SERVICE, *};

    fn spec(docker: &str, uid: u32, host_config: &str) -> oci::Spec {
        let body = format!(
            r#"{{"Path":"/coredns","Args":null,"Config":{{}},"HostConfig":{{{host_config}}}}}"#
        );
        parse(&format!(
            "HTTP/1.0 200 OK\r\nServer: Docker/{docker} (linux)\r\n\r\n{body}"
        ))
        .unwrap()
        .into_spec(uid)
    }

    #[test]
    fn capabilities_are_added_and_dropped_as_docker_does() {
        for (host_config, may_bind) in [
            ("", true),
            (r#""CapDrop":["all"]"#, false),
            (
                r#""CapDrop":["ALL"],"CapAdd":["CAP_NET_BIND_SERVICE"]"#,
                true,
            ),
            (r#""CapAdd":["ALL"],"CapDrop":["net_bind_service"]"#, false),
            (r#""Privileged":true,"CapDrop":["ALL"]"#, true),
        ] {
            let bounding = spec("20.10.24", 0, host_config).capability_set("bounding");
            assert_eq!(bounding & NET_BIND_SERVICE != 0, may_bind, "{host_config}");
        }
    }

    #[test]
    fn only_an_old_docker_empties_a_users_permitted_set() {
        let is_empty = |docker, uid| spec(docker, uid, "").capability_set("permitted") == 0;
        assert_eq!(
            [
                is_empty("20.10.24", 7),
                is_empty("20.10.24", 0),
                is_empty("24.0.6", 7)
            ],
            [true, false, false]
        );
        assert_eq!(spec("20.10.24", 0, "").process.cwd, "/");
    }

    #[test]
    fn an_error_is_no_container() {
        assert!(
            parse(
                "HTTP/1.0 404 Not Found\r\nServer: Docker/20.10\r\n\r\n{\"message\":\"No such \
                 container\"}"
            )
            .is_none()
        );
    }
}
