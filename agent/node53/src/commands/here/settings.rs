//! From the options to the settings of a round and of the daemon, which know nothing of clap.

use node53_diagnose::report::Selection;
use node53_linux::collect;

use crate::{
    cli::{Identity, Inspection, Overrides, Run},
    daemon::DaemonSettings,
    round::{NodeSettings, Settings},
};

impl From<Inspection> for Settings {
    fn from(
        Inspection {
            only,
            skip,
            ignore,
            no_probes,
            no_capture,
            offline,
            probe_names,
            node,
        }: Inspection,
    ) -> Self {
        Self {
            selection: Selection { only, skip, ignore },
            no_probes,
            no_capture,
            offline,
            probe_names,
            node: node.into(),
            ..Self::default()
        }
    }
}

impl From<Identity> for NodeSettings {
    fn from(
        Identity {
            node_name,
            kubelet_user,
            kubeconfig,
            overrides,
            config: _,
        }: Identity,
    ) -> Self {
        Self {
            node_name,
            kubelet_user,
            kubeconfig,
            overrides: overrides.into(),
        }
    }
}

impl From<Overrides> for collect::Overrides {
    fn from(given: Overrides) -> Self {
        Self {
            distribution: given.distribution,
            data_dir: given.data_dir,
            distribution_config: given.distribution_config,
            kubelet_kubeconfig: given.kubelet_kubeconfig,
            kubelet_config: given.kubelet_config,
            kubelet_config_dir: given.kubelet_config_dir,
            kubelet_root_dir: given.kubelet_root_dir,
            resolv_conf: given.resolv_conf,
            pod_logs_dir: given.pod_logs_dir,
            corefile: given.corefile,
            runtime_socket: given.runtime_socket,
            runtime_config: given.runtime_config,
            cni_conf_dir: given.cni_conf_dir,
            cni_bin_dir: given.cni_bin_dir,
        }
    }
}

impl From<Run> for DaemonSettings {
    fn from(run: Run) -> Self {
        Self {
            listen: run.listen,
            metrics_listen: run.metrics_listen,
            interval: run.interval,
            fail_after: run.fail_after,
            clear_after: run.clear_after,
            startup_grace: run.startup_grace,
            heartbeat: run.heartbeat,
            state_dir: run.files.state_dir,
            label_key: run.label_rootless.then_some(run.rootless_label),
            round: Settings {
                interval: run.interval,
                capture_budget: run.capture_budget,
                ..run.inspection.into()
            },
        }
    }
}
