//! What `preview` reads: the user's files, and the cluster that they are for.

pub mod files;
pub mod live;
#[cfg(test)]
mod tests;
