//! The classic BPF program that lets only our probes into a packet socket. It looks inside tunnels
//! and ICMP errors, as `packet::dissect` does.

use nix::libc::{
    BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_LD, BPF_LSH, BPF_MEM, BPF_MISC, BPF_RET, BPF_RSH,
    BPF_ST, BPF_TAX, BPF_W, BPF_X,
};
use socket2::SockFilter;

use super::{
    Tokens,
    classic::Program,
    packet::{GENEVE_PORT, LAYERS, SNAP_LENGTH},
};

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Ipv4,
    Ipv6,
    Transport,
    Tcp,
    Udp,
    Icmp,
    Gre,
    Vxlan,
    Geneve,
    Accept,
    NextLayer,
}

pub fn for_probes(tokens: Tokens, tunnel_ports: &[u16]) -> Vec<SockFilter> {
    let mut program = Program::<Label>::new();
    for _ in 0..LAYERS {
        program.ip_header();
        program.transport(tokens, tunnel_ports);
    }
    program.reject();
    program.finish()
}

impl Program<Label> {
    /// Leaves the protocol in the accumulator.
    fn ip_header(&mut self) {
        self.load(BPF_B, 0);
        self.emit(BPF_ALU | BPF_RSH, 4);
        self.jump_if(4, Label::Ipv4);
        self.jump_if(6, Label::Ipv6);
        self.reject();
        for (label, protocol_at, length) in [(Label::Ipv4, 9, 20), (Label::Ipv6, 6, 40)] {
            self.place(label);
            self.load(BPF_B, protocol_at);
            self.emit(BPF_ST, 0);
            self.skip_to(length, Label::Transport);
        }
        self.place(Label::Transport);
        self.emit(BPF_LD | BPF_MEM, 0);
    }

    fn transport(&mut self, tokens: Tokens, tunnel_ports: &[u16]) {
        use Label::*;
        for (protocol, label) in [
            (6, Tcp),
            (17, Udp),
            (1, Icmp),
            (58, Icmp),
            (47, Gre),
            (4, NextLayer),
            (41, NextLayer),
        ] {
            self.jump_if(protocol, label);
        }
        self.reject();

        self.place(Tcp);
        for number_at in [4, 8] {
            self.load(BPF_W, number_at);
            self.emit(BPF_ALU | BPF_AND, Tokens::SEQUENCE_MASK);
            self.jump_if(Tokens::first_sequence_number(tokens.base), Accept);
        }
        self.reject();

        self.place(Udp);
        self.load(BPF_H, 8);
        self.emit(BPF_ALU | BPF_AND, Tokens::MASK.into());
        self.jump_if(tokens.base.into(), Accept);
        self.load(BPF_H, 2);
        for &port in tunnel_ports {
            self.jump_if(
                port.into(),
                if port == GENEVE_PORT { Geneve } else { Vxlan },
            );
        }
        self.reject();

        self.place(Accept);
        self.emit(BPF_RET, SNAP_LENGTH as u32);
        self.place(Icmp);
        self.skip_to(8, NextLayer);
        self.place(Gre);
        self.skip_to(4, NextLayer);
        self.place(Geneve);
        self.load(BPF_B, 8);
        self.emit(BPF_ALU | BPF_AND, 0x3f);
        self.emit(BPF_ALU | BPF_LSH, 2);
        self.emit(BPF_ALU | BPF_ADD | BPF_X, 0);
        self.emit(BPF_MISC | BPF_TAX, 0);
        self.place(Vxlan);
        // The UDP, tunnel and Ethernet headers.
        self.skip_to(8 + 8 + 14, NextLayer);
        self.place(NextLayer);
    }
}
