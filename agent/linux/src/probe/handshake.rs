//! Shakes hands with the API server as a pod does. It sends no request and no token.

use std::{
    io::{self, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use node53_facts::{Fact, Pod, RefusalKind, Unreadable};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, RootCertStore,
    crypto::ring,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::view::{Netns, View};

const WAIT: Duration = Duration::from_millis(700);
const SUBJECT: &str = "the API server's certificate";

/// Absent if the pod's CA vouches for the server at that address.
pub fn test(
    view: &View,
    netns: &Netns,
    kubelet_folder: &str,
    pod: &Pod,
    server: SocketAddr,
) -> Fact<RefusalKind> {
    let tried =
        pods_ca(view, kubelet_folder, pod).and_then(|ca| netns.enter(|| shake_hands(&ca, server)));
    match tried {
        Err(error) => error.fact(),
        Ok(Ok(())) => Fact::Absent,
        Ok(Err(error)) => {
            refusal(&error).map_or_else(|| Fact::unreadable(SUBJECT, error), Fact::Read)
        }
    }
}

/// A ServiceAccount's volume is the one that also has the file `namespace`.
fn pods_ca(view: &View, kubelet_folder: &str, pod: &Pod) -> Result<Vec<u8>, Unreadable> {
    let what = "the DNS pod's ca.crt";
    let of_kind = |kind| {
        view.root.glob(&format!(
            "{kubelet_folder}/pods/{}/volumes/kubernetes.io~{kind}/*",
            pod.uid
        ))
    };
    let paths = ["projected", "secret"].map(of_kind);
    let mut volumes = paths
        .iter()
        .flat_map(Fact::iter)
        .filter_map(|path| view.root.beneath(path).ok());
    let volume = volumes.find(|volume| volume.exists("namespace"));
    volume
        .map_or(Fact::Absent, |volume| volume.bytes("ca.crt"))
        .required(what)
}

fn shake_hands(ca: &[u8], server: SocketAddr) -> io::Result<()> {
    let mut roots = RootCertStore::empty();
    if roots
        .add_parsable_certificates(CertificateDer::pem_slice_iter(ca).flatten())
        .0
        == 0
    {
        return Err(io::Error::other(
            "the pod's ca.crt has no certificate that node53 can use",
        ));
    }
    #[allow(
        deprecated,
        reason = "the API client has ring too, and this connection carries no secret"
    )]
    let provider = ring::default_provider();
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tls =
        ClientConnection::new(Arc::new(config), server.ip().into()).map_err(io::Error::other)?;
    let mut stream = TcpStream::connect_timeout(&server, WAIT)?;
    stream.set_read_timeout(Some(WAIT))?;
    tls.complete_io(&mut stream)?;
    tls.send_close_notify();
    tls.write_tls(&mut stream)?;
    stream.flush()
}

/// Only the flaws that Go refuses too: rustls is stricter about a certificate's form.
fn refusal(error: &io::Error) -> Option<RefusalKind> {
    let rustls::Error::InvalidCertificate(flaw) = error.get_ref()?.downcast_ref()? else {
        return None;
    };
    Some(match flaw {
        CertificateError::NotValidForNameContext { .. } => RefusalKind::CertificateLacksAddress,
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            RefusalKind::CertificateOfOtherCa
        }
        CertificateError::ExpiredContext { .. } => RefusalKind::CertificateExpired,
        CertificateError::NotValidYetContext { .. } => RefusalKind::CertificateNotYetValid,
        _ => return None,
    })
}
