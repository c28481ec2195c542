//! Why the kernel dropped one of our packets, from the `kfree_skb` tracepoint. Linux gives reasons
//! from 5.17 on.

pub mod btf;
mod layout;
mod program;

use std::{io, os::fd::OwnedFd};

use node53_facts::Unreadable;

pub use self::layout::{HELPER_ARGUMENT, KernelLayout};
use self::program::RECORD_SIZE;
use super::Tokens;
use crate::bpf;

const RECORD_LIMIT: usize = 512;

pub struct DropReader {
    attachment: OwnedFd,
    queue: bpf::Queue<RECORD_SIZE>,
    layout: KernelLayout,
}

pub struct Record {
    pub reason: String,
    /// The inode of the network namespace.
    pub netns: u32,
    pub link: Option<u32>,
    pub mark: u32,
    /// From the IP header on.
    pub bytes: Vec<u8>,
}

fn unread(error: io::Error) -> Unreadable {
    Unreadable::new("the kernel's drop reasons", error)
}

impl DropReader {
    /// It looks only at packets in these network namespaces.
    pub fn attach(
        layout: &KernelLayout,
        namespaces: &[u32],
        tokens: Tokens,
    ) -> Result<Self, Unreadable> {
        let queue = bpf::Queue::new(RECORD_LIMIT as u32).map_err(unread)?;
        let program = program::assemble(layout, namespaces, tokens, queue.descriptor());
        let attachment = bpf::attach(c"kfree_skb", &program, program::LICENSE).map_err(unread)?;
        Ok(Self {
            attachment,
            queue,
            layout: layout.clone(),
        })
    }

    pub fn finish(self) -> Result<Vec<Record>, Unreadable> {
        drop(self.attachment);
        let values: Vec<[u8; RECORD_SIZE]> = std::iter::from_fn(|| self.queue.pop())
            .take(RECORD_LIMIT)
            .collect();
        if values.len() == RECORD_LIMIT {
            return Err(unread(io::Error::other(format!(
                "it dropped more than the limit of {RECORD_LIMIT} packets"
            ))));
        }
        let record = |value: &[u8; RECORD_SIZE]| {
            let (numbers, bytes) = value.split_at(16);
            let [reason, netns, link, mark] =
                [0, 1, 2, 3].map(|at| u32::from_ne_bytes(numbers.as_chunks().0[at]));
            let reason = self
                .layout
                .reasons
                .get(&reason)
                .cloned()
                .unwrap_or_else(|| format!("{reason:#x}"));
            Record {
                reason,
                netns,
                link: (link != 0).then_some(link),
                mark,
                bytes: bytes.to_vec(),
            }
        };
        Ok(values.iter().map(record).collect())
    }
}
