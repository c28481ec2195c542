//! Every node, listed once and then kept up to date by a watch.

use std::{
    cell::{Ref, RefCell},
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    RequestError,
    connection::{Connection, encode},
    member::Member,
};
use crate::cluster::{ApiError, Node, backoff::Backoff};

const WATCH_LIFETIME: Duration = Duration::from_secs(240);

pub struct Roster {
    /// Sorted by name.
    members: RefCell<Vec<Member>>,
    version: RefCell<String>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Node,
}

impl Roster {
    pub async fn list(connection: &Connection) -> Result<Self, RequestError> {
        let mut members = Vec::new();
        let version = connection
            .list("nodes", &connection.nodes_path(), |node| {
                members.push(Member::of(&node))
            })
            .await?;
        members.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(Self {
            members: members.into(),
            version: version.into(),
        })
    }

    pub fn members(&self, now: Timestamp) -> Ref<'_, Vec<Member>> {
        self.members
            .borrow_mut()
            .iter_mut()
            .for_each(|member| member.expire(now));
        self.members.borrow()
    }

    /// Outlasts an outage of the server, which goes to `warn`. Returns only a refusal.
    pub async fn follow(&self, connection: &Connection, warn: impl Fn(String)) -> RequestError {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        loop {
            let path = format!(
                "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                connection.nodes_path(),
                WATCH_LIFETIME.as_secs(),
                encode(&self.version.borrow())
            );
            let watch = connection.api.watch(&path, |line| self.apply(line));
            let ended = tokio::time::timeout(WATCH_LIFETIME + Duration::from_secs(15), watch).await;
            tokio::time::sleep(backoff.next(None)).await;
            match ended {
                Ok(Ok(())) => backoff.reset(),
                Ok(Err(error))
                    if matches!(
                        error.status,
                        Some(StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED)
                    ) =>
                {
                    return connection.failure("watch", "nodes", error);
                }
                _ => match Self::list(connection).await {
                    Ok(fresh) => {
                        self.members.swap(&fresh.members);
                        self.version.swap(&fresh.version);
                    }
                    Err(error) => warn(format!("the view is out of date: {error}")),
                },
            }
        }
    }

    /// An error event holds no Node, and so ends the watch.
    fn apply(&self, line: &[u8]) -> Result<(), ApiError> {
        let Event { kind, object } = serde_json::from_slice(line).map_err(ApiError::new)?;
        let (mut members, member) = (self.members.borrow_mut(), Member::of(&object));
        match (
            kind.as_str(),
            members.binary_search_by(|known| known.name.cmp(&member.name)),
        ) {
            ("ADDED" | "MODIFIED", Ok(at)) => members[at] = member,
            ("ADDED" | "MODIFIED", Err(at)) => members.insert(at, member),
            ("DELETED", Ok(at)) => drop(members.remove(at)),
            ("DELETED" | "BOOKMARK", _) => {}
            _ => return Err(ApiError::new("the server ended the watch")),
        }
        self.version.replace(object.metadata.resource_version);
        Ok(())
    }
}
