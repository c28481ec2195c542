//! `state-dir` on disk. It is held open, so that nobody can put another folder or a link in its
//! place.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use nix::{
    libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK},
    sys::statvfs::{FsFlags, fstatvfs},
};

use super::names;

pub struct Folder(File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options()
            .read(true)
            .custom_flags(O_DIRECTORY)
            .open(path)
            .map(Self)
    }

    /// For writing, which one agent does at a time.
    pub fn claim(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)?;
        if path.is_symlink() {
            return Err(io::Error::other(
                "it is a symbolic link; name the folder itself",
            ));
        }
        let folder = Self(
            File::options()
                .read(true)
                .custom_flags(O_DIRECTORY | O_NOFOLLOW)
                .open(path)?,
        );
        let metadata = folder.0.metadata()?;
        if metadata.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::other(format!(
                "it belongs to uid {}",
                metadata.uid()
            )));
        }
        if let Err(fs::TryLockError::WouldBlock) = folder.0.try_lock() {
            return Err(io::Error::other("another node53 keeps its files there"));
        }
        // kubelet makes a hostPath for all to read. A folder that holds others' files keeps its
        // mode.
        if metadata.mode() & 0o077 != 0
            && folder
                .entries()?
                .iter()
                .all(|(name, _)| names::is_ours(name))
        {
            folder
                .0
                .set_permissions(fs::Permissions::from_mode(0o700))?;
        }
        if folder.0.metadata()?.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users may write to it"));
        }
        Ok(folder)
    }

    /// Whether an agent has claimed it, and still runs. If not, none can until this is dropped.
    pub fn is_claimed(&self) -> bool {
        matches!(self.0.try_lock_shared(), Err(fs::TryLockError::WouldBlock))
    }

    pub fn is_read_only(&self) -> bool {
        fstatvfs(&self.0).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_RDONLY))
    }

    pub fn was_removed(&self) -> bool {
        self.0
            .metadata()
            .is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()))
    }

    /// Each with its size.
    pub fn entries(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            (
                entry.file_name().to_string_lossy().into_owned(),
                entry.metadata().map_or(0, |own| own.len()),
            )
        };
        fs::read_dir(self.path(""))?
            .map(|entry| entry.map(describe))
            .collect()
    }

    pub fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let file = File::options()
            .read(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(self.path(name))?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        } else if metadata.len() > limit as u64 {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {} MiB",
                limit >> 20
            )));
        }
        let mut bytes = Vec::new();
        file.take(limit as u64)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    }

    /// After a power cut, the file is the old one or the new one.
    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let unfinished = self.path(names::UNFINISHED);
        self.remove(names::UNFINISHED)?;
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&unfinished)?;
        if let Err(error) = file.write_all(bytes).and_then(|()| file.sync_data()) {
            // What it took of a full disk is given back.
            let _ = fs::remove_file(&unfinished);
            return Err(error);
        }
        fs::rename(unfinished, self.path(name))?;
        self.0.sync_all()
    }

    /// Into the blocks that the file has, so it works on a full disk. A reader may see it half
    /// done. A copy-on-write file system needs new blocks even for this, and may refuse.
    pub fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK);
        let mut file = options.open(self.path(name))?;
        file.write_all(bytes).and_then(|()| file.sync_data())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name)).or_else(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                Ok(())
            } else {
                Err(error)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn its_files_are_private_and_it_has_one_writer() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("state");
        fs::DirBuilder::new().mode(0o755).create(&path).unwrap();
        let folder = Folder::claim(&path).unwrap();
        folder.write(names::REPORT, b"{}").unwrap();
        assert_eq!(
            (mode(&path), mode(&path.join(names::REPORT))),
            (0o700, 0o600)
        );
        assert_eq!(folder.entries().unwrap(), [(names::REPORT.to_owned(), 2)]);
        assert!(
            Folder::claim(&path)
                .err()
                .unwrap()
                .to_string()
                .contains("another node53")
        );
    }

    #[test]
    fn a_link_and_a_shared_folder_are_refused_and_left_as_they_are() {
        let parent = tempfile::tempdir().unwrap();
        let (shared, link) = (parent.path().join("shared"), parent.path().join("link"));
        fs::create_dir(&shared).unwrap();
        fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(shared.join("theirs"), "").unwrap();
        std::os::unix::fs::symlink(&shared, &link).unwrap();
        assert!(
            Folder::claim(&link)
                .err()
                .unwrap()
                .to_string()
                .contains("symbolic link")
        );
        assert!(
            Folder::claim(&shared)
                .err()
                .unwrap()
                .to_string()
                .contains("other users may write")
        );
        assert_eq!(mode(&shared), 0o777);
    }
}
