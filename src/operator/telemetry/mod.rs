//! Metrics, health and logs. Nothing here decides anything.

mod gauges;
pub mod metrics;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::metrics::Metrics;
use super::watches::Cache;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// Only our own lines are logged: the client's would repeat each failure that we report once.
pub fn log_to_stderr(format: LogFormat, level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("servicelinks", level)).init();
}

/// `/metrics`, `/healthz` and `/readyz`. A replica that has listed once stays ready through an
/// outage of the API server, since it can still answer admission.
pub fn routes(metrics: Arc<Metrics>, cache: Arc<Cache>) -> Router {
    let ready = async move || match cache.watches.failure() {
        _ if cache.watches.has_listed() => (StatusCode::OK, "ok\n".into()),
        Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", failure.message)),
        None => (StatusCode::SERVICE_UNAVAILABLE, "still listing\n".into()),
    };
    let scrape = async move || {
        let text = metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape))
}
