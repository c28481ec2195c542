//! Reads files under another process's root without being led outside it, or past its owner's
//! rights.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
            net::UnixStream,
        },
    },
    sync::Arc,
};

use jiff::Timestamp;
use nix::{
    fcntl::OFlag,
    sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr},
};
use node53_facts::Fact;

use super::{Owner, resolve::resolve_in_root};

/// The largest configuration file that is read.
pub const FILE_LIMIT: u64 = 1 << 20;
/// The most entries that are listed in one folder: a /16 of leases fits.
const ENTRY_LIMIT: usize = 70_000;

#[derive(Clone)]
pub struct Root {
    folder: Arc<OwnedFd>,
    owner: Option<Owner>,
}

impl Root {
    pub fn new(folder: File) -> Self {
        Self {
            folder: Arc::new(folder.into()),
            owner: None,
        }
    }

    /// The agent's own root.
    pub fn own() -> io::Result<Self> {
        File::open("/").map(Self::new)
    }

    /// From here on, opens only what `owner` could open.
    pub fn with_rights_of(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    /// A folder as a root of its own: links inside it cannot lead out.
    pub fn beneath(&self, path: &str) -> Fact<Self> {
        let folder = self.with_handle(path, |handle| handle.try_clone());
        Fact::from_io(path, folder).map(|folder| self.elsewhere(folder))
    }

    /// Another root, read with the same rights.
    pub fn elsewhere(&self, folder: File) -> Self {
        Self::new(folder).with_rights_of(self.owner.clone())
    }

    pub fn same_folder(&self, other: &Self) -> bool {
        let identity = |root: &Self| root.metadata("/").ok().map(|meta| (meta.dev(), meta.ino()));
        identity(self).is_some() && identity(self) == identity(other)
    }

    /// The handle is `O_PATH`: getting it opens no device and waits for no FIFO.
    pub fn with_handle<T>(
        &self,
        path: &str,
        work: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        let _rights = self.owner.as_ref().map(Owner::assume).transpose()?;
        work(&File::from(resolve_in_root(&self.folder, path)?))
    }

    pub fn metadata(&self, path: &str) -> Fact<Metadata> {
        Fact::from_io(path, self.with_handle(path, File::metadata))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.metadata(path).get().is_some()
    }

    pub fn modified(&self, path: &str) -> Fact<Timestamp> {
        self.metadata(path)
            .map(|meta| Timestamp::new(meta.mtime(), meta.mtime_nsec() as i32).unwrap_or_default())
    }

    fn link_metadata(&self, path: &str) -> Option<Metadata> {
        let link = |folder: &File| {
            fs::symlink_metadata(format!(
                "{}/{}",
                path_of(folder),
                node53_facts::text::file_name(path)
            ))
        };
        self.with_handle(node53_facts::text::parent(path), link)
            .ok()
    }

    pub fn is_link(&self, path: &str) -> bool {
        self.link_metadata(path)
            .is_some_and(|meta| meta.is_symlink())
    }

    /// When the file, or the link by that name, was last changed or replaced.
    pub fn changed(&self, path: &str) -> Option<Timestamp> {
        let (link, file) = (self.link_metadata(path)?, self.metadata(path).ok()?);
        [link, file]
            .iter()
            .filter_map(|meta| Timestamp::new(meta.ctime(), meta.ctime_nsec() as i32).ok())
            .max()
    }

    /// Opens a regular file, which a bind-mounted namespace also is.
    pub fn open(&self, path: &str) -> Fact<File> {
        let file = self.with_handle(path, |handle| {
            if !handle.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            File::options()
                .read(true)
                .custom_flags(OFlag::O_NONBLOCK.bits())
                .open(path_of(handle))
        });
        Fact::from_io(path, file)
    }

    /// `/dev/null`, which people name or link to for "nothing", is an empty file.
    pub fn bytes(&self, path: &str) -> Fact<Vec<u8>> {
        let is_null = |meta: &Metadata| {
            meta.file_type().is_char_device() && meta.rdev() == nix::sys::stat::makedev(1, 3)
        };
        let file = self.open(path);
        if file.error().is_some() && self.metadata(path).get().is_some_and(is_null) {
            return Fact::Read(Vec::new());
        }
        file.and_then(|file| {
            let mut bytes = Vec::new();
            match file.take(FILE_LIMIT + 1).read_to_end(&mut bytes) {
                Ok(size) if size as u64 > FILE_LIMIT => {
                    Fact::unreadable(path, "it is larger than the limit of 1 MiB")
                }
                Ok(_) => Fact::Read(bytes),
                Err(error) => Fact::unreadable(path, error),
            }
        })
    }

    pub fn text(&self, path: &str) -> Fact<String> {
        self.bytes(path)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The whole lines among the file's last `limit` bytes.
    pub fn tail(&self, path: &str, limit: u64) -> Fact<String> {
        self.open(path).and_then(|mut file| {
            let mut read = || {
                let start = file.metadata()?.len().saturating_sub(limit);
                file.seek(SeekFrom::Start(start))?;
                let mut bytes = Vec::new();
                (&file).take(limit).read_to_end(&mut bytes)?;
                let skipped = if start > 0 {
                    bytes.iter().position(|&byte| byte == b'\n')
                } else {
                    None
                };
                Ok(
                    String::from_utf8_lossy(&bytes[skipped.map_or(0, |end| end + 1)..])
                        .into_owned(),
                )
            };
            Fact::from_io(path, read())
        })
    }

    /// The names in a folder, sorted bytewise.
    pub fn list(&self, path: &str) -> Fact<Vec<String>> {
        let names = self.with_handle(path, |handle| {
            let mut names = Vec::new();
            for entry in fs::read_dir(path_of(handle))? {
                if names.len() == ENTRY_LIMIT {
                    return Err(io::Error::other(format!(
                        "it has more than the limit of {ENTRY_LIMIT} entries"
                    )));
                }
                names.push(entry?.file_name().to_string_lossy().into_owned());
            }
            names.sort();
            Ok(names)
        });
        Fact::from_io(path, names)
    }

    /// The paths that match a pattern whose wildcards are in its last part.
    pub fn glob(&self, pattern: &str) -> Fact<Vec<String>> {
        let folder = node53_facts::text::parent(pattern);
        let Ok(wanted) = glob::Pattern::new(node53_facts::text::file_name(pattern)) else {
            return Fact::unreadable(pattern, "it is not a valid pattern");
        };
        self.list(folder).map(|names| {
            names
                .iter()
                .filter(|name| wanted.matches(name))
                .map(|name| node53_facts::text::absolute(folder, name))
                .collect()
        })
    }

    /// Connects to a Unix socket without waiting. Absent when nothing listens.
    pub fn connect(&self, path: &str) -> Fact<UnixStream> {
        let stream = self.with_handle(path, |handle| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            socket::connect(
                stream.as_raw_fd(),
                &UnixAddr::new(path_of(handle).as_str())?,
            )?;
            Ok(UnixStream::from(stream))
        });
        match stream {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Fact::Absent,
            other => Fact::from_io(path, other),
        }
    }

    /// Whether root alone can change the file, or any folder on the way to it.
    pub fn only_root_can_write(&self, path: &str) -> bool {
        super::resolve::only_root_can_write(&self.folder, path).unwrap_or(false)
    }
}

fn path_of(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scratch() -> (tempfile::TempDir, Root) {
        let folder = tempfile::tempdir().unwrap();
        let root = Root::new(File::open(folder.path()).unwrap());
        (folder, root)
    }

    #[test]
    fn a_fifo_is_refused_without_waiting() {
        let (folder, root) = scratch();
        nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(
            root.text("/pipe"),
            Fact::unreadable("/pipe", "it is not a regular file")
        );
    }

    #[test]
    fn an_oversized_file_is_refused_and_its_tail_is_whole_lines() {
        let (folder, root) = scratch();
        fs::write(folder.path().join("big"), "0123456789\n".repeat(100_000)).unwrap();
        assert!(root.text("/big").error().unwrap().cause.contains("1 MiB"));
        assert_eq!(root.tail("/big", 15), Fact::Read("0123456789\n".into()));
    }

    #[test]
    fn only_a_missing_file_is_absent() {
        let (folder, root) = scratch();
        std::os::unix::fs::symlink("loop", folder.path().join("loop")).unwrap();
        assert!(root.text("/none").is_absent());
        assert!(root.text("/loop").error().is_some());
    }
}
