//! One node, reached through the API server alone. The daemon takes no part in this: kubelet serves
//! its files, and runs the commands.

mod exec;
pub mod logs;

pub use self::exec::Runner;
