//! The eBPF program for `kfree_skb`. It is assembled here, for the running kernel, so that a build
//! needs no clang.
//!
//! It queues a record of the reason, the namespace, the link, the mark and the packet's start, for
//! each packet that is dropped in one of our namespaces and has a token somewhere in its headers.

use std::ffi::CStr;

use super::KernelLayout;
use crate::capture::{Tokens, jumps::Jumps, packet::SNAP_LENGTH};

/// The kernel lets only a program under a GPL-compatible licence read its memory.
pub const LICENSE: &CStr = c"Dual MIT/GPL";
pub const RECORD_SIZE: usize = 16 + SNAP_LENGTH;

// Places on the stack.
const SCRATCH: i16 = -8;
const REASON: i16 = SCRATCH - RECORD_SIZE as i16;
const NETNS: i16 = REASON + 4;
const LINK: i16 = REASON + 8;
const MARK: i16 = REASON + 12;
const PACKET: i16 = REASON + 16;

// Registers. 1 to 5 are a call's arguments.
const VALUE: u8 = 2;
const SKB: u8 = 6;
const POINTER: u8 = 7;
const STACK: u8 = 10;

// Operations.
const ADD: u8 = 0x07;
const ADD_REGISTER: u8 = 0x0f;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const SET_64: u8 = 0x18;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const STORE_32: u8 = 0x63;
const IF_EQUAL_32: u8 = 0x16;
const IF_NOT_EQUAL: u8 = 0x55;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const MAP_PUSH_ELEM: i32 = 87;
const PROBE_READ_KERNEL: i32 = 113;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    HasNamespace,
    InOurNamespace,
    HasToken,
}

struct Program {
    instructions: Vec<[u8; 8]>,
    jumps: Jumps<Label>,
}

pub fn assemble(
    layout: &KernelLayout,
    namespaces: &[u32],
    tokens: Tokens,
    queue: i32,
) -> Vec<[u8; 8]> {
    let mut program = Program {
        instructions: Vec::new(),
        jumps: Jumps::new(),
    };
    // The tracepoint's arguments are the packet, a code address and the reason.
    program.emit(LOAD_64, SKB, 1, 0, 0);
    program.emit(LOAD_64, VALUE, 1, 16, 0);
    program.emit(STORE_32, STACK, VALUE, REASON, 0);
    program.require_namespace(layout, namespaces);
    program.copy_packet(layout);
    program.require_token(tokens);
    program.emit(SET_64, 1, 1, 0, queue);
    program.emit(0, 0, 0, 0, 0);
    program.address_of(2, REASON);
    program.emit(SET, 3, 0, 0, 0);
    program.emit(CALL, 0, 0, 0, MAP_PUSH_ELEM);
    program.exit();
    program.instructions
}

impl Program {
    /// A packet that has no link yet belongs to its socket's namespace. A read through null gives
    /// zeros.
    fn require_namespace(&mut self, layout: &KernelLayout, namespaces: &[u32]) {
        self.follow(SKB, layout.skb_dev);
        self.read(LINK, 4, POINTER, layout.dev_ifindex);
        self.follow(POINTER, layout.dev_net);
        self.jump(IF_NOT_EQUAL, POINTER, 0, Label::HasNamespace);
        self.follow(SKB, layout.skb_sk);
        self.follow(POINTER, layout.sock_net);
        self.place(Label::HasNamespace);
        self.read(NETNS, 4, POINTER, layout.net_inode);
        self.emit(LOAD_32, VALUE, STACK, NETNS, 0);
        for &inode in namespaces {
            self.jump(
                IF_EQUAL_32,
                VALUE,
                inode.cast_signed(),
                Label::InOurNamespace,
            );
        }
        self.exit();
        self.place(Label::InOurNamespace);
    }

    fn copy_packet(&mut self, layout: &KernelLayout) {
        self.read(MARK, 4, SKB, layout.skb_mark);
        self.follow(SKB, layout.skb_head);
        self.read(SCRATCH, 2, SKB, layout.skb_network_header);
        self.emit(LOAD_16, VALUE, STACK, SCRATCH, 0);
        self.emit(ADD_REGISTER, POINTER, VALUE, 0, 0);
        self.read(PACKET, SNAP_LENGTH as i32, POINTER, 0);
    }

    /// At any offset where some stack of headers would put it. `dissect` then reads the headers
    /// properly.
    fn require_token(&mut self, tokens: Tokens) {
        let as_loaded = |value: u16| i32::from(value.to_be());
        for offset in (24..=128).step_by(2) {
            self.emit(LOAD_16, VALUE, STACK, PACKET + offset, 0);
            self.emit(AND, VALUE, 0, 0, as_loaded(Tokens::MASK));
            self.jump(IF_EQUAL_32, VALUE, as_loaded(tokens.base), Label::HasToken);
        }
        self.exit();
        self.place(Label::HasToken);
    }

    fn emit(&mut self, operation: u8, to: u8, from: u8, offset: i16, constant: i32) {
        let registers = if cfg!(target_endian = "little") {
            from << 4 | to
        } else {
            to << 4 | from
        };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), constant.to_ne_bytes());
        self.instructions
            .push([operation, registers, a, b, c, d, e, f]);
    }

    fn address_of(&mut self, register: u8, place: i16) {
        self.emit(COPY, register, STACK, 0, 0);
        self.emit(ADD, register, 0, 0, place.into());
    }

    /// Copies a field of the structure that `base` points at to the stack.
    fn read(&mut self, place: i16, size: i32, base: u8, field: u16) {
        self.address_of(1, place);
        self.emit(SET, 2, 0, 0, size);
        self.emit(COPY, 3, base, 0, 0);
        self.emit(ADD, 3, 0, 0, field.into());
        self.emit(CALL, 0, 0, 0, PROBE_READ_KERNEL);
    }

    /// Loads a field that is itself a pointer.
    fn follow(&mut self, base: u8, field: u16) {
        self.read(SCRATCH, 8, base, field);
        self.emit(LOAD_64, POINTER, STACK, SCRATCH, 0);
    }

    fn jump(&mut self, condition: u8, register: u8, constant: i32, label: Label) {
        self.jumps.add(label, self.instructions.len());
        self.emit(condition, register, 0, 0, constant);
    }

    fn place(&mut self, label: Label) {
        for (from, distance) in self.jumps.land(label, self.instructions.len()) {
            self.instructions[from][2..4].copy_from_slice(&(distance as i16).to_ne_bytes());
        }
    }

    fn exit(&mut self) {
        self.emit(SET, 0, 0, 0, 0);
        self.emit(EXIT, 0, 0, 0, 0);
    }
}
