//! The number by which a probe is known on every link. NAT changes addresses and ports, and leaves
//! this alone: it is a UDP query's id, and the upper half of a TCP connection's first sequence
//! number.

/// A range of tokens, drawn anew for each wave.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    pub(super) base: u16,
}

impl Tokens {
    const COUNT: u16 = 32;
    pub(super) const MASK: u16 = !(Self::COUNT - 1);
    /// A probe sends fewer than 512 bytes, so the bits in between stay zero.
    pub(super) const SEQUENCE_MASK: u32 = (Self::MASK as u32) << 16 | 0xfe00;

    /// No tunnel's header starts with a number from this range.
    pub fn draw() -> Self {
        Self::around(fastrand::u16(0x9000..0xf000))
    }

    pub const fn around(token: u16) -> Self {
        Self {
            base: token & Self::MASK,
        }
    }

    /// `None` once they have run out.
    pub fn get(self, index: usize) -> Option<u16> {
        u16::try_from(index)
            .ok()
            .filter(|&index| index < Self::COUNT)
            .map(|index| self.base + index)
    }

    pub fn first_sequence_number(token: u16) -> u32 {
        u32::from(token) << 16
    }

    pub(super) fn in_id(self, id: u16) -> Option<u16> {
        (id & Self::MASK == self.base).then_some(id)
    }

    pub(super) fn in_sequence_number(self, number: u32) -> Option<u16> {
        (number & Self::SEQUENCE_MASK == Self::first_sequence_number(self.base))
            .then_some((number >> 16) as u16)
    }
}
