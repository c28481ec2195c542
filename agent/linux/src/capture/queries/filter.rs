//! The classic BPF program that lets DNS into a packet socket, and samples it there.

use nix::libc::{
    ARPHRD_LOOPBACK, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_JA, BPF_JGT, BPF_JSET,
    BPF_LD, BPF_LDX, BPF_MSH, BPF_MUL, BPF_RET, BPF_RSH, BPF_W, ETH_P_IP, ETH_P_IPV6,
    PACKET_OUTGOING, SKF_AD_HATYPE, SKF_AD_OFF, SKF_AD_PKTTYPE, SKF_AD_PROTOCOL,
};
use socket2::SockFilter;

use super::message::{RST, SNAP_LENGTH, TCP_FLAGS};
use crate::capture::classic::Program;

/// 2³² over the golden ratio, which spreads ids that count up.
const SPREAD: u32 = 0x9e37_79b1;
const FRAGMENT_HEADER: u32 = 44;
/// A jump over their tests has to fit in a byte.
pub const PORT_LIMIT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Ipv4,
    Ipv6,
    Fragment,
    Transport,
    Udp,
    Tcp,
    Id,
    ToServer,
    FromServer,
    Sample,
    Picked,
    Loopback,
    Reject,
}

/// A query and its reply are picked together, on every link: by the DNS id, or by the TCP client's
/// sequence number. Each `salt` picks others.
pub fn for_queries(ports: &[u16], one_in: u32, salt: u32) -> Vec<SockFilter> {
    let mut program = Program::<Label>::new();
    program.find_transport();
    program.find_identity(&ports[..ports.len().min(PORT_LIMIT)]);
    program.sample(one_in, salt);
    program.place(Label::Reject);
    program.reject();
    program.finish()
}

impl Program<Label> {
    fn load_at(&mut self, size: u32, offset: u32) {
        self.emit(BPF_LD | size | BPF_ABS, offset);
    }

    fn load_property(&mut self, property: i32) {
        self.load_at(BPF_W, (SKF_AD_OFF + property).cast_unsigned());
    }

    /// Leaves the protocol in the accumulator. Only a first fragment has ports.
    fn find_transport(&mut self) {
        use Label::*;
        self.load_property(SKF_AD_PROTOCOL);
        self.jump_if(ETH_P_IP.cast_unsigned(), Ipv4);
        self.jump_if(ETH_P_IPV6.cast_unsigned(), Ipv6);
        self.reject();

        self.place(Ipv6);
        self.emit(BPF_LDX | BPF_IMM, 40);
        self.load_at(BPF_B, 6);
        self.jump_if(FRAGMENT_HEADER, Fragment);
        self.jump(BPF_JA, 0, Transport);
        self.place(Fragment);
        self.load_at(BPF_H, 42);
        self.jump(BPF_JSET, 0xfff8, Reject);
        self.load_at(BPF_B, 40);
        self.emit(BPF_LDX | BPF_IMM, 48);
        self.jump(BPF_JA, 0, Transport);

        self.place(Ipv4);
        self.load_at(BPF_H, 6);
        self.jump(BPF_JSET, 0x1fff, Reject);
        self.emit(BPF_LDX | BPF_B | BPF_MSH, 0);
        self.load_at(BPF_B, 9);
        self.place(Transport);
    }

    /// Leaves in the accumulator what a query and its reply have in common.
    fn find_identity(&mut self, ports: &[u16]) {
        use Label::*;
        self.jump_if(17, Udp);
        self.jump_if(6, Tcp);
        self.reject();
        for (transport, to_server, from_server) in [(Tcp, ToServer, FromServer), (Udp, Id, Id)] {
            self.place(transport);
            for (port_at, label) in [(2, to_server), (0, from_server)] {
                self.load(BPF_H, port_at);
                ports
                    .iter()
                    .for_each(|&port| self.jump_if(port.into(), label));
            }
            self.reject();
        }
        for (label, number_at) in [(ToServer, 4), (FromServer, 8)] {
            self.place(label);
            // A reset has no number to go by, and says that a query needs no reply.
            self.load(BPF_B, TCP_FLAGS as u32);
            self.jump(BPF_JSET, RST.into(), Picked);
            self.load(BPF_W, number_at);
            self.emit(BPF_ALU | BPF_RSH, 20);
            self.jump(BPF_JA, 0, Sample);
        }
        self.place(Id);
        self.load(BPF_H, 8);
        self.place(Sample);
    }

    fn sample(&mut self, one_in: u32, salt: u32) {
        use Label::*;
        self.emit(BPF_ALU | BPF_ADD, salt);
        self.emit(BPF_ALU | BPF_MUL, SPREAD);
        self.jump(BPF_JGT, u32::MAX / one_in.max(1), Reject);
        self.place(Picked);
        self.load_property(SKF_AD_HATYPE);
        self.jump_if(ARPHRD_LOOPBACK.into(), Loopback);
        self.emit(BPF_RET, SNAP_LENGTH as u32);
        // It shows each packet twice.
        self.place(Loopback);
        self.load_property(SKF_AD_PKTTYPE);
        self.jump_if(PACKET_OUTGOING.into(), Reject);
        self.emit(BPF_RET, SNAP_LENGTH as u32);
    }
}
