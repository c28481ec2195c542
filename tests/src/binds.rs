//! The cells of the bind matrix, and the real `bind` for one of them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use node53_diagnose::model::bind_rules::Endpoint;
use node53_facts::Protocol;
use socket2::{Domain, Socket, Type};

/// Every combination of address, family, `IPV6_V6ONLY`, reuse options and bound device.
pub fn endpoints(protocol: Protocol, uid: u32) -> Vec<Endpoint> {
    let addresses = [
        ("0.0.0.0", false),
        ("127.0.0.1", false),
        ("127.0.0.53", false),
        ("::", false),
        ("::", true),
        ("::1", false),
        ("::1", true),
        ("::ffff:127.0.0.1", false),
    ];
    let mut endpoints = Vec::new();
    for (address, v6_only) in addresses {
        for (reuse_address, reuse_port) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            endpoints.extend([0, 1, SECOND_DEVICE].map(|device| Endpoint {
                protocol,
                address: address.parse::<IpAddr>().unwrap(),
                v6_only: Some(v6_only),
                device: Some(device),
                uid: Some(uid),
                reuse_address: Some(reuse_address),
                reuse_port: Some(reuse_port),
            }));
        }
    }
    endpoints
}

pub const SECOND_DEVICE: u32 = 77;

/// Binds port 53, and listens if it is TCP.
pub fn bind(endpoint: &Endpoint) -> io::Result<Socket> {
    let address = SocketAddr::new(endpoint.address, 53);
    let kind = if endpoint.protocol == Protocol::Tcp {
        Type::STREAM
    } else {
        Type::DGRAM
    };
    let socket = Socket::new(Domain::for_address(address), kind, None).unwrap();
    if address.is_ipv6() {
        socket.set_only_v6(endpoint.v6_only.unwrap()).unwrap();
    }
    socket
        .set_reuse_address(endpoint.reuse_address.unwrap())
        .unwrap();
    socket.set_reuse_port(endpoint.reuse_port.unwrap()).unwrap();
    socket
        .bind_device_by_index_v4(std::num::NonZero::new(endpoint.device.unwrap()))
        .unwrap();
    socket.bind(&address.into())?;
    if endpoint.protocol == Protocol::Tcp {
        socket.listen(1)?;
    }
    Ok(socket)
}
