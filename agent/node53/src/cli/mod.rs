//! The command line. Each option here is also a `NODE53_*` variable and a key of the config file.

pub mod config;
mod convert;
mod examples;
mod values;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser};
use node53_diagnose::report::{CheckId, Reason};
use node53_facts::{Distribution, RecordKind, stub::host_name};

use self::values::*;
use crate::{fleet::remote::DEFAULT_IMAGE, incidents::DEFAULT_FOLDER, publish::terminal::Detail};

pub const DEFAULT_CONFIG: &str = "/etc/node53/config.toml";
const DEFAULT_ADDRESS: &str = "127.0.0.1:10530";

/// Says why cluster DNS is broken on this Kubernetes node, and whether the node is really rootless.
#[derive(Parser)]
#[command(
    name = "node53",
    version,
    before_help = examples::ALL,
    after_help = "Exit codes: 0 ok or warning, 1 failing, 2 unknown, 64 bad usage or \
                  configuration."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The same command, as another node is to run it.
    #[arg(skip)]
    pub for_node: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Inspect a node once and print the diagnosis
    #[command(before_help = examples::CHECK)]
    Check(Check),
    /// Look a name up as a pod would, and explain the result
    #[command(
        after_help = "Exit codes: 0 it resolves, 1 it does not, 2 cannot tell, 64 bad usage or \
                      configuration."
    )]
    #[command(before_help = examples::WHY)]
    Why(Why),
    /// Say whether Corefiles, network policies or kubelet configs would break DNS, and apply nothing
    #[command(
        after_help = "Exit codes: 0 ok or warning, 1 it would break DNS, 2 cannot tell, 64 bad usage or a broken file."
    )]
    #[command(before_help = examples::PREVIEW)]
    Preview(Preview),
    /// Show a node's DNS traffic, by pod and by server
    #[command(
        after_help = "Exit codes: 0 it watched, 2 it cannot watch, 64 bad usage or configuration."
    )]
    #[command(before_help = examples::TOP)]
    Top(Top),
    /// Inspect continuously, serve HTTP and publish on the Node object
    #[command(before_help = examples::RUN)]
    Run(Run),
    /// Print the running daemon's report, of this node or another
    #[command(before_help = examples::STATUS)]
    Status(Status),
    /// Show past incidents, of this node or another
    #[command(
        after_help = "Exit codes: 0 it read them, 2 it cannot, 64 bad usage or configuration."
    )]
    #[command(before_help = examples::HISTORY)]
    History(History),
    /// Say what a reason means, how it is detected and how it is fixed
    #[command(before_help = examples::EXPLAIN)]
    Explain(Explain),
    /// Write the collected facts as JSON, free of secrets, for `check --from`
    #[command(before_help = examples::SNAPSHOT)]
    Snapshot(Snapshot),
    /// Show every node's verdict, read from the annotations
    #[command(before_help = examples::FLEET)]
    Fleet(Fleet),
    /// Show which nodes are rootless; for one node, what a taint would affect
    #[command(before_help = examples::ROOTLESS)]
    Rootless(Rootless),
    /// Take everything that the agent wrote off its Node, or off every Node
    #[command(
        after_help = "Exit codes: 0 nothing is left, 2 a Node could not be cleared, 64 bad usage \
                      or configuration."
    )]
    #[command(before_help = examples::UNPUBLISH)]
    Unpublish(Unpublish),
    /// Do nothing until stopped, as the chart's canary or in a short-lived pod
    #[command(hide = true)]
    Idle,
}

#[derive(Args)]
pub struct Check {
    /// Another node, reached through the cluster [default: this machine]
    #[arg(value_name = "NODE", value_parser = node_name, conflicts_with = "from")]
    pub of_node: Option<String>,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub context: Context,
    #[command(flatten)]
    pub verdict: VerdictOutput,
    /// Repeat until the node passes, for at most this long
    #[arg(long, env = "NODE53_WAIT", value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Diagnose a snapshot, and not this machine; - is standard input
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Also measure the pods' queries for this long, from 1s to 1h
    #[arg(long, value_name = "DURATION", value_parser = watching_time, conflicts_with = "from")]
    pub observe: Option<Duration>,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub inspection: Inspection,
}

#[derive(Args, Clone)]
pub struct Remote {
    /// The image of the short-lived pod, for a node that has no pod of the chart
    #[arg(long, value_name = "REF", default_value = DEFAULT_IMAGE, value_parser = not_empty)]
    pub image: String,
    /// Where to create that pod [default: kube-system]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
}

#[derive(Args)]
#[command(mut_arg("namespace", |flag| flag.help("The namespace of POD; beside NAMESPACE/POD, where to create the short-lived pod")))]
pub struct Why {
    /// POD or NAMESPACE/POD; with -n, also a workload such as deploy/web or job/migrate
    #[arg(value_name = "POD", value_parser = pod_name)]
    pub pod: (Option<String>, String),
    /// The name as the pod's program asks for it, a URL or HOST:PORT; with --type PTR, also an address
    #[arg(value_parser = name_or_address)]
    pub name: String,
    /// Ask for records of this type, and not for addresses as getaddrinfo does
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, value_parser = one_of(ASKED_TYPES))]
    pub kind: Option<RecordKind>,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub remote: Remote,
    /// Open no packet socket to follow a lost query
    #[arg(long, env = "NODE53_NO_CAPTURE", value_parser = BoolishValueParser::new())]
    pub no_capture: bool,
    /// Leave the API server alone
    #[arg(long, env = "NODE53_OFFLINE", value_parser = BoolishValueParser::new())]
    pub offline: bool,
    #[command(flatten)]
    pub context: Context,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub node: Identity,
}

#[derive(Args)]
pub struct Preview {
    /// A Corefile, or Kubernetes objects as YAML or JSON; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The namespace of objects that name none [default: the context's, else default]
    #[arg(short, long, value_name = "NAME", value_parser = not_empty)]
    pub namespace: Option<String>,
    /// Judge the files alone, and leave the API server alone
    #[arg(long, env = "NODE53_OFFLINE", value_parser = BoolishValueParser::new())]
    pub offline: bool,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// The mildest status that exits with 1
    #[arg(
        long,
        env = "NODE53_FAIL_ON",
        value_name = "STATUS",
        default_value = "failing"
    )]
    pub fail_on: FailOn,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Top {
    /// Another node, reached through the cluster
    #[arg(value_name = "NODE", value_parser = node_name)]
    pub of_node: Option<String>,
    #[command(flatten)]
    pub context: Context,
    #[command(flatten)]
    pub remote: Remote,
    /// Watch for this long, from 1s to 1h, and print once [default: live on a terminal, else 5s]
    #[arg(long = "for", value_name = "DURATION", value_parser = watching_time)]
    pub time: Option<Duration>,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Leave the API server alone
    #[arg(long, env = "NODE53_OFFLINE", value_parser = BoolishValueParser::new())]
    pub offline: bool,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub node: Identity,
}

#[derive(Args, Clone, PartialEq)]
pub struct Run {
    /// Where to serve HTTP
    #[arg(long, env = "NODE53_LISTEN", value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = address)]
    pub listen: SocketAddr,
    /// Serve /metrics and /livez alone on a second address
    #[arg(long, env = "NODE53_METRICS_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,
    /// The time between rounds
    #[arg(long, env = "NODE53_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub interval: Duration,
    /// How long a new finding is pending before it counts
    #[arg(long, env = "NODE53_FAIL_AFTER", value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub fail_after: Duration,
    /// How long a finding stays after it was last seen
    #[arg(long, env = "NODE53_CLEAR_AFTER", value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub clear_after: Duration,
    /// How long after boot or join the findings of a starting node stay pending
    #[arg(long, env = "NODE53_STARTUP_GRACE", value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub startup_grace: Duration,
    /// How often an unchanged verdict is written to the Node again
    #[arg(long, env = "NODE53_HEARTBEAT", value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub heartbeat: Duration,
    /// The share of a core that counting queries may cost; above it, they are sampled
    #[arg(long, env = "NODE53_CAPTURE_BUDGET", value_name = "PERCENT", default_value = "1%", value_parser = share)]
    pub capture_budget: f64,
    #[command(flatten)]
    pub files: StateDir,
    /// Only check the settings, and exit with 0 or 64
    #[arg(long)]
    pub check_config: bool,
    /// Label the Node as rootless or not
    #[arg(long, env = "NODE53_LABEL_ROOTLESS", value_parser = BoolishValueParser::new())]
    pub label_rootless: bool,
    /// The key of that label
    #[arg(long, env = "NODE53_ROOTLESS_LABEL", value_name = "KEY", default_value = ROOTLESS_LABEL, value_parser = label_key)]
    pub rootless_label: String,
    /// The form of the log on stderr
    #[arg(
        long,
        env = "NODE53_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: Format,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub inspection: Inspection,
}

pub const ROOTLESS_LABEL: &str = "node.kubernetes.io/rootless";

#[derive(Args)]
pub struct Status {
    /// Another node, whose stored report is fetched through the API server
    #[arg(value_parser = node_name)]
    pub node: Option<String>,
    /// The daemon's address [default: the config file's `listen`]
    #[arg(long, env = "NODE53_ADDRESS", default_value = DEFAULT_ADDRESS, hide_default_value = true, value_parser = address)]
    pub address: SocketAddr,
    #[command(flatten)]
    pub verdict: VerdictOutput,
    #[command(flatten)]
    pub files: StateDir,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub config: ConfigFile,
}

#[derive(Args)]
pub struct History {
    /// Another node, whose files are fetched through the API server
    #[arg(value_parser = node_name)]
    pub node: Option<String>,
    /// Leave out what had ended by then: a time ago such as 12h, or a time in UTC such as 03:10 or
    /// 2026-01-31T03:10
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    pub since: Option<jiff::Timestamp>,
    /// Print the whole report from this incident's onset; ID.2 is that of its second cause
    #[arg(long, value_name = "ID", value_parser = incident, conflicts_with = "since")]
    pub incident: Option<(String, u32)>,
    #[command(flatten)]
    pub verbosity: Verbosity,
    /// The daemon's address, for what it could not write [default: the config file's `listen`]
    #[arg(long, env = "NODE53_ADDRESS", default_value = DEFAULT_ADDRESS, hide_default_value = true, value_parser = address)]
    pub address: SocketAddr,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub files: StateDir,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub config: ConfigFile,
}

#[derive(Args, Clone, PartialEq)]
pub struct StateDir {
    /// Where the daemon keeps its report, its snapshot and its incidents
    #[arg(long, env = "NODE53_STATE_DIR", value_name = "FOLDER", default_value = DEFAULT_FOLDER, value_parser = folder)]
    pub state_dir: PathBuf,
}

#[derive(Args)]
pub struct Explain {
    /// A reason, or an error message from a log or an event, in quotes. With none, every reason is
    /// listed
    #[arg(value_name = "REASON|ERROR", value_parser = topic)]
    pub topic: Option<Topic>,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

#[derive(Clone)]
pub enum Topic {
    Reason(Reason),
    /// The reasons whose error text matches.
    Error(Vec<Reason>),
}

#[derive(Args)]
pub struct Snapshot {
    /// Another node, whose stored snapshot is fetched through the API server
    #[arg(value_name = "NODE", value_parser = node_name, conflicts_with = "observe")]
    pub of_node: Option<String>,
    /// The one from this incident's onset; ID.2 is that of its second cause
    #[arg(long, value_name = "ID", value_parser = incident, conflicts_with = "observe")]
    pub incident: Option<(String, u32)>,
    #[command(flatten)]
    pub files: StateDir,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub context: Context,
    /// Also measure the pods' queries for this long, from 1s to 1h
    #[arg(long, value_name = "DURATION", value_parser = watching_time)]
    pub observe: Option<Duration>,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    pub inspection: Inspection,
}

#[derive(Args)]
pub struct Fleet {
    /// List every cause and every node
    #[arg(long)]
    pub all: bool,
    /// Keep the view up to date; with -o json, one line for each change
    #[arg(short, long)]
    pub watch: bool,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: FleetOutput,
    /// Only the nodes that have one of these reasons
    #[arg(long, value_name = "REASON,...", value_delimiter = ',')]
    pub reason: Vec<String>,
    /// Only the nodes that have one of these statuses
    #[arg(
        long,
        value_name = "STATUS,...",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(value_parser = values::one_of(&node53_diagnose::report::Status::ALL))]
    pub status: Vec<node53_diagnose::report::Status>,
    /// The mildest status that exits with 1
    #[arg(long, value_name = "STATUS", default_value = "failing")]
    pub fail_on: FailOn,
    #[command(flatten)]
    pub kubectl: Kubectl,
}

#[derive(Args)]
pub struct Rootless {
    /// With none, every node gets a row
    #[arg(value_parser = node_name, conflicts_with = "selector")]
    pub node: Option<String>,
    /// The key of the label and of the taint
    #[arg(long, value_name = "KEY", default_value = ROOTLESS_LABEL, value_parser = label_key)]
    pub rootless_label: String,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub kubectl: Kubectl,
}

#[derive(Args)]
pub struct Kubectl {
    /// Only the nodes that this label selector matches
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
pub struct Cluster {
    /// The kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub context: Context,
}

#[derive(Args)]
#[group(skip)]
pub struct Context {
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Args)]
#[command(mut_arg("context", |context| context.requires("all")))]
pub struct Unpublish {
    /// Clear every Node, with kubectl's access. Stop the daemons first, or they write again
    #[arg(long)]
    pub all: bool,
    /// The key of the rootless label, if kubelet could not set it
    #[arg(long, env = "NODE53_ROOTLESS_LABEL", value_name = "KEY", default_value = ROOTLESS_LABEL, value_parser = label_key)]
    pub rootless_label: String,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub context: Context,
    #[command(flatten)]
    pub node: Identity,
}

#[derive(Args, Clone, PartialEq)]
pub struct Logging {
    /// The least severe lines to log; debug adds each collector's time, and why this kubelet and
    /// these pods were chosen
    #[arg(
        long,
        env = "NODE53_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: LogLevel,
}

#[derive(Args)]
pub struct Verbosity {
    /// Show all evidence, every fix and every check
    #[arg(short, long)]
    verbose: bool,
}

impl Verbosity {
    pub fn detail(&self) -> Detail {
        if self.verbose {
            Detail::Verbose
        } else {
            Detail::Brief
        }
    }
}

#[derive(Args)]
pub struct VerdictOutput {
    #[command(flatten)]
    pub verbosity: Verbosity,
    /// The form of the result
    #[arg(
        short,
        long,
        env = "NODE53_OUTPUT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub output: Output,
    /// The mildest status that exits with 1
    #[arg(
        long,
        env = "NODE53_FAIL_ON",
        value_name = "STATUS",
        default_value = "failing"
    )]
    pub fail_on: FailOn,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct Inspection {
    /// Run only these checks
    #[arg(
        long,
        env = "NODE53_ONLY",
        value_name = "ID,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = values::one_of(CheckId::all()))]
    pub only: Vec<CheckId>,
    /// Leave these checks out
    #[arg(
        long,
        env = "NODE53_SKIP",
        value_name = "ID,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = values::one_of(CheckId::all()))]
    pub skip: Vec<CheckId>,
    /// Report these reasons, and keep them out of the verdict
    #[arg(
        long,
        env = "NODE53_IGNORE",
        value_name = "REASON,...",
        value_delimiter = ','
    )]
    pub ignore: Vec<Reason>,
    /// Send no DNS or path probe
    #[arg(long, env = "NODE53_NO_PROBES", value_parser = BoolishValueParser::new())]
    pub no_probes: bool,
    /// Open no packet socket, to follow a lost probe or to count the pods' queries
    #[arg(long, env = "NODE53_NO_CAPTURE", value_parser = BoolishValueParser::new())]
    pub no_capture: bool,
    /// Leave the API server alone
    #[arg(long, env = "NODE53_OFFLINE", value_parser = BoolishValueParser::new())]
    pub offline: bool,
    /// Names that must resolve for pods
    #[arg(long, env = "NODE53_PROBE_NAMES", value_name = "NAME,...", value_delimiter = ',', value_parser = host_name)]
    pub probe_names: Vec<String>,
    #[command(flatten)]
    pub node: Identity,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct Identity {
    /// The Node's name, which also chooses among several kubelets [default: as kubelet names it]
    #[arg(long, env = "NODE53_NODE_NAME", value_name = "NAME", value_parser = not_empty)]
    pub node_name: Option<String>,
    /// Trust this user's kubelet: use its credentials, and probe from the host's network for it
    #[arg(long, env = "NODE53_KUBELET_USER", value_name = "USER", value_parser = user)]
    pub kubelet_user: Option<u32>,
    /// Credentials to use [default: the pod's service account, else kubelet's own]
    #[arg(long, env = "NODE53_KUBECONFIG", value_name = "FILE", value_parser = not_empty)]
    pub kubeconfig: Option<String>,
    #[command(flatten)]
    pub config: ConfigFile,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "In place of what is discovered (paths as kubelet sees them)")]
pub struct Overrides {
    /// The distribution
    #[arg(long, env = "NODE53_DISTRIBUTION", value_name = "NAME")]
    #[arg(value_parser = values::one_of(&Distribution::ALL))]
    pub distribution: Option<Distribution>,
    /// The data folder of k3s, RKE2, k0s or MicroK8s
    #[arg(long, env = "NODE53_DATA_DIR", value_name = "FOLDER", value_parser = full_path)]
    pub data_dir: Option<String>,
    /// The config file of k3s or RKE2, or the file of kubelet's arguments on MicroK8s
    #[arg(long, env = "NODE53_DISTRIBUTION_CONFIG", value_name = "FILE", value_parser = full_path)]
    pub distribution_config: Option<String>,
    /// kubelet's kubeconfig
    #[arg(long, env = "NODE53_KUBELET_KUBECONFIG", value_name = "FILE", value_parser = full_path)]
    pub kubelet_kubeconfig: Option<String>,
    /// kubelet's config file
    #[arg(long, env = "NODE53_KUBELET_CONFIG", value_name = "FILE", value_parser = full_path)]
    pub kubelet_config: Option<String>,
    /// kubelet's folder of drop-ins
    #[arg(long, env = "NODE53_KUBELET_CONFIG_DIR", value_name = "FOLDER", value_parser = full_path)]
    pub kubelet_config_dir: Option<String>,
    /// kubelet's root folder
    #[arg(long, env = "NODE53_KUBELET_ROOT_DIR", value_name = "FOLDER", value_parser = full_path)]
    pub kubelet_root_dir: Option<String>,
    /// The resolver file that kubelet hands out
    #[arg(long, env = "NODE53_RESOLV_CONF", value_name = "FILE", value_parser = full_path)]
    pub resolv_conf: Option<String>,
    /// The folder of the pods' logs
    #[arg(long, env = "NODE53_POD_LOGS_DIR", value_name = "FOLDER", value_parser = full_path)]
    pub pod_logs_dir: Option<String>,
    /// The Corefile of the CoreDNS pods on this node
    #[arg(long, env = "NODE53_COREFILE", value_name = "FILE", value_parser = full_path)]
    pub corefile: Option<String>,
    /// The runtime's CRI socket
    #[arg(long, env = "NODE53_RUNTIME_SOCKET", value_name = "FILE", value_parser = full_path)]
    pub runtime_socket: Option<String>,
    /// The config file of containerd or CRI-O
    #[arg(long, env = "NODE53_RUNTIME_CONFIG", value_name = "FILE", value_parser = full_path)]
    pub runtime_config: Option<String>,
    /// The folder of the CNI configurations
    #[arg(long, env = "NODE53_CNI_CONF_DIR", value_name = "FOLDER", value_parser = full_path)]
    pub cni_conf_dir: Option<String>,
    /// The folders of the CNI plugins
    #[arg(long, env = "NODE53_CNI_BIN_DIR", value_name = "FOLDER,...", value_delimiter = ',', value_parser = full_path)]
    pub cni_bin_dir: Vec<String>,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct ConfigFile {
    /// The config file [default: /etc/node53/config.toml, if it exists]
    #[arg(long, env = "NODE53_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    Line,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FleetOutput {
    Text,
    Json,
    Html,
    /// One node name to a line
    Name,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FailOn {
    Failing,
    Warning,
}
