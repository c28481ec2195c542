//! Traffic control: each link's queue, and its filters by name.

use std::io;

use netlink_packet_route::{
    RouteNetlinkMessage,
    tc::{
        TcAction, TcActionAttribute, TcAttribute, TcFilterBpfOption, TcFilterFlowerOption,
        TcFilterMatchAllOption, TcFilterU32Option, TcHandle, TcMessage, TcOption,
    },
};
use node53_facts::{LinkState, Qdisc, TcFilter, text::clip};

use super::Rtnetlink;
use crate::bpf;

const INGRESS: TcHandle = TcHandle {
    major: 0xffff,
    minor: 0xfff2,
};
const EGRESS: TcHandle = TcHandle {
    major: 0xffff,
    minor: 0xfff3,
};
const FILTERS_KEPT: usize = 16;

pub(super) struct Queue {
    pub link: u32,
    pub kind: String,
    handle: TcHandle,
    is_root: bool,
    pub drops: u32,
    waiting: u32,
}

impl Queue {
    /// It queues nothing, and only holds filters.
    pub fn is_hook(&self) -> bool {
        ["clsact", "ingress"].contains(&self.kind.as_str())
    }
}

fn kind(message: &TcMessage) -> Option<String> {
    message.attributes.iter().find_map(|own| {
        if let TcAttribute::Kind(kind) = own {
            Some(kind.clone())
        } else {
            None
        }
    })
}

pub(super) fn queues() -> io::Result<Vec<Queue>> {
    Rtnetlink::list(
        RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default()),
        |reply| {
            let RouteNetlinkMessage::NewQueueDiscipline(message) = reply else {
                return None;
            };
            let (drops, waiting) =
                message
                    .attributes
                    .iter()
                    .find_map(|attribute| match attribute {
                        TcAttribute::Stats(stats) => Some((stats.drops, stats.qlen)),
                        _ => None,
                    })?;
            let (header, kind) = (
                &message.header,
                kind(&message).filter(|kind| kind != "noqueue")?,
            );
            let is_root = header.parent == TcHandle::ROOT;
            Some(Queue {
                link: header.index.cast_unsigned(),
                kind,
                handle: header.handle,
                is_root,
                drops,
                waiting,
            })
        },
    )
}

pub(super) fn describe(links: &mut [LinkState]) -> io::Result<()> {
    let queues = queues()?;
    for link in links {
        for ingress in [true, false] {
            link.filters.extend(
                bpf::tcx_programs(link.index, ingress)
                    .into_iter()
                    .map(|id| TcFilter {
                        ingress,
                        kind: "tcx".to_owned(),
                        name: Some(bpf::program_name(id)),
                        priority: None,
                        parent: None,
                    }),
            );
        }
        for queue in queues.iter().filter(|queue| queue.link == link.index) {
            let parents = match queue.kind.as_str() {
                "clsact" => vec![INGRESS, EGRESS],
                "ingress" => vec![INGRESS],
                _ if queue.is_root => vec![queue.handle],
                _ => Vec::new(),
            };
            for parent in parents.into_iter().filter(|parent| parent.major != 0) {
                link.filters.extend(filters(link.index, parent)?);
            }
            if queue.is_root {
                link.qdisc = Some(Qdisc {
                    kind: queue.kind.clone(),
                    waiting: queue.waiting,
                });
            }
        }
        link.filters.truncate(FILTERS_KEPT);
    }
    Ok(())
}

/// One for each priority. The kernel lists a filter's tables and entries one by one.
fn filters(link: u32, parent: TcHandle) -> io::Result<Vec<TcFilter>> {
    let mut request = TcMessage::with_index(link.cast_signed());
    request.header.parent = parent;
    let mut filters = Rtnetlink::list(RouteNetlinkMessage::GetTrafficFilter(request), |reply| {
        let RouteNetlinkMessage::NewTrafficFilter(message) = reply else {
            return None;
        };
        let name = message
            .attributes
            .iter()
            .find_map(|attribute| match attribute {
                TcAttribute::Options(options) => options.iter().find_map(name),
                _ => None,
            });
        Some(TcFilter {
            ingress: parent == INGRESS,
            kind: kind(&message)?,
            name: name.map(|name| clip(&name, 64)),
            priority: Some((message.header.info >> 16) as u16),
            parent: (parent.major != INGRESS.major).then_some(parent.major),
        })
    })?;
    filters.sort_by_key(|filter| (filter.priority, filter.name.is_none()));
    filters.dedup_by_key(|filter| filter.priority);
    Ok(filters)
}

fn name(option: &TcOption) -> Option<String> {
    match option {
        TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => Some(name.clone()),
        TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => Some(bpf::program_name(*id)),
        TcOption::U32(TcFilterU32Option::Action(actions))
        | TcOption::MatchAll(TcFilterMatchAllOption::Action(actions))
        | TcOption::Flower(TcFilterFlowerOption::Actions(actions)) => {
            actions.iter().find_map(action_kind)
        }
        _ => None,
    }
}

fn action_kind(action: &TcAction) -> Option<String> {
    action.attributes.iter().find_map(|own| {
        if let TcActionAttribute::Kind(kind) = own {
            Some(kind.clone())
        } else {
            None
        }
    })
}
