//! Asks the daemon on this machine, over HTTP.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;

use crate::publish::http::{Holder, holder_of};

const DEADLINE: Duration = Duration::from_secs(5);
const REPLY_LIMIT: usize = 8 << 20;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Where a daemon that listens at `address` is reached.
pub fn reached_at(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

pub async fn get<T: DeserializeOwned>(address: SocketAddr, path: &str) -> Result<T, Error> {
    tokio::time::timeout(DEADLINE, fetch(address, path))
        .await
        .unwrap_or_else(|_| Err("no answer within 5 s".into()))
}

async fn fetch<T: DeserializeOwned>(address: SocketAddr, path: &str) -> Result<T, Error> {
    let holder = holder_of(address);
    if let Holder::Stranger { uid } = holder {
        return Err(format!(
            "uid {uid} holds that port, and only root's report or your own is believed"
        )
        .into());
    }
    let stream = tokio::net::TcpStream::connect(address).await?;
    if holder_of(address) != holder {
        return Err("the port changed hands meanwhile".into());
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = http::Request::get(path).header(http::header::HOST, address.to_string());
    let response = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(serde_json::from_slice(
        &Limited::new(response.into_body(), REPLY_LIMIT)
            .collect()
            .await?
            .to_bytes(),
    )?)
}
