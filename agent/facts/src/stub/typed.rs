//! A lookup of one record type, as `res_search` and Go's `LookupSRV` make it.

use super::{Pending, Query, Resolution, Session, can_be_sent, dots, under};
use crate::facts::{NOERROR, NXDOMAIN, Protocol, RecordKind};

/// Each name of the search list in turn, until one has such a record. musl uses no search list here.
pub fn look_up(session: &mut Session, name: &str, kind: RecordKind) -> Result<Resolution, Pending> {
    let (config, bare) = (session.config, name.trim_end_matches('.'));
    let domains = config
        .search
        .iter()
        .filter(|_| bare == name && !session.library.is_musl());
    let mut names: Vec<String> = domains.map(|domain| under(bare, domain)).collect();
    names.insert(
        if dots(bare) >= config.ndots {
            0
        } else {
            names.len()
        },
        bare.to_owned(),
    );
    let mut resolution = Resolution::NotFound;
    'names: for name in names.into_iter().filter(|name| can_be_sent(name)) {
        for &server in config
            .nameservers
            .iter()
            .cycle()
            .take(config.nameservers.len() * config.attempts)
        {
            let mut query = Query {
                name: name.clone(),
                kind,
                server,
                protocol: config.protocol,
                edns: config.edns,
            };
            let mut reply = session
                .ask(std::slice::from_ref(&query), config.timeout)?
                .remove(0);
            if reply.is_truncated {
                query.protocol = Protocol::Tcp;
                reply = session.ask(&[query], config.timeout)?.remove(0);
            }
            match reply.code() {
                Some(NOERROR) if !reply.records.is_empty() => {
                    return Ok(Resolution::Records {
                        name,
                        records: reply.records,
                    });
                }
                Some(NOERROR) if !reply.addresses.is_empty() => {
                    return Ok(Resolution::Found {
                        name,
                        addresses: reply.addresses,
                    });
                }
                Some(NOERROR | NXDOMAIN) => continue 'names,
                _ => {}
            }
        }
        resolution = Resolution::TryAgain;
    }
    Ok(resolution)
}
