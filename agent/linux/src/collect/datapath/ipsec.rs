//! Whether IPsec has a say in what this network sends.

use std::io;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST};

const NEW_POLICY: u16 = 0x13;
const GET_POLICY: u16 = 0x15;

/// The first reply tells, so no policy is read.
pub fn has_policies() -> io::Result<bool> {
    let socket = match netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_XFRM) {
        Err(error) if error.raw_os_error() == Some(nix::libc::EPROTONOSUPPORT) => return Ok(false),
        other => other?,
    };
    let flags = NLM_F_REQUEST | NLM_F_DUMP;
    let request = [
        &16u32.to_ne_bytes()[..],
        &GET_POLICY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
    ]
    .concat();
    socket.send_to(&request, &netlink_sys::SocketAddr::new(0, 0), 0)?;
    Ok(socket.recv_from_full()?.0.get(4..6) == Some(&NEW_POLICY.to_ne_bytes()))
}
