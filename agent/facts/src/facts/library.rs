//! The resolver library that a program looks names up with.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The stub resolver that a program looks names up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Library {
    Glibc,
    Musl,
    /// It does not repeat a truncated query over TCP.
    #[serde(rename = "musl-before-1.2.4")]
    OldMusl,
    Go,
}

impl Library {
    pub const CURRENT: [Self; 3] = [Self::Glibc, Self::Musl, Self::Go];

    pub fn is_musl(self) -> bool {
        matches!(self, Self::Musl | Self::OldMusl)
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
            Self::OldMusl => "musl before 1.2.4",
            Self::Go => "Go's resolver",
        })
    }
}
