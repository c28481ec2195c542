//! A read-only client of the container runtime's gRPC socket.

pub mod messages;

use std::collections::BTreeMap;

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use node53_facts::{ErrorKind, Fact, Unreadable, formats::oci};
use tonic::{Code, Status, body::Body, metadata::MetadataValue};

use self::messages::*;
use crate::{
    view,
    view::{ANSWER_DEADLINE, View},
};

const MESSAGE_LIMIT: usize = 16 << 20;

pub struct Cri {
    pub socket: String,
    /// The process that listens, if it is in sight.
    pub peer: Option<i32>,
    pub version: Version,
    sender: http2::SendRequest<Body>,
    package: &'static str,
}

/// Absent when nothing listens there, or what listens does not speak CRI.
pub fn session<T>(
    view: &View,
    socket: &str,
    work: impl AsyncFnOnce(&Cri) -> Result<T, Unreadable>,
) -> Fact<T> {
    if let Some(silence) = view.runtime_silence.get() {
        return silence.fact();
    }
    view.root.connect(socket).and_then(|stream| {
        let talk = async {
            match Cri::start(socket, stream).await? {
                Some(cri) => work(&cri).await.map(Fact::Read),
                None => Ok(Fact::Absent),
            }
        };
        match view::block_on(async { tokio::time::timeout(ANSWER_DEADLINE, talk).await }) {
            Ok(Ok(result)) => result.unwrap_or_else(Fact::Unreadable),
            Ok(Err(_)) => {
                let cause = format!(
                    "the runtime gave no answer within {} s",
                    ANSWER_DEADLINE.as_secs()
                );
                view.runtime_silence
                    .get_or_init(|| Unreadable::of_kind(ErrorKind::TimedOut, socket, cause))
                    .fact()
            }
            Err(error) => Fact::unreadable(socket, error),
        }
    })
}

impl Cri {
    async fn start(
        socket: &str,
        stream: std::os::unix::net::UnixStream,
    ) -> Result<Option<Self>, Unreadable> {
        let stream = tokio::net::UnixStream::from_std(stream)
            .map_err(|error| Unreadable::new(socket, error))?;
        let peer = stream
            .peer_cred()
            .ok()
            .and_then(|peer| peer.pid())
            .filter(|&pid| pid > 0);
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
        let (sender, connection) =
            handshake.map_err(|error| Unreadable::new(socket, error.to_string()))?;
        tokio::spawn(connection);
        let mut cri = Self {
            socket: socket.to_owned(),
            peer,
            version: Version::default(),
            sender,
            package: "",
        };
        for package in ["runtime.v1", "runtime.v1alpha2", "runtime"] {
            cri.package = package;
            match cri
                .send(&format!("/{package}.RuntimeService/Version"), ())
                .await
            {
                Ok(version) => return Ok(Some(Self { version, ..cri })),
                Err(status) if status.code() == Code::Unimplemented => {}
                Err(status) => return Err(cri.failed("Version", &status)),
            }
        }
        Ok(None)
    }

    fn failed(&self, method: &str, status: &Status) -> Unreadable {
        Unreadable::new(
            &self.socket,
            format_args!(
                "{method}: {}",
                node53_facts::text::clip(status.message(), 200)
            ),
        )
    }

    async fn send<Q, R>(&self, path: &str, request: Q) -> Result<R, Status>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        let mut sender = self.sender.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        let mut client =
            tonic::client::Grpc::with_origin(service, http::Uri::from_static("http://localhost"))
                .max_decoding_message_size(MESSAGE_LIMIT);
        let mut request = tonic::Request::new(request);
        request
            .metadata_mut()
            .insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        let path = path
            .parse()
            .map_err(|_| Status::internal("bad method name"))?;
        Ok(client
            .unary(request, path, tonic_prost::ProstCodec::default())
            .await?
            .into_inner())
    }

    /// `None` when the object is gone.
    async fn call<Q, R>(&self, method: &str, request: Q) -> Result<Option<R>, Unreadable>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        match self
            .send(
                &format!("/{}.RuntimeService/{method}", self.package),
                request,
            )
            .await
        {
            Ok(response) => Ok(Some(response)),
            Err(status)
                if status.code() == Code::NotFound
                    || status.message().contains("No such container") =>
            {
                Ok(None)
            }
            Err(status) => Err(self.failed(method, &status)),
        }
    }

    /// Before Kubernetes 1.10, the field was a boolean.
    pub fn is_on_host_network(&self, sandbox: &SandboxStatus) -> bool {
        sandbox.linux.namespaces.options.network
            == if self.package == "runtime" {
                1
            } else {
                NAMESPACE_OF_NODE
            }
    }

    pub async fn status(&self) -> Result<StatusResponse, Unreadable> {
        Ok(self
            .call("Status", StatusRequest { verbose: true })
            .await?
            .unwrap_or_default())
    }

    pub async fn ready_sandboxes(&self) -> Result<Vec<Sandbox>, Unreadable> {
        let mut sandboxes = self
            .call::<_, Sandboxes>("ListPodSandbox", ())
            .await?
            .unwrap_or_default()
            .items;
        sandboxes.retain(|sandbox| sandbox.state == SANDBOX_READY);
        Ok(sandboxes)
    }

    /// `None` once the sandbox has stopped, and while it lacks its address. Docker's is ready before
    /// the CNI has set it up, and after the CNI has torn it down.
    pub async fn sandbox(
        &self,
        id: &str,
        verbose: bool,
    ) -> Result<Option<SandboxResponse>, Unreadable> {
        let response: Option<SandboxResponse> = self
            .call(
                "PodSandboxStatus",
                ById {
                    id: id.to_owned(),
                    verbose,
                },
            )
            .await?;
        Ok(response.filter(|SandboxResponse { status, .. }| {
            status.state == SANDBOX_READY
                && (self.is_on_host_network(status) || !status.network.ip.is_empty())
        }))
    }

    pub async fn containers(&self, sandbox: &str) -> Result<Vec<Container>, Unreadable> {
        let request = ContainersRequest {
            filter: ContainerFilter {
                sandbox_id: sandbox.to_owned(),
            },
        };
        Ok(self
            .call::<_, Containers>("ListContainers", request)
            .await?
            .unwrap_or_default()
            .items)
    }

    pub async fn container(
        &self,
        id: &str,
        verbose: bool,
    ) -> Result<Option<ContainerResponse>, Unreadable> {
        self.call(
            "ContainerStatus",
            ById {
                id: id.to_owned(),
                verbose,
            },
        )
        .await
    }

    /// The folders that make up a containerd container's root, topmost first. They outlive its
    /// process.
    pub async fn layers(&self, info: &oci::Info) -> Result<Vec<String>, Unreadable> {
        let request = SnapshotRequest {
            snapshotter: info.snapshotter.clone(),
            key: info.snapshot_key.clone(),
        };
        let response = self
            .send(
                "/containerd.services.snapshots.v1.Snapshots/Mounts",
                request,
            )
            .await;
        let response: SnapshotMounts = response.map_err(|status| self.failed("Mounts", &status))?;
        let mut layers = Vec::new();
        for mount in response.mounts {
            layers.extend(mount.source.starts_with('/').then_some(mount.source));
            for key in ["upperdir=", "lowerdir="] {
                let lists = mount
                    .options
                    .iter()
                    .filter_map(|option| option.strip_prefix(key));
                layers.extend(lists.flat_map(|list| list.split(':')).map(str::to_owned));
            }
        }
        Ok(layers)
    }
}

pub fn verbose_info(info: &BTreeMap<String, String>) -> oci::Info {
    info.get("info")
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

pub fn timestamp(nanoseconds: i64) -> Option<Timestamp> {
    (nanoseconds > 0)
        .then(|| Timestamp::from_nanosecond(nanoseconds.into()).ok())
        .flatten()
}
