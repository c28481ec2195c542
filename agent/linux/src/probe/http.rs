//! Repeats one of kubelet's HTTP probes.

use std::net::SocketAddr;

use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use node53_facts::{Outcome, secrets::Redactor, text::clip};
use tokio::net::TcpStream;

/// CoreDNS names the plugins that are not ready.
const BODY_BYTES: usize = 80;

pub async fn get(stream: TcpStream, target: SocketAddr, path: &str) -> Outcome {
    exchange(stream, target, path)
        .await
        .unwrap_or_else(|| Outcome::BadReply("it is not HTTP".to_owned()))
}

async fn exchange(stream: TcpStream, target: SocketAddr, path: &str) -> Option<Outcome> {
    let request = Request::get(path)
        .header(header::HOST, target.to_string())
        .header(header::CONNECTION, "close");
    let request = request
        .header(header::USER_AGENT, "node53")
        .body(Empty::<Bytes>::new())
        .ok()?;
    let (mut sender, connection) = http1::Builder::new()
        .max_buf_size(16 << 10)
        .handshake(TokioIo::new(stream))
        .await
        .ok()?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await.ok()?;
    let status = response.status().as_u16();
    let start = match status {
        ..400 => None,
        _ => response
            .into_body()
            .frame()
            .await
            .and_then(|frame| frame.ok()?.into_data().ok()),
    };
    let text = String::from_utf8_lossy(start.as_deref().unwrap_or_default());
    let line = Redactor::without_inputs().log_line(text.lines().next().unwrap_or_default());
    Some(Outcome::Http {
        status,
        body: clip(&line, BODY_BYTES),
    })
}
