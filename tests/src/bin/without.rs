//! Runs a program on a kernel that seems to lack some features:
//! `without FEATURE,... PROGRAM ARGUMENT...`

use std::{collections::BTreeMap, os::unix::process::CommandExt, process::Command};

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Calls with these arguments, by their index, fail as they do without the feature.
fn refuse(call: i64, arguments: &[(u8, i32)], errno: i32) {
    let equals = |&(index, value): &(u8, i32)| {
        SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            value as u64,
        )
        .unwrap()
    };
    let rule = SeccompRule::new(arguments.iter().map(equals).collect()).ok();
    let rules = BTreeMap::from([(call, Vec::from_iter(rule))]);
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        machine,
    )
    .unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    for feature in arguments[0].split(',') {
        match feature {
            "new-calls" => {
                let since_3_10 = [
                    libc::SYS_openat2,
                    libc::SYS_pidfd_open,
                    libc::SYS_statx,
                    libc::SYS_getrandom,
                    libc::SYS_clone3,
                    libc::SYS_faccessat2,
                    libc::SYS_close_range,
                    libc::SYS_memfd_create,
                ];
                since_3_10
                    .into_iter()
                    .for_each(|call| refuse(call, &[], libc::ENOSYS));
            }
            "sock-diag" => refuse(
                libc::SYS_socket,
                &[(0, libc::AF_NETLINK), (2, libc::NETLINK_SOCK_DIAG)],
                libc::EPROTONOSUPPORT,
            ),
            "ipv6" => refuse(libc::SYS_socket, &[(0, libc::AF_INET6)], libc::EAFNOSUPPORT),
            "inotify" => refuse(libc::SYS_inotify_init1, &[], libc::EMFILE),
            other => panic!("there is no feature {other}"),
        }
    }
    panic!(
        "{}",
        Command::new(&arguments[1]).args(&arguments[2..]).exec()
    );
}
