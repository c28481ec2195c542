//! What the operator chose for the daemon. `cli/` documents each setting.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use crate::round::Settings;

#[derive(Clone)]
pub struct DaemonSettings {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub interval: Duration,
    pub fail_after: Duration,
    pub clear_after: Duration,
    pub startup_grace: Duration,
    pub heartbeat: Duration,
    pub state_dir: PathBuf,
    /// The key of the rootless label, if the Node gets one.
    pub label_key: Option<String>,
    pub round: Settings,
}
