//! Path resolution that treats a folder as `/`.

use std::{
    ffi::OsString,
    io,
    os::fd::OwnedFd,
    path::{Component, Path},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat},
    sys::stat::{FileStat, Mode, SFlag, fstat},
};

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// The kernel's own limit.
const MAX_LINKS: u32 = 40;

pub fn resolve_in_root(root: &OwnedFd, path: &str) -> io::Result<OwnedFd> {
    let rules = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    match openat2(root, path, OpenHow::new().flags(HANDLE).resolve(rules)) {
        // Before Linux 5.6, under a seccomp filter that does not know the call, or raced by a
        // rename.
        Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN) => walk(root, path, |_| ()),
        other => Ok(other?),
    }
}

pub fn only_root_can_write(root: &OwnedFd, path: &str) -> io::Result<bool> {
    let guarded =
        |stat: &FileStat| stat.st_uid == 0 && (is_link(stat) || stat.st_mode & 0o022 == 0);
    let mut safe = guarded(&fstat(root)?);
    walk(root, path, |stat| safe &= guarded(stat))?;
    Ok(safe)
}

fn is_link(stat: &FileStat) -> bool {
    stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFLNK.bits()
}

/// One step at a time, following links itself. `..` is taken from the trail, never from the kernel.
fn walk(root: &OwnedFd, path: &str, mut visit: impl FnMut(&FileStat)) -> io::Result<OwnedFd> {
    if path.is_empty() {
        return Err(Errno::ENOENT.into());
    }
    let mut trail: Vec<OwnedFd> = Vec::new();
    let mut steps = steps_in_reverse(Path::new(path));
    let mut links = 0;
    while let Some(step) = steps.pop() {
        if step == ".." {
            trail.pop();
            continue;
        }
        let next = openat(
            trail.last().unwrap_or(root),
            &*step,
            HANDLE | OFlag::O_NOFOLLOW,
            Mode::empty(),
        )?;
        let stat = fstat(&next)?;
        visit(&stat);
        if !is_link(&stat) {
            trail.push(next);
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        let target = readlinkat(&next, "")?;
        if Path::new(&target).is_absolute() {
            trail.clear();
        }
        steps.extend(steps_in_reverse(Path::new(&target)));
    }
    trail.pop().map_or_else(|| root.try_clone(), Ok)
}

fn steps_in_reverse(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components()
        .rev()
        .filter(named)
        .map(|part| part.as_os_str().to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn the_fallback_resolves_as_the_kernel_does_and_neither_leaves_the_root() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("etc/deep")).unwrap();
        fs::write(folder.path().join("etc/passwd"), "inside").unwrap();
        for (link, target) in [
            ("absolute", "/etc/passwd"),
            ("up", "../../../../etc/passwd"),
            ("dir", "etc/deep"),
            ("loop", "loop"),
        ] {
            symlink(target, folder.path().join(link)).unwrap();
        }
        let root = OwnedFd::from(fs::File::open(folder.path()).unwrap());
        let inode = |result: io::Result<OwnedFd>| {
            result
                .map(|handle| fstat(handle).unwrap().st_ino)
                .map_err(|error| error.raw_os_error())
        };
        let inside = inode(walk(&root, "etc/passwd", |_| ()));
        assert!(inside.is_ok());
        for path in ["/absolute", "up", "/dir/../passwd", "/../etc/./passwd"] {
            assert_eq!(inode(resolve_in_root(&root, path)), inside, "{path}");
            assert_eq!(inode(walk(&root, path, |_| ())), inside, "{path}");
        }
        for path in ["/loop", "/none", "/etc/passwd/x", "/", ""] {
            assert_eq!(
                inode(walk(&root, path, |_| ())),
                inode(resolve_in_root(&root, path)),
                "{path}"
            );
        }
    }
}
