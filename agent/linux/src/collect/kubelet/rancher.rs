//! k3s and RKE2, which write kubelet's configuration anew at each start. k3s wipes its own
//! arguments, so they come from its unit.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use node53_facts::{
    Distribution, Installation, Kubelet, Origin, Setting, Unreadable,
    formats::{flags::Flags, rancher_config::Settings, resolv_conf},
    known::layout::RESOLVED_UPSTREAMS,
    text::{absolute, file_name},
};

use super::{distribution::is_server, unit::UnitFiles};
use crate::{collect::Overrides, view::View};

const VARIABLES: [&str; 3] = ["resolv-conf", "node-name", "data-dir"];
const USUAL_DNS: [u8; 4] = [10, 43, 0, 10];

pub struct Launcher {
    settings: Settings,
    is_server: bool,
    pub main_file: String,
    /// Those that exist.
    pub files: Vec<String>,
}

impl Launcher {
    pub fn read(
        view: &View,
        name: Distribution,
        unit: &UnitFiles,
        overrides: &Overrides,
    ) -> Result<Self, Unreadable> {
        let variable = |key: &str| format!("{name}_{key}").replace('-', "_").to_uppercase();
        let mut settings = Settings::default();
        for key in VARIABLES {
            if let Some(value) = unit.variables.get(&variable(key)) {
                settings.add(key, value, unit.file_with(&variable(key)));
            }
        }
        let unwiped = view
            .kubelet
            .as_ref()
            .filter(|_| name == Distribution::K3s)
            .map(|k3s| k3s.words());
        let flags = Flags::parse(
            unwiped
                .as_ref()
                .filter(|words| words.len() > 2)
                .unwrap_or(&unit.arguments),
        );
        let named = flags.last("config").or(flags.last("c")).map(str::to_owned);
        let main_file = (overrides.distribution_config.clone().or(named))
            .or_else(|| unit.variables.get(&variable("config-file")).cloned())
            .unwrap_or_else(|| format!("/etc/rancher/{name}/config.yaml"));
        let drop_ins = view
            .root
            .glob(&format!("{main_file}.d/*"))
            .into_known()?
            .unwrap_or_default();
        let is_yaml = |path: &String| {
            [".yaml", ".yml"]
                .iter()
                .any(|end| path.to_lowercase().ends_with(end))
        };
        let mut files = Vec::new();
        for path in std::iter::once(main_file.clone()).chain(drop_ins.into_iter().filter(is_yaml)) {
            let Some(text) = view.root.text(&path).into_known()? else {
                continue;
            };
            settings
                .add_file(&path, &text)
                .map_err(|cause| Unreadable::new(&path, cause))?;
            files.push(path);
        }
        settings.add_flags(&flags, |flag| unit.file_with(flag));
        Ok(Self {
            settings,
            is_server: is_server(view, name.layout()),
            main_file,
            files,
        })
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.settings.last(key).map(|found| found.0)
    }

    /// k3s runs its unpacked self from the data folder.
    pub fn data_dir(&self, view: &View) -> Option<String> {
        let program = view.kubelet.as_ref().and_then(|k3s| k3s.program());
        let unpacked = program.and_then(|path| Some(path.rsplit_once("/data/")?.0.to_owned()));
        let in_home = || {
            let passwd = view
                .host
                .text("/etc/passwd")
                .ok()
                .filter(|_| view.owner_uid != 0)?;
            Some(absolute(
                node53_facts::formats::home_of(&passwd, view.owner_uid)?,
                ".rancher/k3s",
            ))
        };
        let has_agent = |folder: &String| view.root.exists(&absolute(folder, "agent"));
        (unpacked
            .filter(has_agent)
            .or_else(|| self.text("data-dir").map(str::to_owned)))
        .or_else(|| in_home().filter(has_agent))
    }

    /// The flags that it gives kubelet, as far as they matter here.
    pub fn kubelet_flags(&self, view: &View, installation: &Installation) -> Flags {
        let mut flags = Flags::default();
        let docker = (self.text("docker") == Some("true"))
            .then_some("/run/k3s/cri-dockerd/cri-dockerd.sock");
        if let Some(endpoint) = self.text("container-runtime-endpoint").or(docker) {
            flags.push("container-runtime-endpoint", endpoint);
        }
        if let Some(name) = certified_name(view, installation)
            .as_deref()
            .or(self.text("node-name"))
        {
            flags.push("hostname-override", name);
        }
        // It copies the files that these name into its own folder of drop-ins.
        let own_folder = installation
            .distribution
            .layout()
            .kubelet_config_dir
            .map(|path| installation.expand(path));
        let own_folder = own_folder.filter(|folder| view.root.exists(folder));
        for (flag, value, _) in self.settings.kubelet_flags() {
            if own_folder.is_none() || !flag.starts_with("config") {
                flags.push(&flag, value);
            }
        }
        own_folder
            .iter()
            .for_each(|folder| flags.push("config-dir", folder));
        flags
    }

    /// Traces each of kubelet's settings back to where a person would change it.
    pub fn trace(&self, view: &View, installation: &Installation, kubelet: &mut Kubelet) {
        let chosen = || Setting {
            value: choose_resolver(view, installation),
            origin: Origin::Launcher(None),
        };
        self.trace_one(
            "resolv-conf",
            &mut kubelet.resolv_conf,
            |values| values.concat(),
            chosen,
        );
        let addresses = |values: Vec<&str>| {
            values
                .iter()
                .filter_map(|value| value.parse().ok())
                .collect()
        };
        let usual = || Setting {
            value: vec![IpAddr::from(USUAL_DNS)],
            origin: Origin::Assumed,
        };
        self.trace_one("cluster-dns", &mut kubelet.cluster_dns, addresses, usual);
        let usual = || Setting {
            value: "cluster.local".to_owned(),
            origin: Origin::Assumed,
        };
        self.trace_one(
            "cluster-domain",
            &mut kubelet.cluster_domain,
            |values| values.concat(),
            usual,
        );
    }

    /// The file of the user's that a drop-in is a copy of.
    fn original_of(&self, copy: &str) -> Option<String> {
        let named = |wanted: &str| {
            Some(
                self.settings
                    .kubelet_flags()
                    .rfind(|(flag, ..)| flag == wanted)?
                    .1,
            )
        };
        match copy.split_once("/20-cli-config-dir/") {
            Some((_, name)) => Some(absolute(named("config-dir")?, name)),
            None => named("config").map(str::to_owned),
        }
    }

    fn trace_one<T>(
        &self,
        key: &str,
        setting: &mut Setting<T>,
        parse: impl Fn(Vec<&str>) -> T,
        otherwise: impl Fn() -> Setting<T>,
    ) {
        let passed_on = self
            .settings
            .kubelet_flags()
            .rfind(|(flag, ..)| flag == key);
        // An agent takes the cluster's settings from its server.
        let own = self
            .settings
            .last(key)
            .filter(|_| self.is_server || key == "resolv-conf");
        match (passed_on, own, &setting.origin) {
            (Some((_, value, file)), ..) => {
                *setting = Setting {
                    value: parse(value.split(',').collect()),
                    origin: Origin::Launcher(file.clone()),
                }
            }
            (.., Origin::File(path)) if !is_generated(path) => {}
            (.., Origin::File(path)) if !path.ends_with("-defaults.conf") => {
                setting.origin = self
                    .original_of(path)
                    .map_or(Origin::Launcher(None), Origin::File);
            }
            (_, Some((_, file)), _) => {
                *setting = Setting {
                    value: parse(self.settings.list(key).collect()),
                    origin: Origin::Launcher(file.clone()),
                }
            }
            (.., Origin::Default) => *setting = otherwise(),
            _ => setting.origin = Origin::Launcher(None),
        }
    }
}

pub fn is_generated(path: &str) -> bool {
    [
        "00-k3s-defaults.conf",
        "00-rke2-defaults.conf",
        "10-cli-config.conf",
    ]
    .contains(&file_name(path))
        || path.contains("/20-cli-config-dir/")
}

/// The first file whose nameservers pods can all use, else one that it writes itself.
fn choose_resolver(view: &View, installation: &Installation) -> String {
    let is_global = |address: Option<IpAddr>| {
        let is_link_local = |address| match address {
            IpAddr::V4(address) => std::net::Ipv4Addr::is_link_local(&address),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        address.is_some_and(|ip| {
            !(ip.is_loopback() || ip.is_multicast() || ip.is_unspecified() || is_link_local(ip))
        })
    };
    let is_usable = |path: &&str| {
        let servers = view
            .root
            .text(path)
            .map(|text| resolv_conf::parse(&text).nameservers);
        servers.has_items() && servers.iter().all(|server| is_global(server.address))
    };
    let generated = installation.expand("{data}/agent/etc/resolv.conf");
    let files = [
        "/etc/resolv.conf",
        RESOLVED_UPSTREAMS,
        &generated,
        "/tmp/k3s-resolv.conf",
    ];
    files
        .into_iter()
        .find(is_usable)
        .unwrap_or(files[0])
        .to_owned()
}

/// The name in kubelet's client certificate, which holds whatever flag or suffix made it.
fn certified_name(view: &View, installation: &Installation) -> Option<String> {
    const PREFIX: &[u8] = b"system:node:";
    let pem = view
        .root
        .text(&installation.expand("{data}/agent/client-kubelet.crt"))
        .ok()?;
    let der = STANDARD
        .decode(
            pem.split("-----")
                .nth(2)?
                .split_whitespace()
                .collect::<String>(),
        )
        .ok()?;
    let at = der
        .windows(PREFIX.len())
        .position(|window| window == PREFIX)?;
    // In DER, a string's length stands before it.
    let name = der.get(at + PREFIX.len()..at + usize::from(*der.get(at.checked_sub(1)?)?))?;
    String::from_utf8(name.to_vec()).ok()
}
