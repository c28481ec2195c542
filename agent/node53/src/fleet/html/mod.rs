//! The fleet as one page that loads nothing. Its script builds it from the JSON, and sets only
//! text.

use jiff::Timestamp;
use serde_json::json;

use super::Overview;

const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("filter.js"),
    include_str!("page.js")
);

pub fn render(overview: &Overview, now: Timestamp) -> String {
    let wording = json!({
        "takenAt": format!("{now:.0}"),
        "remarks": overview.groups.iter().map(|group| group.remark()).collect::<Vec<_>>(),
        "unreached": overview.unreached.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "dnsWorkload": overview.dns_workload.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "oddities": overview.odd_ones_out.iter().map(ToString::to_string).collect::<Vec<_>>(),
    });
    // With no `<`, nothing in the data can end its element.
    let data = serde_json::to_string(&(overview, wording))
        .unwrap_or_default()
        .replace('<', "\\u003c");
    format!(
        include_str!("page.html"),
        nonce = format_args!("{:032x}", fastrand::u128(..)),
        style = include_str!("page.css"),
        data = data,
        script = SCRIPT,
    )
}
