//! `bare-axum ADDRESS FOLDER`: serves the files `healthz` and `metrics` from memory, on one thread
//! like the agent.

use std::error::Error;

use axum::{Router, body::Bytes, routing::get};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, folder] = &arguments[..] else {
        return Err("usage: bare-axum ADDRESS FOLDER".into());
    };
    let mut routes = Router::new();
    for name in ["healthz", "metrics"] {
        let body = Bytes::from(std::fs::read(format!("{folder}/{name}"))?);
        routes = routes.route(&format!("/{name}"), get(async move || body));
    }
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).await?)
}
