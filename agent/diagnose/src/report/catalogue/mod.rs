//! Every check and reason. `explain`, the reference page and the metrics all come from here.

/// Makes a constant of each entry, named as its reason. Error texts follow the fix, as
/// `"who prints it": "text"`.
macro_rules! entries {
    (
        check: $check:expr;
        $($reason:ident => $meaning:literal, $detection:literal, $fix:literal $(, $source:literal: $text:literal)*;)*
    ) => {$(
        #[allow(non_upper_case_globals)]
        pub const $reason: super::Entry = super::Entry {
            reason: super::Reason::$reason, check: $check, meaning: $meaning, detection: $detection, fix: $fix,
            error_texts: &[$(super::ErrorText { source: $source, text: $text }),*],
        };
    )*};
}

mod any_check;
mod bind;
mod check;
mod cluster_dns;
mod cni;
mod error_text;
mod lookup;
mod network;
mod path;
mod port53;
mod reason;
mod resolver;
mod rootless;
mod traffic;
mod why;

use serde::Serialize;

pub use self::{
    check::CheckId,
    error_text::{ErrorText, reasons_with_error},
    reason::{CATALOGUE, Reason, UnknownReason},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub reason: Reason,
    pub check: Option<CheckId>,
    pub meaning: &'static str,
    pub detection: &'static str,
    pub fix: &'static str,
    pub error_texts: &'static [ErrorText],
}

const PORT53: Option<CheckId> = Some(CheckId::Port53);
const BIND: Option<CheckId> = Some(CheckId::Bind);
const ROOTLESS: Option<CheckId> = Some(CheckId::Rootless);
const CNI: Option<CheckId> = Some(CheckId::Cni);
const RESOLVER: Option<CheckId> = Some(CheckId::Resolver);
const CLUSTER_DNS: Option<CheckId> = Some(CheckId::ClusterDns);
const PATH: Option<CheckId> = Some(CheckId::Path);
const NETWORK: Option<CheckId> = Some(CheckId::Network);
const TRAFFIC: Option<CheckId> = Some(CheckId::Traffic);
const LOOKUP: Option<CheckId> = Some(CheckId::Lookup);
