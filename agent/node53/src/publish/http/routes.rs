use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::{Path, RawQuery, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use hyper::body::Bytes;
use node53_diagnose::report::{Check, CheckId, Status};

use super::{Latest, Served};
use crate::publish::{
    metrics, terminal,
    terminal::{Detail, page::Look},
};

pub fn all_routes(latest: Latest) -> Router {
    Router::new()
        .route("/", get(text))
        .route("/healthz", get(health))
        .route("/healthz/{check}", get(check_health))
        .route("/v1/report", get(report))
        .route("/v1/history", get(history))
        .route("/v1/unwritten", get(unwritten))
        .with_state(latest.clone())
        .merge(metrics_routes(latest))
}

pub fn metrics_routes(latest: Latest) -> Router {
    let metrics = async |State(latest): State<Latest>| {
        typed(metrics::CONTENT_TYPE, current(&latest).metrics())
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/livez", get(live))
        .with_state(latest)
}

fn current(latest: &Latest) -> Arc<Served> {
    latest.borrow().clone().or_unknown()
}

fn typed(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(body.into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn code(status: Status) -> StatusCode {
    if status.is_healthy() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn live(State(latest): State<Latest>) -> (StatusCode, &'static str) {
    match latest.borrow().is_stale() {
        true => (
            StatusCode::SERVICE_UNAVAILABLE,
            "stalled: the agent has missed three rounds\n",
        ),
        false => (StatusCode::OK, "ok\n"),
    }
}

fn is_verbose(query: Option<String>) -> bool {
    query.is_some_and(|query| {
        query
            .split('&')
            .any(|pair| pair.split('=').next() == Some("verbose"))
    })
}

async fn text(State(latest): State<Latest>, RawQuery(query): RawQuery) -> String {
    let detail = if is_verbose(query) {
        Detail::Verbose
    } else {
        Detail::Brief
    };
    terminal::render(&current(&latest).report, Look::PLAIN, detail)
}

async fn health(State(latest): State<Latest>, RawQuery(query): RawQuery) -> impl IntoResponse {
    let served = current(&latest);
    let mut body = served.line();
    if is_verbose(query) {
        let checks = served
            .report
            .checks
            .iter()
            .map(|check| format!("{} {}", check.id, check_line(&served, check)));
        body = [&body, checks.collect::<String>().as_bytes()]
            .concat()
            .into();
    }
    (
        code(served.report.status()),
        typed("text/plain; charset=utf-8", body),
    )
}

fn check_line(served: &Served, check: &Check) -> String {
    let finding = served
        .report
        .findings
        .iter()
        .find(|finding| finding.check == check.id && finding.message == check.summary);
    let reason = finding
        .map(|finding| finding.reason)
        .or((check.status == Status::Unknown)
            .then_some(node53_diagnose::report::Reason::InspectionIncomplete));
    format!(
        "{}{}: {}\n",
        check.status,
        reason.map_or(String::new(), |reason| format!(" {reason}")),
        check.summary
    )
}

async fn check_health(
    State(latest): State<Latest>,
    Path(name): Path<String>,
) -> (StatusCode, String) {
    let served = current(&latest);
    let Some(id) = CheckId::all().iter().find(|id| id.to_string() == name) else {
        return (
            StatusCode::NOT_FOUND,
            format!(
                "no such check; there are {}\n",
                CheckId::all()
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        );
    };
    match served.report.checks.iter().find(|check| check.id == *id) {
        Some(check) => (code(check.status), check_line(&served, check)),
        None => (
            code(Status::Unknown),
            terminal::one_line(&served.report) + "\n",
        ),
    }
}

async fn report(State(latest): State<Latest>, headers: HeaderMap) -> Response {
    let (json, tag) = current(&latest).json().clone();
    let known = headers
        .get(header::IF_NONE_MATCH)
        .and_then(|tags| tags.to_str().ok());
    if known.is_some_and(|tags| tags.contains(&tag)) {
        return (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
    }
    (
        [
            (header::CONTENT_TYPE, "application/json".to_owned()),
            (header::ETAG, tag),
        ],
        json,
    )
        .into_response()
}

async fn history(State(latest): State<Latest>) -> impl IntoResponse {
    typed("application/json", latest.borrow().past.changes.clone())
}

async fn unwritten(State(latest): State<Latest>) -> impl IntoResponse {
    let held = latest
        .borrow()
        .past
        .unwritten
        .borrow()
        .clone()
        .without_changes();
    typed(
        "application/json",
        serde_json::to_vec(&held).unwrap_or_default().into(),
    )
}

/// A web page can point a name of its own at 127.0.0.1, but it cannot forge this header.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    headers.get_all(header::HOST).iter().all(|host| {
        if host
            .as_bytes()
            .strip_prefix(b"127.0.0.1:")
            .is_some_and(|port| port.iter().all(u8::is_ascii_digit))
        {
            return true;
        }
        let Ok(authority) = http::uri::Authority::try_from(host.as_bytes()) else {
            return false;
        };
        let name = authority.host().trim_matches(['[', ']']);
        let is_loopback = name.eq_ignore_ascii_case("localhost")
            || name
                .parse::<IpAddr>()
                .is_ok_and(|ip| ip.to_canonical().is_loopback());
        is_loopback && !authority.as_str().contains('@')
    })
}
