//! Why something could not be read: a kind for code to match on, and words for a person.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A failure to read something: what was tried, and why it failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("cannot read {what}: {cause}")]
pub struct Unreadable {
    /// A path, a socket or a request.
    pub what: String,
    pub cause: String,
    pub kind: ErrorKind,
}

/// The class of a read failure, for code to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorKind {
    PermissionDenied,
    TimedOut,
    /// A server that is down, or cut off.
    Unreachable,
    NotCollected,
    Other,
}

/// An error that may know its kind.
pub trait Cause: fmt::Display {
    fn error_kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

impl Cause for str {}
impl Cause for String {}
impl Cause for fmt::Arguments<'_> {}

impl<T: Cause + ?Sized> Cause for &T {
    fn error_kind(&self) -> ErrorKind {
        T::error_kind(self)
    }
}

impl Cause for io::Error {
    fn error_kind(&self) -> ErrorKind {
        match self.kind() {
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::TimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::Other,
        }
    }
}

impl Unreadable {
    pub fn new(what: impl fmt::Display, cause: impl Cause) -> Self {
        Self::of_kind(cause.error_kind(), what, cause)
    }

    pub fn of_kind(kind: ErrorKind, what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            cause: cause.to_string(),
            kind,
        }
    }
}
