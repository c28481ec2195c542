//! One request to the kernel and its replies.

use std::io;

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};

pub enum Scope<'a> {
    One,
    /// With encoded attributes to add, for those that the request's type cannot express.
    Dump(&'a [u8]),
}

pub fn ask<T: NetlinkSerializable + NetlinkDeserializable>(
    socket: &netlink_sys::Socket,
    request: T,
    scope: Scope,
    mut on_reply: impl FnMut(T) -> io::Result<()>,
) -> io::Result<()> {
    let (dump, extra) = match scope {
        Scope::One => (false, &[][..]),
        Scope::Dump(extra) => (true, extra),
    };
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | if dump { NLM_F_DUMP } else { 0 };
    let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
    message.finalize();
    let mut buffer = vec![0; message.buffer_len()];
    message.serialize(&mut buffer);
    buffer.extend(extra);
    let length = buffer.len() as u32;
    buffer[..4].copy_from_slice(&length.to_ne_bytes());
    socket.send_to(&buffer, &netlink_sys::SocketAddr::new(0, 0), 0)?;
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let reply = NetlinkMessage::<T>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest
                .get((reply.header.length as usize).next_multiple_of(4)..)
                .unwrap_or_default();
            match reply.payload {
                NetlinkPayload::InnerMessage(inner) if dump => on_reply(inner)?,
                NetlinkPayload::InnerMessage(inner) => return on_reply(inner),
                NetlinkPayload::Done(done) if done.code == 0 => return Ok(()),
                // A kernel without udp_diag says so here, after what looks like an empty list.
                NetlinkPayload::Done(done) => {
                    return Err(io::Error::from_raw_os_error(done.code.abs()));
                }
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
