//! The port is above 1024, so any local user can take it first.

use std::{io, net::SocketAddr, time::Duration};

use axum::Router;
use node53_diagnose::report::AGENT_VERSION;
use node53_facts::{Protocol, Socket};
use node53_linux::{collect::sockets, view::Netns};
use tokio::net::TcpListener;

use super::listener::serve;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Holder {
    /// Nothing on this host listens there.
    Nobody,
    /// Root, or the user who runs this process; with the socket's inode.
    Trusted(u64),
    Stranger {
        uid: u32,
    },
}

pub fn holder_of(address: SocketAddr) -> Holder {
    let wanted = address.ip().to_canonical();
    let is_local = std::net::UdpSocket::bind((wanted, 0)).is_ok();
    let covers = |socket: &&Socket| {
        let own = socket.address.to_canonical();
        let has_family =
            own.is_ipv4() == wanted.is_ipv4() || (own.is_ipv6() && socket.v6_only != Some(true));
        socket.protocol == Protocol::Tcp
            && has_family
            && (own == wanted || own.is_unspecified() || wanted.is_unspecified())
    };
    let sockets = sockets::on_ports(&Netns::own(), &[address.port()].into());
    let is_trusted = |socket: &Socket| [0, nix::unistd::geteuid().as_raw()].contains(&socket.uid);
    match sockets
        .iter()
        .filter(covers)
        .min_by_key(|socket| is_trusted(socket))
        .filter(|_| is_local)
    {
        Some(socket) if is_trusted(socket) => Holder::Trusted(socket.inode),
        Some(socket) => Holder::Stranger { uid: socket.uid },
        None => Holder::Nobody,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct ListenError {
    address: SocketAddr,
    cause: io::Error,
}

/// Fails for a wrong address, or beside a second daemon. Another user's hold on the port only
/// delays the serving.
pub async fn start(address: SocketAddr, routes: Router) -> Result<(), ListenError> {
    let bound = match TcpListener::bind(address).await {
        Ok(listener) => Some(listener),
        Err(cause) => {
            let holder = holder_of(address);
            if cause.kind() != io::ErrorKind::AddrInUse || matches!(holder, Holder::Trusted(_)) {
                return Err(ListenError { address, cause });
            }
            tracing::warn!(%address, ?holder, "another user holds the port; inspecting and publishing go on without it");
            None
        }
    };
    let announce = move |listener: TcpListener| {
        tracing::info!(version = AGENT_VERSION, address = %listener.local_addr().unwrap_or(address), "listening");
        listener
    };
    let mut listener = bound.map(announce);
    tokio::spawn(async move {
        loop {
            if let Some(listener) = listener {
                return serve(listener, routes).await;
            }
            tokio::time::sleep(RETRY).await;
            listener = TcpListener::bind(address).await.ok().map(announce);
        }
    });
    Ok(())
}
