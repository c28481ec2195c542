//! What can come of looking: a value, its absence, the reason why nobody knows, or no look at all.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{Cause, ErrorKind, Unreadable};

/// The result of reading something: its value, its absence, an error, or no attempt.
/// Read through an `Option`, so that a field which a snapshot lacks is `NotCollected`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "Option<Stored<T>>")]
pub enum Fact<T> {
    Read(T),
    Absent,
    Unreadable(Unreadable),
    #[default]
    NotCollected,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stored<T> {
    Read(T),
    Absent,
    Unreadable(Unreadable),
    NotCollected,
}

impl<T> From<Option<Stored<T>>> for Fact<T> {
    fn from(stored: Option<Stored<T>>) -> Self {
        match stored {
            Some(Stored::Read(value)) => Self::Read(value),
            Some(Stored::Absent) => Self::Absent,
            Some(Stored::Unreadable(error)) => Self::Unreadable(error),
            Some(Stored::NotCollected) | None => Self::NotCollected,
        }
    }
}

impl Unreadable {
    pub fn fact<T>(&self) -> Fact<T> {
        Fact::Unreadable(self.clone())
    }
}

impl<T> Fact<T> {
    pub fn unreadable(what: impl fmt::Display, cause: impl Cause) -> Self {
        Self::Unreadable(Unreadable::new(what, cause))
    }

    /// Only "no such file" is absence; every other error leaves the question open.
    pub fn from_io(what: impl fmt::Display, result: io::Result<T>) -> Self {
        match result {
            Ok(value) => Self::Read(value),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Self::Absent
            }
            Err(error) => Self::unreadable(what, error),
        }
    }

    /// The items of one of its lists, as far as they were seen.
    pub fn each<'a, U: 'a>(&'a self, list: fn(&T) -> &Vec<U>) -> std::slice::Iter<'a, U> {
        self.get()
            .map(|value| list(value).iter())
            .unwrap_or_default()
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

    pub fn is_collected(&self) -> bool {
        !matches!(self, Self::NotCollected)
    }

    /// For `?`: passes both ways of not knowing on, and leaves a value or its absence.
    pub fn known(&self) -> Result<Option<&T>, Unreadable> {
        self.as_ref().into_known()
    }

    /// For `?`, where it is enough that no attempt to read it has failed.
    pub fn readable(&self) -> Result<(), Unreadable> {
        self.error().cloned().map_or(Ok(()), Err)
    }

    pub fn as_ref(&self) -> Fact<&T> {
        match self {
            Self::Read(value) => Fact::Read(value),
            Self::Absent => Fact::Absent,
            Self::Unreadable(error) => error.fact(),
            Self::NotCollected => Fact::NotCollected,
        }
    }

    pub fn into_known(self) -> Result<Option<T>, Unreadable> {
        match self {
            Self::Read(value) => Ok(Some(value)),
            Self::Absent => Ok(None),
            Self::Unreadable(error) => Err(error),
            Self::NotCollected => Err(Unreadable::of_kind(
                ErrorKind::NotCollected,
                "a fact that this check needs",
                "it was not collected",
            )),
        }
    }

    /// For what has to exist: its absence is one more cause of not knowing.
    pub fn required(self, what: impl fmt::Display) -> Result<T, Unreadable> {
        self.into_known()?
            .ok_or_else(|| Unreadable::new(what, "it does not exist"))
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Fact<U> {
        self.and_then(|value| Fact::Read(convert(value)))
    }

    pub fn and_then<U>(self, next: impl FnOnce(T) -> Fact<U>) -> Fact<U> {
        match self {
            Self::Read(value) => next(value),
            Self::Absent => Fact::Absent,
            Self::Unreadable(error) => Fact::Unreadable(error),
            Self::NotCollected => Fact::NotCollected,
        }
    }
}

impl<T> Fact<Vec<T>> {
    /// The items that were seen. That one is not among them says nothing: ask [`Self::lacks`].
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.list().unwrap_or_default().iter()
    }

    /// All items; `None` unless they are known.
    pub fn list(&self) -> Option<&[T]> {
        match self {
            Self::Read(items) => Some(items),
            Self::Absent => Some(&[]),
            Self::Unreadable(_) | Self::NotCollected => None,
        }
    }

    /// Whether it is known that no item fits.
    pub fn lacks(&self, fits: impl Fn(&T) -> bool) -> bool {
        self.list().is_some_and(|items| !items.iter().any(fits))
    }

    /// Whether some item was seen.
    pub fn has_items(&self) -> bool {
        self.iter().next().is_some()
    }
}

impl<T> From<Result<T, Unreadable>> for Fact<T> {
    fn from(result: Result<T, Unreadable>) -> Self {
        result.map_or_else(Self::Unreadable, Self::Read)
    }
}
