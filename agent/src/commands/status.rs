use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;

use super::{UNKNOWN, complain, give_up, look, print, print_report};
use crate::{
    cli::{Output, Status},
    fleet::{Connection, remote::logs::NodeLogs},
    incidents::{RESTING_REFRESH, archive},
    publish::http::{Holder, holder_of},
    report::Report,
    text::span,
};

const DEADLINE: Duration = Duration::from_secs(5);
const REPORT_LIMIT: usize = 8 << 20;

pub async fn run(options: Status) -> u8 {
    if let Some(node) = &options.node {
        return of_node(node, &options).await.unwrap_or_else(give_up);
    }
    let mut address = options.address;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    match tokio::time::timeout(DEADLINE, fetch(address)).await.unwrap_or_else(|_| Err("no answer within 5 s".into())) {
        Ok(report) => print_report(&report, &options.verdict),
        Err(error) => give_up(format_args!("no report from a daemon at {address}: {error}; `node53 check` needs none")),
    }
}

async fn of_node(node: &str, options: &Status) -> Result<u8, String> {
    let connection = Connection::open(&(&options.cluster).into())?;
    let logs = NodeLogs::open(&connection, node, &options.files.state_dir, "status").await?;
    let report = archive::report(&logs, None).await?;
    let age = jiff::Timestamp::now().duration_since(report.checked_at);
    let is_abandoned = age.as_secs() > (RESTING_REFRESH * 2).as_secs().cast_signed();
    let outdated = logs
        .contradiction(&report)
        .or_else(|| is_abandoned.then(|| "The agent has stopped, or cannot write to its disk".to_owned()));
    let note = format!(
        "This report is {} old, from {:.0}. {}.",
        span(age),
        report.checked_at,
        outdated.as_deref().unwrap_or("The agent writes a new one when its verdict changes")
    );
    let code = print_report(&report, &options.verdict);
    match options.verdict.output {
        Output::Text => _ = print(&look().wrapped(&format!("\n{note}"))),
        Output::Json | Output::Line => complain(note),
    }
    Ok(if outdated.is_some() { UNKNOWN } else { code })
}

async fn fetch(address: SocketAddr) -> Result<Report, Box<dyn std::error::Error + Send + Sync>> {
    let holder = holder_of(address);
    if let Holder::Stranger { uid } = holder {
        return Err(format!("uid {uid} holds that port, and only root's report or your own is believed").into());
    }
    let stream = tokio::net::TcpStream::connect(address).await?;
    if holder_of(address) != holder {
        return Err("the port changed hands meanwhile".into());
    }
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = http::Request::get("/v1/report").header(http::header::HOST, address.to_string());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(serde_json::from_slice(&Limited::new(response.into_body(), REPORT_LIMIT).collect().await?.to_bytes())?)
}
