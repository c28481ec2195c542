//! Forward jumps in a BPF program that is written from top to bottom.

/// The jumps that wait for their target, each with the position of its instruction.
pub struct Jumps<Label>(Vec<(Label, usize)>);

impl<Label: Copy + PartialEq> Jumps<Label> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn add(&mut self, label: Label, position: usize) {
        self.0.push((label, position));
    }

    /// Each waiting jump to `label`, which stands at `here`, with the number of instructions that
    /// it skips.
    pub fn land(&mut self, label: Label, here: usize) -> Vec<(usize, usize)> {
        self.0
            .extract_if(.., |(own, _)| *own == label)
            .map(|(_, from)| (from, here - from - 1))
            .collect()
    }
}
