//! What the cluster's DNS lacks, as the API server shows it. That takes no agent.

use std::fmt;

use jiff::Timestamp;
use node53_facts::{
    WorkloadFault,
    text::{escaped, quote},
};
use serde::Serialize;

use super::{Connection, Member, Roster};
use crate::cluster::{ApiError, dns_service, endpoints, workload};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub message: String,
    pub command: Option<String>,
}

impl Obstacle {
    fn new(message: impl fmt::Display, command: Option<String>) -> Self {
        let mut message = escaped(message.to_string());
        message[..1].make_ascii_uppercase();
        Self { message, command }
    }
}

/// Asks nothing while some node has its names resolved and none misses the DNS pods: a cloud can
/// serve cluster DNS with no pod at all.
pub async fn obstacles(connection: &Connection, roster: &Roster) -> Vec<Obstacle> {
    let any = |fits: fn(&Member) -> bool| roster.members(Timestamp::now()).iter().any(fits);
    let is_missed = any(|own| matches!(own.cause(), Some("DnsNoEndpoints" | "DnsPodsMissing")));
    if !is_missed && any(|own| own.status.is_healthy()) {
        return Vec::new();
    }
    read(connection).await.unwrap_or_else(|error| {
        Vec::from_iter(is_missed.then(|| {
            Obstacle::new(
                format_args!("the DNS Deployment was not read: {error}"),
                None,
            )
        }))
    })
}

async fn read(connection: &Connection) -> Result<Vec<Obstacle>, ApiError> {
    let (api, mut found) = (&connection.api, Vec::new());
    let namespace = match dns_service::service(api, &[]).await {
        Ok(service) => match endpoints::read(api, &service, &mut false).await {
            Ok((endpoints, _)) if endpoints.iter().any(|own| own.ready) => return Ok(found),
            _ => service.namespace,
        },
        Err(error) if error.is_not_found() => {
            found.push(Obstacle::new("kube-system has no DNS Service", None));
            "kube-system".to_owned()
        }
        Err(error) => return Err(error),
    };
    for fault in workload::faults(api, &namespace).await? {
        let command = match &fault {
            WorkloadFault::ScaledToZero { deployment } => Some(format!(
                "{} -n {} scale deployment {} --replicas=2",
                connection.kubectl,
                quote(&namespace),
                quote(deployment)
            )),
            _ => None,
        };
        found.push(Obstacle::new(fault, command));
    }
    Ok(found)
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.command
            .as_ref()
            .map_or(Ok(()), |command| write!(f, "; run `{command}`"))
    }
}
