//! The kernel's rules for `execve` and `bind`. The agent predicts by them and never tries a bind: a
//! trial can succeed where the server would fail, and can make the server fail. The tests compare
//! them with the kernel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use node53_facts::{FileCapability, Launch, Protocol};
use node53_netfilter::three_valued::{all, any};

/// The effective capabilities after `execve`, or `None` when the kernel refuses to run the file.
pub fn effective_after_exec(launch: &Launch, file: Option<FileCapability>) -> Option<u64> {
    let FileCapability {
        permitted: wanted,
        inheritable,
        effective,
    } = file.unwrap_or_default();
    let from_file = (wanted & launch.bounding) | (inheritable & launch.inheritable);
    if effective && wanted & !from_file != 0 {
        return None;
    }
    let is_root = launch.uid == 0;
    let mut permitted = if is_root {
        launch.bounding | launch.inheritable
    } else {
        from_file
    };
    if launch.no_new_privs {
        permitted &= launch.permitted;
    }
    let ambient = if file.is_some() { 0 } else { launch.ambient };
    Some(if effective || is_root {
        permitted | ambient
    } else {
        ambient
    })
}

/// One side of a possible collision. `None` stands for an option that cannot be seen from outside.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub address: IpAddr,
    pub v6_only: Option<bool>,
    /// 0 when it is bound to no device.
    pub device: Option<u32>,
    pub uid: Option<u32>,
    pub reuse_address: Option<bool>,
    pub reuse_port: Option<bool>,
}

/// What decides whether a process may bind a low port: the sysctl, and its capability.
#[derive(Clone, Copy, Debug)]
pub struct Privilege {
    pub port_start: u16,
    pub has_capability: bool,
    /// A capability counts only in the user namespace that owns the network, or in one above it.
    pub owns_network: bool,
}

impl Privilege {
    pub fn allows(self, port: u16) -> bool {
        port >= self.port_start || (self.has_capability && self.owns_network)
    }
}

/// The predicted result of a `bind` call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bind {
    Succeeds,
    Denied,
    InUse,
    /// It depends on an option that cannot be seen.
    Uncertain,
}

/// Privilege is checked first, so a denied bind hides a taken port. `held` are the sockets on the
/// same port.
pub fn predict(new: &Endpoint, port: u16, privilege: Privilege, held: &[Endpoint]) -> Bind {
    if !privilege.allows(port) {
        return Bind::Denied;
    }
    match any(held.iter().map(|held| collides(new, held))) {
        Some(true) => Bind::InUse,
        Some(false) => Bind::Succeeds,
        None => Bind::Uncertain,
    }
}

/// For a held TCP socket that listens.
pub fn collides(new: &Endpoint, held: &Endpoint) -> Option<bool> {
    let same_uid = new.uid.zip(held.uid).map(|(a, b)| a == b);
    let shared = any([
        all([new.reuse_port, held.reuse_port, same_uid]),
        all([
            Some(new.protocol == Protocol::Udp),
            new.reuse_address,
            held.reuse_address,
        ]),
    ]);
    let devices_meet = match (new.device, held.device) {
        (Some(0), _) | (_, Some(0)) => Some(true),
        (a, b) => a.zip(b).map(|(a, b)| a == b),
    };
    all([
        Some(new.protocol == held.protocol),
        devices_meet,
        addresses_meet(new, held),
        shared.map(|shared| !shared),
    ])
}

fn addresses_meet(a: &Endpoint, b: &Endpoint) -> Option<bool> {
    let dual_stack = |end: &Endpoint| end.v6_only.map(|only| !only);
    match (a.address.to_canonical(), b.address.to_canonical()) {
        (IpAddr::V4(x), IpAddr::V4(y)) => Some(x == y || [x, y].contains(&Ipv4Addr::UNSPECIFIED)),
        (IpAddr::V6(x), IpAddr::V6(y)) => Some(x == y || [x, y].contains(&Ipv6Addr::UNSPECIFIED)),
        (IpAddr::V6(x), IpAddr::V4(_)) => all([Some(x.is_unspecified()), dual_stack(a)]),
        (IpAddr::V4(_), IpAddr::V6(y)) => all([Some(y.is_unspecified()), dual_stack(b)]),
    }
}
