//! The packets that EC2 dropped for exceeding an instance's limits, which the ENA driver counts for
//! `ethtool -S`.
#![allow(unsafe_code)]

use std::{ffi::CStr, os::fd::AsRawFd};

use nix::libc;
use socket2::{Domain, Socket, Type};

const GET_DRIVER: u32 = 0x03;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const STATISTICS_SET: u32 = 1;
const NAME_BYTES: usize = 32;
/// `struct ethtool_drvinfo`, and where it has the number of statistics.
const DRIVER_BYTES: usize = 196;
const COUNT_AT: usize = 180;
/// The kernel takes no size, and writes as many as the driver has by then. ENA has some 40 for each
/// of 32 queues.
const ROOM: usize = 8192;

/// In the calling thread's network. Other drivers are not asked: some stop to talk to their
/// firmware.
pub fn exceeded(link: &str) -> Vec<(String, u64)> {
    let mut counts = statistics(link, "ena").unwrap_or_default();
    counts.retain(|(name, _)| name.ends_with("_allowance_exceeded"));
    counts
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes))
        .into_owned()
}

fn statistics(link: &str, driver: &str) -> Option<Vec<(String, u64)>> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
    let about = ask(&socket, link, &[GET_DRIVER], DRIVER_BYTES)?;
    let count = u32::from_ne_bytes(*about[COUNT_AT..].first_chunk()?);
    if text(&about[4..4 + NAME_BYTES]) != driver || count as usize > ROOM / 2 {
        return None;
    }
    let names = ask(
        &socket,
        link,
        &[GET_STRINGS, STATISTICS_SET, count],
        12 + ROOM * NAME_BYTES,
    )?;
    let values = ask(&socket, link, &[GET_STATISTICS, count], 8 + ROOM * 8)?;
    let pairs = names[12..]
        .chunks(NAME_BYTES)
        .zip(values[8..].as_chunks().0)
        .take(count as usize);
    (names[8..12] == values[4..8]).then(|| {
        pairs
            .map(|(name, &value)| (text(name), u64::from_ne_bytes(value)))
            .collect()
    })
}

fn ask(socket: &Socket, link: &str, header: &[u32], bytes: usize) -> Option<Vec<u8>> {
    let mut buffer = vec![0; bytes];
    buffer
        .iter_mut()
        .zip(header.iter().flat_map(|word| word.to_ne_bytes()))
        .for_each(|(to, byte)| *to = byte);
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(link.bytes())
        .for_each(|(to, byte)| *to = byte as libc::c_char);
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: buffer.as_mut_ptr().cast(),
        },
    };
    // SAFETY: the request and the buffer outlive the call, and the buffer has twice the room that
    // the answer needs.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (result == 0).then_some(buffer)
}
