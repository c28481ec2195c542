//! Accepts connections within fixed bounds. Any local user can connect, and none may starve the
//! rest.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use axum::{Router, response::IntoResponse};
use http::{HeaderValue, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, task::JoinHandle};
use tower::Service;

use super::routes::names_loopback;

const MAX_CONNECTIONS: usize = 128;
const HEADER_LIMIT: usize = 16 << 10;
/// For a request's headers, and for an idle connection.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, routes: Router) {
    let loopback_only = listener
        .local_addr()
        .is_ok_and(|address| address.ip().is_loopback());
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that idle clients cannot lock a new one out.
        if accepted.is_err() || connections.len() >= connection_limit() {
            match connections.pop_front() {
                Some(oldest) => {
                    oldest.abort();
                    let _ = oldest.await;
                }
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        let Ok((stream, _)) = accepted else { continue };
        let routes = routes.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let is_allowed = !loopback_only || names_loopback(request.headers());
            let answer = is_allowed.then(|| routes.clone().call(request));
            async move {
                let mut response = match answer {
                    Some(answer) => answer.await?,
                    None => (
                        StatusCode::FORBIDDEN,
                        "the Host header must name a loopback address\n",
                    )
                        .into_response(),
                };
                response.headers_mut().insert(
                    header::X_CONTENT_TYPE_OPTIONS,
                    HeaderValue::from_static("nosniff"),
                );
                Ok::<_, Infallible>(response)
            }
        });
        connections.push_back(tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_DEADLINE)
                .max_buf_size(HEADER_LIMIT)
                .half_close(true);
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
        }));
    }
}

/// Clients never get more than a quarter of the descriptors: the rounds need the rest.
fn connection_limit() -> usize {
    let descriptors = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)
        .map_or(1024, |limits| limits.0);
    usize::try_from(descriptors / 4)
        .unwrap_or(usize::MAX)
        .clamp(1, MAX_CONNECTIONS)
}
