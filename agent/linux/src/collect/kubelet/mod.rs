//! kubelet's settings: from its arguments while it runs, else from its unit and its distribution's
//! files.

mod distribution;
mod files;
mod rancher;
mod unit;

use jiff::{SignedDuration, Timestamp};
use node53_facts::{
    Addition, Distribution, Fact, Installation, Kubelet, Origin, Setting, Unreadable,
    formats::{flags::Flags, kubelet_config},
    known::layout::DOCKERSHIM_SOCKET,
    text::{absolute, parent},
};

pub use self::unit::{
    UnitFiles, enabled as enabled_units, exists as unit_exists, file_state as unit_file_state,
};
use self::{files::ConfigFiles, rancher::Launcher};
use crate::{
    collect::Overrides,
    view::{Proc, View, hostname_of},
};

/// How kubelet was started, or would be.
pub struct Invocation {
    pub installation: Installation,
    flags: Flags,
    working_folder: String,
    unit: UnitFiles,
    launcher: Option<Launcher>,
    /// MicroK8s's file of arguments.
    arguments_file: Option<String>,
    /// A file of the distribution's that could not be read, and without which the settings are a
    /// guess.
    unread: Option<Unreadable>,
}

fn arguments_of(process: &Proc) -> Result<Vec<String>, Unreadable> {
    let unreadable =
        |cause: String| Unreadable::new(format_args!("/proc/{}/cmdline", process.pid), cause);
    let arguments = process
        .arguments()
        .map_err(|error| unreadable(error.to_string()))?;
    if arguments.is_empty() {
        Err(unreadable("kubelet exited while it was read".to_owned()))
    } else {
        Ok(arguments)
    }
}

impl Invocation {
    pub fn read(view: &View, overrides: &Overrides) -> Result<Self, Unreadable> {
        let own = Flags::parse(
            &view
                .kubelet
                .as_ref()
                .map(arguments_of)
                .transpose()?
                .unwrap_or_default(),
        );
        let distribution = overrides
            .distribution
            .unwrap_or_else(|| distribution::detect(view, &own));
        let layout = distribution.layout();
        let service = distribution::unit_of(view, layout);
        let unit = UnitFiles::read(&view.root, &service.name);
        let mut invocation = Self {
            installation: Installation {
                distribution,
                unit: service,
                ..Installation::default()
            },
            flags: if view.kubelet.is_some() {
                own
            } else {
                Flags::parse(&unit.arguments)
            },
            working_folder: view
                .kubelet
                .as_ref()
                .map_or("/".to_owned(), Proc::working_folder),
            unit,
            launcher: None,
            arguments_file: None,
            unread: None,
        };
        invocation.unread = invocation.follow_distribution(view, overrides).err();
        for (flag, path) in [
            ("kubeconfig", &overrides.kubelet_kubeconfig),
            ("config", &overrides.kubelet_config),
            ("config-dir", &overrides.kubelet_config_dir),
            ("root-dir", &overrides.kubelet_root_dir),
            ("container-runtime-endpoint", &overrides.runtime_socket),
        ] {
            path.iter()
                .for_each(|path| invocation.flags.push(flag, path));
        }
        Ok(invocation)
    }

    /// Replaces the flags of a program that only starts kubelet with kubelet's own.
    fn follow_distribution(
        &mut self,
        view: &View,
        overrides: &Overrides,
    ) -> Result<(), Unreadable> {
        let distribution = self.installation.distribution;
        let layout = distribution.layout();
        let is_kubelet = view
            .kubelet
            .as_ref()
            .is_some_and(|process| process.short_name == "kubelet");
        let outer = if is_kubelet || layout.runtime.is_none() {
            Flags::default()
        } else {
            std::mem::take(&mut self.flags)
        };
        let ending = layout.kubeconfig.strip_prefix("{data}");
        let around_kubeconfig = self
            .flags
            .last("kubeconfig")
            .zip(ending)
            .and_then(|(path, end)| path.strip_suffix(end));
        let told = overrides
            .data_dir
            .as_deref()
            .or(around_kubeconfig)
            .map(str::to_owned);
        self.installation.data_dir = told
            .clone()
            .unwrap_or_else(|| outer.last("data-dir").unwrap_or(layout.data_dir).to_owned());
        match distribution {
            Distribution::K3s | Distribution::Rke2 => {
                let launcher = Launcher::read(view, distribution, &self.unit, overrides)?;
                if let Some(folder) = told.or_else(|| launcher.data_dir(view)) {
                    self.installation.data_dir = folder.trim_end_matches('/').to_owned();
                }
                if !is_kubelet {
                    self.flags = launcher.kubelet_flags(view, &self.installation);
                }
                self.installation.launcher_file = Some(launcher.main_file.clone());
                self.launcher = Some(launcher);
            }
            Distribution::Microk8s => {
                let named = overrides
                    .distribution_config
                    .as_deref()
                    .or(outer.last("kubelet-args-file"));
                let path = named.map_or_else(
                    || self.installation.expand("{data}/args/kubelet"),
                    str::to_owned,
                );
                if !is_kubelet {
                    let data_dir = overrides
                        .data_dir
                        .as_deref()
                        .unwrap_or(parent(parent(&path)));
                    self.flags =
                        Flags::from_snap_file(&view.root.text(&path).required(&path)?, data_dir);
                }
                self.arguments_file = Some(path);
            }
            _ => {}
        }
        Ok(())
    }

    fn path(&self, flag: &str) -> Option<String> {
        self.flags
            .last(flag)
            .filter(|path| !path.is_empty())
            .map(|path| absolute(&self.working_folder, path))
    }

    pub fn node_name(&self, view: &View) -> String {
        let named = self
            .flags
            .last("hostname-override")
            .filter(|name| !name.is_empty())
            .map(str::to_owned);
        let name = named.or_else(|| hostname_of(view.kubelet.as_ref().unwrap_or(&view.init)));
        name.unwrap_or_default().trim().to_lowercase()
    }

    pub fn kubeconfig(&self, view: &View) -> Option<String> {
        let usual = [self.installation.distribution, Distribution::Kubeadm]
            .map(|distribution| self.installation.expand(distribution.layout().kubeconfig));
        let own_count = if self.installation.distribution == Distribution::Other {
            2
        } else {
            1
        };
        let on_disk = || {
            usual
                .into_iter()
                .take(own_count)
                .find(|path| !view.root.metadata(path).is_absent())
        };
        self.path("kubeconfig").or_else(on_disk)
    }

    pub fn joined_at(&self, view: &View) -> Fact<Timestamp> {
        let written = self
            .kubeconfig(view)
            .map_or(Fact::Absent, |path| view.root.modified(&path));
        let has_credentials =
            self.path("kubeconfig").is_some() || self.flags.last("api-servers").is_some();
        match &view.kubelet {
            Some(kubelet) if has_credentials && written.get().is_none() => {
                Fact::Read(kubelet.started_at().unwrap_or_default())
            }
            _ => written,
        }
    }

    /// The socket that the flags or the distribution decide on. kubelet's config file can name one
    /// too.
    pub fn implied_socket(&self) -> Option<String> {
        let has_shim = match self.flags.last("container-runtime") {
            Some(runtime) => runtime == "docker",
            None => ["network-plugin", "docker-endpoint", "api-servers"]
                .iter()
                .any(|flag| self.flags.last(flag).is_some()),
        };
        let named = self
            .flags
            .last("container-runtime-endpoint")
            .map(|endpoint| endpoint.trim_start_matches("unix://"));
        let own = self
            .installation
            .distribution
            .layout()
            .runtime
            .as_ref()
            .map(|runtime| runtime.socket);
        named
            .or(has_shim.then_some(DOCKERSHIM_SOCKET))
            .or(own)
            .map(str::to_owned)
    }

    pub fn flags(&self) -> &Flags {
        &self.flags
    }

    pub fn settings(&self, view: &View, overrides: &Overrides) -> Result<Kubelet, Unreadable> {
        self.unread.clone().map_or(Ok(()), Err)?;
        let (runs, layout) = (
            view.kubelet.is_some(),
            self.installation.distribution.layout(),
        );
        let usual = |paths: &[&str]| {
            let mut paths = paths
                .iter()
                .filter(|_| !runs)
                .map(|path| self.installation.expand(path));
            paths.find(|path| !view.root.metadata(path).is_absent())
        };
        let main = self
            .path("config")
            .or_else(|| usual(layout.kubelet_configs));
        let folder = self
            .path("config-dir")
            .or_else(|| usual(layout.kubelet_config_dir.as_slice()));
        let config = ConfigFiles::read(&view.root, main.clone(), folder.clone(), runs)?;
        let launchers = self
            .launcher
            .iter()
            .flat_map(|launcher| launcher.files.iter().cloned());
        let read: Vec<String> = [main, folder, self.arguments_file.clone()]
            .into_iter()
            .flatten()
            .chain(launchers)
            .collect();
        let file_with_flag = |flag: &str| {
            self.arguments_file
                .clone()
                .or_else(|| self.unit.file_with(&format!("--{flag}")))
        };
        let sources = kubelet_config::Sources {
            files: &config.files,
            main_file: config.main.as_deref(),
            flags: &self.flags,
            working_folder: &self.working_folder,
            file_with_flag: &file_with_flag,
        };
        let has_flags = ["resolv-conf", "cluster-dns"]
            .iter()
            .any(|flag| self.flags.last(flag).is_some());
        let mut kubelet = Kubelet {
            configured: runs || !config.files.is_empty() || self.launcher.is_some() || has_flags,
            changed_since_start: self.changed_since_start(view, &config),
            new_settings_go: config
                .addition
                .clone()
                .or(self.arguments_file.clone().map(Addition::ArgumentsFile)),
            remarks: config.remarks.clone(),
            sources: read,
            ..sources.settings()
        };
        self.launcher
            .iter()
            .for_each(|launcher| launcher.trace(view, &self.installation, &mut kubelet));
        if let Some(path) = &overrides.resolv_conf {
            (kubelet.resolv_conf, kubelet.configured) = (
                Setting {
                    value: path.clone(),
                    origin: Origin::Override,
                },
                true,
            );
        }
        kubelet.pod_logs_dir = overrides
            .pod_logs_dir
            .clone()
            .unwrap_or(kubelet.pod_logs_dir);
        Ok(kubelet)
    }

    fn changed_since_start(&self, view: &View, config: &ConfigFiles) -> Option<String> {
        // A process's start is known to a clock tick, and MicroK8s's start script edits the
        // arguments first.
        let slack = SignedDuration::from_millis(if self.arguments_file.is_some() {
            30_000
        } else {
            100
        });
        let read_by = view
            .kubelet
            .as_ref()?
            .started_at()?
            .checked_add(slack)
            .ok()?;
        let kubelets = config
            .files
            .iter()
            .map(|(path, _)| path)
            .filter(|path| !rancher::is_generated(path));
        let launchers = self.launcher.iter().flat_map(|launcher| &launcher.files);
        let mut paths = kubelets.chain(launchers).chain(&self.arguments_file);
        paths
            .find(|path| view.root.changed(path).is_some_and(|at| at > read_by))
            .cloned()
    }
}
