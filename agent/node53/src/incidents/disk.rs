//! An agent's files on this machine.

use std::{path::PathBuf, time::Duration};

use node53_diagnose::report::WriteError;
use node53_linux::view::Workers;

use super::{
    archive::{Error, Source},
    folder::Folder,
};

const DISK_DEADLINE: Duration = Duration::from_secs(10);

pub struct Disk(pub PathBuf);

impl Disk {
    async fn within<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Folder) -> std::io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let (path, what) = (self.0.clone(), self.0.join(name).display().to_string());
        let done = Workers::default()
            .run_within(DISK_DEADLINE, &what, move || {
                Folder::open(&path).and_then(work)
            })
            .await;
        match done.map_err(|error| Error::Unreachable(error.into()))? {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                Err(Error::NeedsRoot { path: what })
            }
            Err(cause) => Err(Error::Io { path: what, cause }),
        }
    }
}

impl Source for Disk {
    fn place(&self) -> String {
        self.0.display().to_string()
    }

    async fn names(&self) -> Result<Vec<String>, Error> {
        let entries = self.within("", |folder| folder.entries()).await?;
        Ok(entries
            .ok_or_else(|| Error::NoFolder {
                place: self.place(),
            })?
            .into_iter()
            .map(|(name, _)| name)
            .collect())
    }

    async fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let own = name.to_owned();
        self.within(name, move |folder| folder.read(&own, limit))
            .await
    }

    async fn write_error(&self) -> Option<WriteError> {
        let is_read_only = matches!(
            self.within("", |folder| Ok(folder.is_read_only())).await,
            Ok(Some(true))
        );
        is_read_only.then(|| WriteError {
            since: None,
            cause: format!("{} is read-only", self.place()),
        })
    }

    async fn is_abandoned(&self) -> bool {
        matches!(
            self.within("", |folder| Ok(folder.is_claimed())).await,
            Ok(Some(false))
        )
    }
}
