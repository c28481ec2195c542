//! Loads a kubeconfig through the view, so that kube-rs itself opens no path that the file names.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{AuthInfo, ExecInteractiveMode, Kubeconfig};
use node53_facts::{
    Fact, Unreadable, formats,
    text::{absolute, parent},
};
use node53_linux::view::{Root, View};

use super::Credentials;

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const PLUGIN_FOLDERS: &[&str] = &[
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];

impl Credentials {
    /// `--kubeconfig`, else the pod's service account, else kubelet's own.
    pub fn find(view: Option<&View>, given: Option<&str>, kubelets: Option<&str>) -> Fact<Self> {
        let own = match Root::own() {
            Ok(root) => root,
            Err(error) => return Fact::unreadable("/", error),
        };
        if let Some(path) = given {
            let path = std::path::absolute(path).map_or_else(
                |_| path.to_owned(),
                |path| path.to_string_lossy().into_owned(),
            );
            return Loader::new(&own, &path, true)
                .load(format!("the kubeconfig {path}"))
                .into();
        }
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && own.exists(SERVICE_ACCOUNT_TOKEN)
        {
            return Self::of_the_pod(view, kubelets).into();
        }
        let Some((view, path)) = view
            .zip(kubelets)
            .filter(|(view, path)| !view.root.metadata(path).is_absent())
        else {
            return Fact::Absent;
        };
        if let Some(uid) = view.placement.untrusted_owner {
            let cause = format!(
                "kubelet belongs to uid {uid}; root uses its credentials only with --kubelet-user \
                 {uid}"
            );
            return Fact::unreadable(path, cause);
        }
        let identity = match view.owner_uid {
            0 => format!("kubelet's credentials in {path}"),
            uid => format!("the credentials of uid {uid}'s kubelet in {path}"),
        };
        let may_run_plugin = view.owner_uid == 0 && view.root.same_folder(&own);
        Loader::new(&view.root, path, may_run_plugin)
            .load(identity)
            .into()
    }

    /// At the address that kubelet uses: the Service's own needs the rules that may be what is
    /// broken.
    fn of_the_pod(view: Option<&View>, kubelets: Option<&str>) -> Result<Self, Unreadable> {
        let identity = "the pod's service account".to_owned();
        let mut config = kube::Config::incluster()
            .map_err(|error| Unreadable::new(&identity, error.to_string()))?;
        let kubelets_cluster = || {
            let view = view.filter(|view| view.placement.untrusted_owner.is_none())?;
            let file = Loader::new(&view.root, kubelets?, false)
                .current_context()
                .ok()?;
            let cluster = file.clusters.into_iter().next()?.cluster?;
            let url: http::Uri = cluster.server?.parse().ok()?;
            (url.scheme_str() == Some("https")).then_some((url, cluster.tls_server_name))
        };
        if let Some(found) = kubelets_cluster() {
            (config.cluster_url, config.tls_server_name) = found;
        }
        let mut hasher = DefaultHasher::new();
        (&config.cluster_url, &config.root_cert).hash(&mut hasher);
        Ok(Self {
            config,
            identity,
            fingerprint: hasher.finish(),
        })
    }
}

struct Loader<'a> {
    root: &'a Root,
    path: &'a str,
    may_run_plugin: bool,
    hasher: DefaultHasher,
}

impl<'a> Loader<'a> {
    fn new(root: &'a Root, path: &'a str, may_run_plugin: bool) -> Self {
        Self {
            root,
            path,
            may_run_plugin,
            hasher: DefaultHasher::new(),
        }
    }

    /// The file, less every other context's cluster and user.
    fn current_context(&mut self) -> Result<Kubeconfig, Unreadable> {
        let path = self.path;
        let text = String::from_utf8_lossy(&self.read(path)?).into_owned();
        let mut file: Kubeconfig =
            formats::yaml(&text).map_err(|cause| Unreadable::new(path, cause))?;
        let current = file
            .contexts
            .iter()
            .find(|context| Some(&context.name) == file.current_context.as_ref());
        let context = current.and_then(|named| named.context.clone());
        let context = context.ok_or_else(|| Unreadable::new(path, "it has no current context"))?;
        file.clusters
            .retain(|cluster| cluster.name == context.cluster);
        file.auth_infos
            .retain(|user| Some(&user.name) == context.user.as_ref());
        Ok(file)
    }

    fn load(mut self, identity: String) -> Result<Credentials, Unreadable> {
        let (path, mut file) = (self.path, self.current_context()?);
        let mut has_proxy = false;
        for cluster in file
            .clusters
            .iter_mut()
            .filter_map(|named| named.cluster.as_mut())
        {
            self.inline(
                &mut cluster.certificate_authority,
                &mut cluster.certificate_authority_data,
            )?;
            has_proxy = cluster.proxy_url.is_some();
        }
        for user in file
            .auth_infos
            .iter_mut()
            .filter_map(|named| named.auth_info.as_mut())
        {
            self.prepare_user(user)?;
        }
        let mut config = kube::Config::try_from(file)
            .map_err(|error| Unreadable::new(path, error.to_string()))?;
        // The operator's HTTPS_PROXY is not kubelet's.
        config.proxy_url = config.proxy_url.filter(|_| has_proxy);
        Ok(Credentials {
            config,
            identity,
            fingerprint: self.hasher.finish(),
        })
    }

    fn read(&mut self, path: &str) -> Result<Vec<u8>, Unreadable> {
        let path = absolute(parent(self.path), path);
        let bytes = self.root.bytes(&path).required(&path)?;
        bytes.hash(&mut self.hasher);
        Ok(bytes)
    }

    fn inline<T: From<String>>(
        &mut self,
        path: &mut Option<String>,
        data: &mut Option<T>,
    ) -> Result<(), Unreadable> {
        if let Some(path) = path
            .take()
            .filter(|path| !path.is_empty() && data.is_none())
        {
            *data = Some(STANDARD.encode(self.read(&path)?).into());
        }
        Ok(())
    }

    fn prepare_user(&mut self, user: &mut AuthInfo) -> Result<(), Unreadable> {
        self.inline(
            &mut user.client_certificate,
            &mut user.client_certificate_data,
        )?;
        self.inline(&mut user.client_key, &mut user.client_key_data)?;
        if let Some(path) = user.token_file.take() {
            user.token = Some(String::from_utf8_lossy(&self.read(&path)?).trim().into());
        }
        if user.auth_provider.is_some() {
            return Err(Unreadable::new(
                self.path,
                "it uses an auth-provider, which node53 does not run",
            ));
        }
        let Some(plugin) = &mut user.exec else {
            return Ok(());
        };
        let command = plugin.command.take().unwrap_or_default();
        let folders = if command.contains('/') {
            &[parent(self.path)]
        } else {
            PLUGIN_FOLDERS
        };
        let program = folders
            .iter()
            .map(|folder| absolute(folder, &command))
            .find(|path| self.root.exists(path));
        let guarded = |path: &String| {
            self.may_run_plugin
                && self.root.only_root_can_write(self.path)
                && self.root.only_root_can_write(path)
        };
        let refusal = "its credential plugin was not run: it must be on the host, and root alone \
                       must be able to write the kubeconfig, the program and their folders";
        plugin.command = Some(
            program
                .filter(guarded)
                .ok_or_else(|| Unreadable::new(self.path, refusal))?,
        );
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        Ok(())
    }
}
