//! The three things that can come of looking: a value, its absence, or the reason why nobody knows.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact<T> {
    Read(T),
    #[default]
    Absent,
    Unreadable(Unreadable),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    /// A path, a socket or a request.
    pub what: String,
    pub cause: String,
}

impl Unreadable {
    pub fn new(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { what: what.to_string(), cause: cause.to_string() }
    }

    pub fn fact<T>(&self) -> Fact<T> {
        Fact::Unreadable(self.clone())
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {}: {}", self.what, self.cause)
    }
}

impl<T> Fact<T> {
    pub fn unreadable(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Unreadable(Unreadable::new(what, cause))
    }

    /// Only "no such file" is absence; every other error leaves the question open.
    pub fn from_io(what: impl fmt::Display, result: io::Result<T>) -> Self {
        match result {
            Ok(value) => Self::Read(value),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Self::Absent
            }
            Err(error) => Self::unreadable(what, error),
        }
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Read(value) => Some(value),
            _ => None,
        }
    }

    pub fn ok(self) -> Option<T> {
        match self {
            Self::Read(value) => Some(value),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&Unreadable> {
        match self {
            Self::Unreadable(error) => Some(error),
            _ => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// For `?`: passes the unreadable case on and leaves the other two.
    pub fn known(&self) -> Result<Option<&T>, Unreadable> {
        self.error().map_or(Ok(self.get()), |error| Err(error.clone()))
    }

    pub fn into_known(self) -> Result<Option<T>, Unreadable> {
        match self {
            Self::Read(value) => Ok(Some(value)),
            Self::Absent => Ok(None),
            Self::Unreadable(error) => Err(error),
        }
    }

    /// For what has to exist: its absence is one more cause of not knowing.
    pub fn required(self, what: impl fmt::Display) -> Result<T, Unreadable> {
        self.into_known()?.ok_or_else(|| Unreadable::new(what, "it does not exist"))
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Fact<U> {
        self.and_then(|value| Fact::Read(convert(value)))
    }

    pub fn and_then<U>(self, next: impl FnOnce(T) -> Fact<U>) -> Fact<U> {
        match self {
            Self::Read(value) => next(value),
            Self::Absent => Fact::Absent,
            Self::Unreadable(error) => Fact::Unreadable(error),
        }
    }
}

impl<T> Fact<Vec<T>> {
    /// What was read, for callers that report the unreadable case elsewhere.
    pub fn items(&self) -> &[T] {
        self.get().map_or(&[], Vec::as_slice)
    }
}

impl<T> From<Result<T, Unreadable>> for Fact<T> {
    fn from(result: Result<T, Unreadable>) -> Self {
        result.map_or_else(Self::Unreadable, Self::Read)
    }
}
