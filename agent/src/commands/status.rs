use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;

use super::{give_up, print_report};
use crate::{
    cli::Status,
    publish::http::{Holder, holder_of},
    report::Report,
};

const DEADLINE: Duration = Duration::from_secs(5);
const REPORT_LIMIT: usize = 8 << 20;

pub async fn run(options: Status) -> u8 {
    let mut address = options.address;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    match tokio::time::timeout(DEADLINE, fetch(address)).await.unwrap_or_else(|_| Err("no answer within 5 s".into())) {
        Ok(report) => print_report(&report, &options.verdict),
        Err(error) => give_up(format_args!("no report from a daemon at {address}: {error}; `node53 check` needs none")),
    }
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
