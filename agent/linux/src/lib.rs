//! All that node53 asks of the kernel: the node's view, the collectors, probes and captures. It
//! yields facts, and judges none. No other crate has `unsafe` code.

mod bpf;
pub mod capture;
pub mod collect;
pub mod own_process;
pub mod probe;
pub mod view;
pub mod watch;
