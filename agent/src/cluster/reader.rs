//! The cluster's facts, read rarely: every node's agent shares one API server.

use std::time::{Duration, Instant};

use super::{Api, ApiError, Node, client::within};
use crate::{
    backoff::{Backoff, jittered},
    facts::{Cluster, Fact, NodeObject},
    view::READ_DEADLINE,
};

const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Reader {
    node: Cached<NodeObject>,
}

impl Reader {
    /// `watched` is the Node as a running watch last saw it.
    pub async fn read(&mut self, api: &Fact<Api>, node_name: &str, watched: Option<NodeObject>) -> Cluster {
        let api = match api {
            Fact::Read(api) => api,
            Fact::Absent => return Cluster::unread("the API server", "this host has no credentials for one"),
            Fact::Unreadable(error) => return Cluster::unread(&error.what, &error.cause),
        };
        let node = async {
            let path = Node::path(node_name).ok_or_else(|| ApiError::new("that is not a valid node name"))?;
            Ok(api.get::<Node>(&path).await?.facts())
        };
        if let Some(node) = watched {
            self.node.store("", Ok(node));
        }
        Cluster { node: self.node.get(&format!("Node {node_name}"), node).await }
    }
}

struct Cached<T> {
    fact: Fact<T>,
    due: Option<Instant>,
    backoff: Backoff,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { fact: Fact::Absent, due: None, backoff: Backoff::new(Duration::from_secs(10), MAX_AGE) }
    }
}

impl<T: Clone> Cached<T> {
    async fn get(&mut self, what: &str, request: impl Future<Output = Result<T, ApiError>>) -> Fact<T> {
        if self.due.is_none_or(|due| due <= Instant::now()) {
            self.store(what, within(READ_DEADLINE, request).await);
        }
        self.fact.clone()
    }

    fn store(&mut self, what: &str, result: Result<T, ApiError>) {
        let wait = match &result {
            Ok(_) => {
                self.backoff.reset();
                jittered(MAX_AGE)
            }
            Err(error) => self.backoff.next(error.retry_after),
        };
        self.due = Some(Instant::now() + wait);
        self.fact = match result {
            Ok(value) => Fact::Read(value),
            Err(error) if error.is_not_found() => Fact::Absent,
            Err(error) => Fact::unreadable(format_args!("{what} from the API server"), error),
        };
    }
}
