//! A packet socket whose packets arrive in shared memory, a block at a time: no system call for
//! each.
#![allow(unsafe_code)]

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    ptr::NonNull,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use nix::{
    errno::Errno,
    libc::{self, sockaddr_ll, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use node53_facts::Crossing;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use socket2::{Domain, SockFilter, Socket, Type};

use super::Frame;

const ETH_P_802_EX1: i32 = 0x88b5;
const BLOCK_HEADER: usize = offset_of!(tpacket_block_desc, hdr);
const ADDRESS: usize = size_of::<tpacket3_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);

#[derive(Clone, Copy)]
pub struct Size {
    /// A multiple of the largest page that a kernel has, 64 KiB.
    pub block_bytes: usize,
    pub blocks: usize,
    /// After this, the kernel hands over a block that is not full.
    pub flush_after: Duration,
}

pub struct Ring {
    socket: Socket,
    memory: NonNull<u8>,
    size: Size,
    next_block: usize,
}

fn set_option<T>(socket: &Socket, name: i32, value: &T) -> io::Result<()> {
    let (pointer, length) = (
        std::ptr::from_ref(value).cast(),
        size_of::<T>() as libc::socklen_t,
    );
    // SAFETY: the kernel reads `length` bytes of a live value.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, name, pointer, length)
    })?;
    Ok(())
}

impl Ring {
    /// In the calling thread's network. It gets no packet before `listen`.
    pub fn open(size: Size) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
        set_option(
            &socket,
            libc::PACKET_VERSION,
            &(libc::tpacket_versions::TPACKET_V3 as i32),
        )?;
        let request = libc::tpacket_req3 {
            tp_block_size: size.block_bytes as u32,
            tp_block_nr: size.blocks as u32,
            tp_frame_size: size.block_bytes as u32,
            tp_frame_nr: size.blocks as u32,
            tp_retire_blk_tov: size.flush_after.as_millis() as u32,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        set_option(&socket, libc::PACKET_RX_RING, &request)?;
        let (bytes, rights) = (
            size.block_bytes * size.blocks,
            ProtFlags::READ | ProtFlags::WRITE,
        );
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let memory = unsafe {
            mmap(
                std::ptr::null_mut(),
                bytes,
                rights,
                MapFlags::SHARED,
                &socket,
                0,
            )
        }?;
        let memory = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            socket,
            memory,
            size,
            next_block: 0,
        })
    }

    /// Replaces the filter at one stroke.
    pub fn filter(&self, program: &[SockFilter]) -> io::Result<()> {
        self.socket.attach_filter(program)
    }

    /// To every packet, on every link.
    pub fn listen(&self) -> io::Result<()> {
        self.bind(libc::ETH_P_ALL)
    }

    /// A socket cannot be unbound, so it listens to a protocol that is reserved for experiments.
    pub fn ignore(&self) -> io::Result<()> {
        self.bind(ETH_P_802_EX1)
    }

    fn bind(&self, protocol: i32) -> io::Result<()> {
        let address = sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (protocol as u16).to_be(),
            sll_ifindex: 0,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let length = size_of::<sockaddr_ll>() as libc::socklen_t;
        // SAFETY: the kernel reads `length` bytes of a live value.
        Errno::result(unsafe {
            libc::bind(self.socket.as_raw_fd(), (&raw const address).cast(), length)
        })?;
        Ok(())
    }

    /// Until a block is ready, or for at most `limit`.
    pub fn wait(&self, limit: Duration) -> io::Result<()> {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        match poll(
            &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)],
            limit,
        ) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Everything that is ready now, and no more: a flood must not keep the caller here.
    pub fn drain(&mut self, mut on_frame: impl FnMut(Frame)) {
        for _ in 0..self.size.blocks {
            // SAFETY: the block lies within the mapping.
            let block = unsafe { self.memory.add(self.next_block * self.size.block_bytes) };
            // SAFETY: the status is an aligned word of the mapping, which the kernel and this
            // thread pass back and forth.
            let status = unsafe { AtomicU32::from_ptr(block.add(BLOCK_HEADER).cast().as_ptr()) };
            if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
                return;
            }
            // SAFETY: the kernel leaves the block alone until its status is given back, and the
            // slice ends before that.
            read_block(
                unsafe { std::slice::from_raw_parts(block.as_ptr(), self.size.block_bytes) },
                &mut on_frame,
            );
            status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
            self.next_block = (self.next_block + 1) % self.size.blocks;
        }
    }

    /// How many packets found no room since the last call.
    pub fn missed(&self) -> io::Result<u64> {
        let mut counts = libc::tpacket_stats_v3 {
            tp_packets: 0,
            tp_drops: 0,
            tp_freeze_q_cnt: 0,
        };
        let mut length = size_of_val(&counts) as libc::socklen_t;
        let (socket, pointer) = (self.socket.as_raw_fd(), (&raw mut counts).cast());
        // SAFETY: the kernel writes at most `length` bytes of plain numbers.
        Errno::result(unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_PACKET,
                libc::PACKET_STATISTICS,
                pointer,
                &raw mut length,
            )
        })?;
        Ok(counts.tp_drops.into())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: it is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe {
            munmap(
                self.memory.as_ptr().cast(),
                self.size.block_bytes * self.size.blocks,
            )
        };
    }
}

#[inline(always)]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn read_block(block: &[u8], on_frame: &mut impl FnMut(Frame)) -> Option<()> {
    let number = |offset| field(block, BLOCK_HEADER + offset).map(u32::from_ne_bytes);
    let mut rest =
        block.get(number(offset_of!(tpacket_hdr_v1, offset_to_first_pkt))? as usize..)?;
    for _ in 0..number(offset_of!(tpacket_hdr_v1, num_pkts))? {
        let header: &[u8; ADDRESS + size_of::<sockaddr_ll>()] = rest.first_chunk()?;
        macro_rules! read {
            ($kind:ty, $offset:expr) => {
                <$kind>::from_ne_bytes(field(header, $offset)?)
            };
        }
        let start = usize::from(read!(u16, offset_of!(tpacket3_hdr, tp_net)));
        let seconds = i64::from(read!(u32, offset_of!(tpacket3_hdr, tp_sec)));
        on_frame(Frame {
            at: seconds * 1_000_000
                + i64::from(read!(u32, offset_of!(tpacket3_hdr, tp_nsec)) / 1000),
            crossing: Crossing {
                link: read!(u32, ADDRESS + offset_of!(sockaddr_ll, sll_ifindex)),
                outgoing: read!(u8, ADDRESS + offset_of!(sockaddr_ll, sll_pkttype))
                    == libc::PACKET_OUTGOING,
            },
            is_loopback: read!(u16, ADDRESS + offset_of!(sockaddr_ll, sll_hatype))
                == libc::ARPHRD_LOOPBACK,
            bytes: rest
                .get(start..start + read!(u32, offset_of!(tpacket3_hdr, tp_snaplen)) as usize)?,
        });
        rest = rest.get(read!(u32, offset_of!(tpacket3_hdr, tp_next_offset)) as usize..)?;
    }
    Some(())
}
