//! Assembles a classic BPF program, which every kernel takes as a socket's filter.

use nix::libc::{
    BPF_ADD, BPF_ALU, BPF_IND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_MISC, BPF_RET, BPF_TAX,
    BPF_TXA,
};
use socket2::SockFilter;

use super::jumps::Jumps;

/// The index register holds the offset of the header that is being read.
pub struct Program<Label> {
    /// The code, the jump if true, and the constant. What is false goes on to the next.
    instructions: Vec<(u32, u8, u32)>,
    jumps: Jumps<Label>,
}

impl<Label: Copy + PartialEq> Program<Label> {
    pub fn new() -> Self {
        Self {
            instructions: Vec::new(),
            jumps: Jumps::new(),
        }
    }

    pub fn finish(self) -> Vec<SockFilter> {
        self.instructions
            .into_iter()
            .map(|(code, jump, k)| SockFilter::new(code as u16, jump, 0, k))
            .collect()
    }

    pub fn emit(&mut self, code: u32, k: u32) {
        self.instructions.push((code, 0, k));
    }

    pub fn load(&mut self, size: u32, offset: u32) {
        self.emit(BPF_LD | size | BPF_IND, offset);
    }

    pub fn reject(&mut self) {
        self.emit(BPF_RET, 0);
    }

    /// `test` is `BPF_JA`, or a comparison of the accumulator with `value`.
    pub fn jump(&mut self, test: u32, value: u32, label: Label) {
        self.jumps.add(label, self.instructions.len());
        self.emit(BPF_JMP | test, value);
    }

    pub fn jump_if(&mut self, value: u32, label: Label) {
        self.jump(BPF_JEQ, value, label);
    }

    pub fn skip_to(&mut self, bytes: u32, label: Label) {
        self.emit(BPF_MISC | BPF_TXA, 0);
        self.emit(BPF_ALU | BPF_ADD, bytes);
        self.emit(BPF_MISC | BPF_TAX, 0);
        self.jump(BPF_JA, 0, label);
    }

    pub fn place(&mut self, label: Label) {
        for (from, distance) in self.jumps.land(label, self.instructions.len()) {
            match &mut self.instructions[from] {
                (BPF_JMP, _, k) => *k = distance as u32,
                (_, jump, _) => *jump = distance as u8,
            }
        }
    }
}
