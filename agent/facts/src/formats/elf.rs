//! Which resolver a program has, from its ELF headers. Each read is small, whatever the file
//! claims.

use crate::facts::Library;

const START_BYTES: usize = 4096;
const NAMES_BYTES: usize = 8192;

/// What an executable's ELF headers show of its resolver library.
pub enum Linkage {
    Own(Library),
    /// The path of musl's loader, which is the library itself.
    Musl(String),
}

fn find(bytes: &[u8], part: &str) -> Option<usize> {
    bytes
        .windows(part.len())
        .position(|window| window == part.as_bytes())
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(
        bytes
            .get(at..at + N)?
            .iter()
            .rev()
            .fold(0, |number, &byte| number << 8 | u64::from(byte)),
    )
}

/// `read` gives up to that many bytes from an offset.
pub fn linkage(read: impl Fn(u64, usize) -> Vec<u8>) -> Option<Linkage> {
    let start = read(0, START_BYTES);
    let sections = section_names(&start, &read).unwrap_or_default();
    // Go prefers its own resolver even when it is linked against a C library.
    if find(&sections, ".go.buildinfo")
        .or(find(&sections, ".gopclntab"))
        .is_some()
    {
        return Some(Linkage::Own(Library::Go));
    }
    if let Some(at) = find(&start, "/lib/ld-musl-") {
        let path = start[at..].split(|&byte| byte == 0).next()?;
        return Some(Linkage::Musl(String::from_utf8_lossy(path).into_owned()));
    }
    find(&start, "/ld-linux")
        .or(find(&sections, ".note.ABI-tag"))
        .map(|_| Linkage::Own(Library::Glibc))
}

/// Of a 64-bit, little-endian file.
fn section_names(header: &[u8], read: impl Fn(u64, usize) -> Vec<u8>) -> Option<Vec<u8>> {
    let header = Some(header).filter(|header| header.starts_with(b"\x7fELF\x02\x01"))?;
    let (table, entry_size, index) = (
        number::<8>(header, 0x28)?,
        number::<2>(header, 0x3a)?,
        number::<2>(header, 0x3e)?,
    );
    let entry = read(table.checked_add(entry_size * index)?, 64);
    Some(read(
        number::<8>(&entry, 0x18)?,
        number::<8>(&entry, 0x20)?.min(NAMES_BYTES as u64) as usize,
    ))
}

/// By the version that its loader prints. One that does not show is taken to be recent.
pub fn musl(loader: &[u8]) -> Library {
    let version = |text: &[u8]| {
        let numbers = crate::text::version(&std::str::from_utf8(text).ok()?.replace('_', "-"));
        matches!(numbers.as_slice(), [1, 0..=9, _, ..]).then_some(numbers)
    };
    let mut strings = loader
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"1."));
    match strings.find_map(version) {
        Some(numbers) if numbers.as_slice() < [1, 2, 4].as_slice() => Library::OldMusl,
        _ => Library::Musl,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn musls_version_decides_on_tcp() {
        assert_eq!(musl(b"x\x001.0\x001.2.3\0"), Library::OldMusl);
        assert_eq!(musl(b"x\x001.1.24\0"), Library::OldMusl);
        assert_eq!(musl(b"x\x001.2.4_git20230717\0"), Library::Musl);
    }
}
