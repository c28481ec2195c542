//! The few `bpf` system calls that the agent makes. What they create ends with its descriptor.
#![allow(unsafe_code)]

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::libc;

const MAP_CREATE: u32 = 0;
const PROG_LOAD: u32 = 5;
const PROG_GET_FD_BY_ID: u32 = 13;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;
const RAW_TRACEPOINT_OPEN: u32 = 17;
const MAP_LOOKUP_AND_DELETE_ELEM: u32 = 21;
const MAP_TYPE_QUEUE: u32 = 22;
const PROG_TYPE_RAW_TRACEPOINT: u32 = 17;
const TCX_INGRESS: u32 = 46;
const TCX_EGRESS: u32 = 47;

/// `union bpf_attr`, filled by the offsets of its fields.
struct Attributes([u8; 128]);

impl Attributes {
    fn new() -> Self {
        Self([0; 128])
    }

    fn bytes(mut self, offset: usize, value: &[u8]) -> Self {
        self.0[offset..offset + value.len()].copy_from_slice(value);
        self
    }

    fn number(self, offset: usize, value: u32) -> Self {
        self.bytes(offset, &value.to_ne_bytes())
    }

    fn pointer<T>(self, offset: usize, value: *const T) -> Self {
        self.bytes(offset, &(value.expose_provenance() as u64).to_ne_bytes())
    }

    /// # Safety
    /// Each pointer must be valid for what the command reads or writes there.
    unsafe fn call(mut self, command: u32) -> io::Result<i32> {
        // SAFETY: the kernel touches this array, and what the caller vouches for.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, command, self.0.as_mut_ptr(), self.0.len()) };
        if result < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(result as i32)
        }
    }

    /// # Safety
    /// As for `call`, and the command must return a new descriptor.
    unsafe fn open(self, command: u32) -> io::Result<OwnedFd> {
        // SAFETY: nothing else owns a new descriptor.
        unsafe {
            self.call(command)
                .map(|descriptor| OwnedFd::from_raw_fd(descriptor))
        }
    }
}

/// A map that a program pushes values of `SIZE` bytes into.
pub struct Queue<const SIZE: usize>(OwnedFd);

impl<const SIZE: usize> Queue<SIZE> {
    pub fn new(capacity: u32) -> io::Result<Self> {
        let attributes = Attributes::new()
            .number(0, MAP_TYPE_QUEUE)
            .number(8, SIZE as u32)
            .number(12, capacity);
        // SAFETY: it takes no pointer.
        unsafe { attributes.open(MAP_CREATE) }.map(Self)
    }

    pub fn descriptor(&self) -> i32 {
        self.0.as_raw_fd()
    }

    pub fn pop(&self) -> Option<[u8; SIZE]> {
        let mut value = [0; SIZE];
        let attributes = Attributes::new()
            .number(0, self.descriptor() as u32)
            .pointer(16, value.as_mut_ptr());
        // SAFETY: the kernel writes one value, and the map was made for values of this size.
        unsafe { attributes.call(MAP_LOOKUP_AND_DELETE_ELEM) }
            .ok()
            .map(|_| value)
    }
}

/// The program runs at the tracepoint until the descriptor is closed. It can read there, and change
/// nothing.
pub fn attach(tracepoint: &CStr, program: &[[u8; 8]], license: &CStr) -> io::Result<OwnedFd> {
    let load = Attributes::new()
        .number(0, PROG_TYPE_RAW_TRACEPOINT)
        .number(4, program.len() as u32)
        .pointer(8, program.as_ptr())
        .pointer(16, license.as_ptr())
        .bytes(48, b"node53_drops");
    // SAFETY: the kernel reads that many instructions, and a string that ends.
    let loaded = unsafe { load.open(PROG_LOAD) }?;
    let open = Attributes::new()
        .pointer(0, tracepoint.as_ptr())
        .number(8, loaded.as_raw_fd() as u32);
    // SAFETY: the kernel reads a string that ends.
    unsafe { open.open(RAW_TRACEPOINT_OPEN) }
}

/// The ids of the tcx programs on a link of the calling thread's network. There are none before
/// Linux 6.6.
pub fn tcx_programs(link: u32, ingress: bool) -> Vec<u32> {
    let mut ids = [0u32; 16];
    let query = Attributes::new()
        .number(0, link)
        .number(4, if ingress { TCX_INGRESS } else { TCX_EGRESS })
        .pointer(16, ids.as_mut_ptr())
        .number(24, ids.len() as u32);
    // SAFETY: the kernel writes at most that many ids. With more programs it fails, and still
    // writes those.
    let _ = unsafe { query.call(PROG_QUERY) };
    ids.into_iter().filter(|&id| id != 0).collect()
}

/// Its name, or else its id.
pub fn program_name(id: u32) -> String {
    const NAME_AT: usize = 64;
    let mut info = [0u8; NAME_AT + 16];
    // SAFETY: it takes no pointer.
    if let Ok(program) = unsafe { Attributes::new().number(0, id).open(PROG_GET_FD_BY_ID) } {
        let ask = Attributes::new()
            .number(0, program.as_raw_fd() as u32)
            .number(4, info.len() as u32);
        // SAFETY: the kernel writes at most that many bytes, and the pointers among them are null.
        let _ = unsafe { ask.pointer(8, info.as_mut_ptr()).call(OBJ_GET_INFO_BY_FD) };
    }
    match CStr::from_bytes_until_nul(&info[NAME_AT..]) {
        Ok(name) if !name.is_empty() => name.to_string_lossy().into_owned(),
        _ => format!("id {id}"),
    }
}
