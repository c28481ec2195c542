//! The least that finding the holder of port 53 takes: four filtered dumps, and two small reads for
//! each process.

use std::{error::Error, fs, io::Read};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP},
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};

fn dump(socket: &netlink_sys::Socket, request: InetRequest) -> Result<(), Box<dyn Error>> {
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    message.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send_to(&bytes, &netlink_sys::SocketAddr::new(0, 0), 0)?;
    let next = || {
        Ok::<_, Box<dyn Error>>(NetlinkMessage::<SockDiagMessage>::deserialize(
            &socket.recv_from_full()?.0,
        )?)
    };
    while matches!(next()?.payload, NetlinkPayload::InnerMessage(_)) {}
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
    for (family, any) in [
        (AF_INET, SocketId::new_v4()),
        (AF_INET6, SocketId::new_v6()),
    ] {
        for (protocol, states) in [
            (IPPROTO_TCP, StateFlags::LISTEN),
            (IPPROTO_UDP, StateFlags::all()),
        ] {
            let socket_id = SocketId {
                source_port: 53,
                ..any.clone()
            };
            dump(
                &socket,
                InetRequest {
                    family,
                    protocol,
                    extensions: ExtensionFlags::empty(),
                    states,
                    socket_id,
                },
            )?;
        }
    }
    for entry in fs::read_dir("/proc")? {
        let folder = entry?.path();
        let _ = fs::read_link(folder.join("ns/net"));
        let _ = fs::File::open(folder.join("comm")).and_then(|mut file| file.read(&mut [0; 64]));
    }
    Ok(())
}
