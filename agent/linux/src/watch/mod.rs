//! The kernel's notices that a file, a link or a route has changed.

pub mod files;
pub mod links;

use std::os::fd::AsRawFd;

use tokio::io::{Interest, unix::AsyncFd};

#[expect(
    deprecated,
    reason = "its successor is unsafe, for a type that may change its descriptor; ours own theirs"
)]
fn readable<T: AsRawFd>(source: T) -> Option<AsyncFd<T>> {
    AsyncFd::with_interest(source, Interest::READABLE).ok()
}
