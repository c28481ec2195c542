//! Requests with a deadline and a size limit, into structs that hold only what is used.

use std::{fmt, time::Duration};

use http::{Method, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use kube::client::Body;
use node53_facts::{Cause, ErrorKind, Fact, Unreadable, text::clip};
use serde::de::DeserializeOwned;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(10);
/// Above etcd's limit for one object.
const OBJECT_LIMIT: usize = 4 << 20;

/// However slow a server is, its kernel takes a connection at once.
const CONNECT_DEADLINE: Duration = Duration::from_secs(1);
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
const PAGE_LIMIT: usize = 12 << 20;

pub struct Credentials {
    pub config: kube::Config,
    /// Whose they are, in words.
    pub identity: String,
    /// Changes when any of the files does, as when a certificate rotates.
    pub fingerprint: u64,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub identity: String,
    pub fingerprint: u64,
    /// The server's, or its proxy's.
    url: Uri,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
    pub message: String,
    /// The reply was a Status object, and not the words of a proxy or of a kubelet behind the
    /// server.
    pub is_from_api_server: bool,
    /// Nothing took the connection, or answered on it.
    pub(super) is_silence: bool,
}

impl ApiError {
    pub fn new(message: impl fmt::Display) -> Self {
        let message = clip(&message.to_string(), 300);
        Self {
            status: None,
            retry_after: None,
            message,
            is_from_api_server: false,
            is_silence: false,
        }
    }

    pub fn with_status(status: StatusCode) -> Self {
        Self {
            status: Some(status),
            ..Self::new("the server gave no reason")
        }
    }

    pub fn silence(message: impl fmt::Display) -> Self {
        Self {
            is_silence: true,
            ..Self::new(message)
        }
    }

    /// The innermost cause: the outer ones only say which library failed.
    fn from_cause(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source())
            .last()
            .unwrap_or(error);
        let is_silence = cause.downcast_ref::<std::io::Error>().is_some_and(|error| {
            use std::io::ErrorKind::*;
            matches!(
                error.kind(),
                ConnectionRefused
                    | ConnectionReset
                    | HostUnreachable
                    | NetworkUnreachable
                    | TimedOut
                    | UnexpectedEof
            )
        });
        Self {
            is_silence,
            ..Self::new(cause)
        }
    }

    /// The library's error for a credential plugin quotes that plugin's environment and output.
    pub fn of_library(error: &kube::Error) -> Self {
        match error {
            kube::Error::Auth(_) => Self::new("the credential plugin or token failed"),
            other => Self::from_cause(other),
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }
}

impl Cause for ApiError {
    fn error_kind(&self) -> ErrorKind {
        // A load balancer speaks for a server that is down.
        let is_down = self.is_silence || self.status.is_some_and(|status| status.is_server_error());
        if is_down {
            ErrorKind::Unreachable
        } else {
            ErrorKind::Other
        }
    }
}

impl std::error::Error for ApiError {}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{status}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl Api {
    /// Blocks while a credential plugin runs, and needs a tokio context.
    pub fn new(credentials: Credentials) -> Result<Self, Unreadable> {
        let Credentials {
            mut config,
            identity,
            fingerprint,
        } = credentials;
        // The caller backs off; retries down here would hide 429s from it.
        config.default_retry = false;
        if config.cluster_url.scheme().is_none() {
            // As client-go takes `host:port`.
            let has_tls = config.root_cert.is_some() || config.accept_invalid_certs;
            let url = format!(
                "{}://{}",
                if has_tls { "https" } else { "http" },
                config.cluster_url
            )
            .parse();
            config.cluster_url =
                url.map_err(|_| Unreadable::new(&identity, "its server is not a URL"))?;
        }
        if config.cluster_url.scheme_str() == Some("http") {
            // Else kube-rs insists on the host's CA store, which it will not use.
            config.root_cert.get_or_insert_default();
        }
        // Each request has a deadline of its own, with a clearer message.
        config.connect_timeout = Some(DEADLINE * 2);
        config.headers.push((
            header::USER_AGENT,
            header::HeaderValue::from_static(concat!("node53/", env!("CARGO_PKG_VERSION"))),
        ));
        let url = config
            .proxy_url
            .clone()
            .unwrap_or_else(|| config.cluster_url.clone());
        match kube::Client::try_from(config) {
            Ok(client) => Ok(Self {
                client,
                identity,
                fingerprint,
                url,
            }),
            Err(error) => Err(Unreadable::new(identity, ApiError::of_library(&error))),
        }
    }

    /// The host and the port that its requests go to.
    pub fn authority(&self) -> String {
        let host = self.url.host().unwrap_or_default();
        self.url
            .port()
            .map_or(host.to_owned(), |port| format!("{host}:{port}"))
    }

    /// Tells a server that is slow from one that is gone or cut off.
    pub async fn takes_connections(&self) -> bool {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self
            .url
            .port_u16()
            .unwrap_or(if self.url.scheme_str() == Some("https") {
                443
            } else {
                80
            });
        matches!(
            tokio::time::timeout(
                CONNECT_DEADLINE,
                tokio::net::TcpStream::connect((host, port))
            )
            .await,
            Ok(Ok(_))
        )
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, ApiError> {
        let content_type = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type);
        let body = body.map_or_else(Body::empty, |json| json.to_string().into_bytes().into());
        let sent = self
            .client
            .send(request.body(body).map_err(ApiError::new)?)
            .await;
        let response = sent.map_err(|error| ApiError::of_library(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let seconds = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let reply: Value = read_json(response, OBJECT_LIMIT).await.unwrap_or_default();
        Err(ApiError {
            status: Some(status),
            retry_after: seconds.map(Duration::from_secs),
            is_from_api_server: reply["kind"] == "Status",
            ..ApiError::new(
                reply["message"]
                    .as_str()
                    .unwrap_or("the server gave no reason"),
            )
        })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        within(DEADLINE, async {
            read_json(self.send(method, path, body).await?, OBJECT_LIMIT).await
        })
        .await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.call(Method::GET, path, None).await
    }

    /// For evidence that a diagnosis can do without.
    pub async fn fact<T: DeserializeOwned>(&self, what: &str, path: &str) -> Fact<T> {
        let read = async { read_json(self.send(Method::GET, path, None).await?, PAGE_LIMIT).await };
        match within(DEADLINE, read).await {
            Ok(value) => Fact::Read(value),
            Err(error) if error.is_not_found() => Fact::Absent,
            Err(error) => Fact::unreadable(format_args!("{what} from the API server"), error),
        }
    }

    /// The items of a list, likewise.
    pub async fn items<T: DeserializeOwned>(&self, what: &str, path: &str) -> Fact<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        self.fact::<List<T>>(what, path)
            .await
            .map(|list| list.items.unwrap_or_default())
    }

    /// For a page of a list, which may be large and slow.
    pub async fn get_page<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        within(PAGE_DEADLINE, async {
            read_json(self.send(Method::GET, path, None).await?, PAGE_LIMIT).await
        })
        .await
    }

    /// For a file that kubelet serves.
    pub async fn bytes(&self, path: &str, limit: usize) -> Result<Vec<u8>, ApiError> {
        let response = within(DEADLINE, self.send(Method::GET, path, None)).await?;
        within(PAGE_DEADLINE, read_bytes(response, limit)).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        path: &str,
        patch: &Value,
    ) -> Result<T, ApiError> {
        self.call(Method::PATCH, path, Some(patch)).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        self.call(Method::POST, path, Some(object)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value, ApiError> {
        self.call(Method::DELETE, path, None).await
    }

    /// For a call that upgrades its connection.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Hands each line of a watch to `on_line` until the server ends it.
    pub async fn watch(
        &self,
        path: &str,
        mut on_line: impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let mut body = within(DEADLINE, self.send(Method::GET, path, None))
            .await?
            .into_body();
        let mut pending = Vec::new();
        while let Some(frame) = body.frame().await {
            pending.extend(
                frame
                    .map_err(|error| ApiError::from_cause(&error))?
                    .into_data()
                    .unwrap_or_default(),
            );
            while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
                on_line(&pending[..end])?;
                pending = pending.split_off(end + 1);
            }
            if pending.len() > OBJECT_LIMIT {
                return Err(ApiError::new("an object is larger than the limit of 4 MiB"));
            }
        }
        Ok(())
    }
}

pub(super) async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let silent = |_| {
        Err(ApiError::silence(format_args!(
            "no answer within {}",
            humantime::format_duration(deadline)
        )))
    };
    tokio::time::timeout(deadline, request)
        .await
        .unwrap_or_else(silent)
}

async fn read_bytes(response: Response<Body>, limit: usize) -> Result<Vec<u8>, ApiError> {
    let (mut body, mut bytes) = (response.into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(
            &frame
                .map_err(|error| ApiError::from_cause(&error))?
                .into_data()
                .unwrap_or_default(),
        );
        if bytes.len() > limit {
            let error = ApiError::new(format_args!(
                "the reply is larger than the limit of {} MiB",
                limit >> 20
            ));
            return Err(ApiError {
                status: Some(StatusCode::PAYLOAD_TOO_LARGE),
                ..error
            });
        }
    }
    Ok(bytes)
}

async fn read_json<T: DeserializeOwned>(
    response: Response<Body>,
    limit: usize,
) -> Result<T, ApiError> {
    serde_json::from_slice(&read_bytes(response, limit).await?)
        .map_err(|error| ApiError::new(format_args!("the reply is not the expected JSON: {error}")))
}
